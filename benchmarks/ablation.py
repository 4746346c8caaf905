"""The temporal model with one thing changed at a time, scored inside the training sets.

python benchmarks/ablation.py --data DIR

Each MSR training set is halved by subject; each half is learned from and scored on the other.
"""

import argparse
from dataclasses import replace
from typing import Any

import lightning as L
import numpy as np
import torch
from timing import quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.data import MSRAction3D, MSRDailyActivity3D

EPOCHS = 40
BASE = rv.Augmentation(fit_to_data=False)


class WithoutContext(rv.TemporalEncoder):
    def build(self, features: int, dimension: int) -> None:
        super().build(features, dimension)
        for block in self.blocks:
            torch.nn.init.zeros_(block.context.weight).requires_grad_(False)


class WithoutDifferences(rv.TemporalEncoder):
    def build(self, features: int, dimension: int) -> None:
        super().build(features, dimension)
        self._lags = (0,) * len(self._lags)


class Averaged(rv.TemporalRVSML):
    """Ends with a moving average of the weights and statistics over the last 50 steps or so."""

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        state = {name: value.double() for name, value in self.encoder.state_dict().items()}
        average = getattr(self, "_average", state)
        self._average = {name: average[name].lerp(value, 0.02) for name, value in state.items()}

    def on_train_end(self) -> None:
        self.encoder.load_state_dict(self._average)


CHANGES: dict[str, dict[str, Any]] = {
    "The defaults, with `fit_to_data=False`": {},
    "Virtual sequences of length 1": {"virtual": rv.TemporalStructure(length=1)},
    "No augmentation": {"augmentation": rv.Augmentation(warp=0, crop=0, offset=0, scale=0)},
    "No warp or crop": {"augmentation": replace(BASE, warp=0, crop=0)},
    "No sequence mean as context": {"encoder": WithoutContext()},
    "No frame differences": {"encoder": WithoutDifferences()},
    "With rotation of 20 degrees": {"augmentation": replace(BASE, rotation=20)},
    "With weight averaging": {"kind": Averaged},
    "With `push=1`": {"push": 1.0},
    "With `push=1` and `PyramidEncoder`": {"push": 1.0, "encoder": rv.PyramidEncoder()},
}


def score(data: Any, kind: type = rv.TemporalRVSML, **options: Any) -> str:
    found = []
    for fold in (0, 1):
        data.use_fold(fold, 2)
        L.seed_everything(fold, verbose=False)
        model, trainer = kind(**{"augmentation": BASE} | options), quiet_trainer(max_epochs=EPOCHS)
        trainer.fit(model, data)
        [scores] = quiet_trainer().test(model, data, verbose=False)
        found.append([scores["test/map"], scores["test/accuracy"]])
    return " / ".join(f"{100 * value:.1f}" for value in np.mean(found, 0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", required=True, help="the folder that holds one folder per dataset"
    )
    options = {"root": parser.parse_args().data, "features": ["joints"], "val_fraction": 0}
    datasets = [kind(**options, batch_size=16) for kind in (MSRAction3D, MSRDailyActivity3D)]
    print("| Change | Action3D | Daily Activity |")
    for title, change in CHANGES.items():
        print(f"| {title} | {' | '.join(score(data, **change) for data in datasets)} |", flush=True)
