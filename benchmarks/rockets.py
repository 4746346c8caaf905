"""aeon's MiniRocket and MultiRocket on the splits and features of the `temporal` recipes.

python benchmarks/rockets.py --data DIR sad has msr_action3d msr_daily_activity3d
"""

import argparse
import time

import numpy as np
import torch
import yaml
from aeon.classification import BaseClassifier
from aeon.classification.convolution_based import MiniRocketClassifier, MultiRocketClassifier
from matrix import CONFIGS, HAS_FOLDS
from records import RESULTS, run_name
from tables import rewrite_tables

from lightning_rvsml import data as datasets
from lightning_rvsml.core.sequence_set import SequenceSet

PEERS = {"MiniRocket": MiniRocketClassifier, "MultiRocket": MultiRocketClassifier}


def resampled(split: SequenceSet, length: int) -> np.ndarray:
    """(sequences, features, length): the rockets need one length."""
    stretch = torch.nn.functional.interpolate
    rows = [
        stretch(x.T[None], length, mode="linear", align_corners=True) for x in split.sequences()
    ]
    return torch.cat(rows).numpy()


def compiled(model: BaseClassifier, xs: np.ndarray) -> BaseClassifier:
    """Fits a copy, as Numba compiles anew for any other type of argument, the seed's included."""
    model.clone().fit(xs[:4], np.arange(4) % 2).predict(xs[:4])
    return model


def run(peer: type, train: SequenceSet, test: SequenceSet) -> dict[str, float]:
    length = int(train.lengths.median())
    xs, queries = resampled(train, length), resampled(test, length)
    model = compiled(peer(random_state=0, n_jobs=torch.get_num_threads()), xs)
    start = time.process_time()
    model.fit(xs, train.labels.numpy())
    accuracy = np.mean(model.predict(queries) == test.labels.numpy())
    return {"accuracy": round(100 * accuracy, 3), "cpu_seconds": round(time.process_time() - start)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument(
        "--data", required=True, help="the folder that holds one folder per dataset"
    )
    arguments = parser.parse_args()
    for name in arguments.datasets:
        recipe = yaml.safe_load((CONFIGS / name / "temporal.yaml").read_text())["data"]
        for fold in HAS_FOLDS if name == "has" else [None]:
            options = recipe["init_args"] | ({} if fold is None else {"fold": fold})
            data = getattr(datasets, recipe["class_path"])(root=arguments.data, **options)
            data.setup()
            for title, peer in PEERS.items():
                row, key = f"{name}/{title}", run_name(0, fold)
                if key not in RESULTS.of(row):
                    RESULTS.add(row, key, run(peer, data.splits["gallery"], data.splits["test"]))
    rewrite_tables()
