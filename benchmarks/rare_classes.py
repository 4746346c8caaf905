"""Scores models with and without the default that favours rare classes.

    python benchmarks/rare_classes.py --data DIR --models rocket plain --seeds 0 1 2
    python benchmarks/rare_classes.py --data DIR --sets ItalyPowerDemand --thin 4

DIR holds one folder per UEA or UCR dataset. Sets without a rare class are skipped, since nothing
changes for them.
"""

import argparse
import math
import time
from fnmatch import fnmatch
from pathlib import Path
from unittest.mock import patch

import numpy as np

import lightning_rvsml as rv
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data import FileDataModule
from lightning_rvsml.data.readers.archive import archive_files
from lightning_rvsml.retrieval import balance
from lightning_rvsml.retrieval.balance import class_sizes, rarity_of
from lightning_rvsml.training.fit import fit_alone

MODELS = {
    "rocket": rv.RocketRVSML,
    "plain": rv.PlainDistance,
    "temporal": rv.TemporalRVSML,
    "ensemble": rv.EnsembleRVSML,
}


def read(folder: Path, thin: int | None) -> tuple[SequenceSet, SequenceSet]:
    """Read the training and the test set. The first class keeps `thin` training sequences."""
    data = FileDataModule(train=folder, interpolate=True)
    data.setup()
    train, test = data.splits["gallery"], data.splits["test"]
    first = train.labels.numpy() == 0
    return train.subset(~first | (first.cumsum() <= (thin or len(train)))), test


def scores(name: str, train: SequenceSet, test: SequenceSet, seed: int) -> list[float]:
    """Give the accuracy, the balanced accuracy, and the CPU seconds to fit and predict."""
    model, start = MODELS[name](), time.process_time()
    data = rv.SequenceDataModule(train=(train.sequences(), train.labels), val_fraction=0, seed=seed)
    fit_alone(model, data, seed=seed, accelerator="cpu")
    right = 100 * np.equal(np.asarray(model.predict(test.sequences())), test.labels.numpy())
    recalls = [right[test.labels == label].mean() for label in test.labels.unique()]
    return [right.mean(), np.mean(recalls), time.process_time() - start]


def compare(name: str, train: SequenceSet, test: SequenceSet, seed: int) -> np.ndarray:
    """Give each of the `scores` twice: where no class counts as rare, and by default."""
    with patch.object(balance, "RARE_RATIO", math.inf):
        without = scores(name, train, test, seed)
    return np.column_stack([without, scores(name, train, test, seed)]).flatten()


def row(title: str, values: np.ndarray) -> str:
    return f"| {title} | " + " | ".join(f"{value:.2f}" for value in values) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--sets", nargs="+", default=["*"], help="* is a wildcard")
    parser.add_argument("--models", nargs="+", default=["rocket", "plain"], choices=list(MODELS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--thin", type=int, help="training sequences that the first class keeps")
    given = parser.parse_args()
    folders = [path for root in given.data for path in sorted(root.glob("*"))]
    folders = [one for one in folders if any(fnmatch(one.name, name) for name in given.sets)]
    sets = {one.name: read(one, given.thin) for one in folders if archive_files(one)}
    sets = {name: pair for name, pair in sets.items() if rarity_of(class_sizes(pair[0])).any()}
    if not sets:
        parser.error("none of these sets has a rare class")
    for model in given.models:
        print(f"| {model} | Accuracy without | With | Balanced | With | Seconds | With |")
        means = []
        for name, pair in sets.items():
            means.append(np.mean([compare(model, *pair, seed) for seed in given.seeds], 0))
            print(row(name, means[-1]), flush=True)
        print(row("Mean", np.mean(means, 0)))


if __name__ == "__main__":
    main()
