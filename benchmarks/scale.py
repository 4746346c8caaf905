"""Training and prediction on generated, memory-mapped data of NTU's shape. Linux only.

python benchmarks/scale.py FOLDER        # writes 2.7 GB there, and keeps it for the next time
"""

import argparse
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_only
from timing import best_of, quiet_trainer

import lightning_rvsml as rv

SIZES = {"train": 40_320, "test": 16_560}
CLASSES, FEATURES, POSES = 60, 150, 5
COMPARED_EPOCHS = 3


class Clock(Callback):
    """Starts once every rank is up, so that starting Python is not counted."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.started = time.perf_counter()


def generate(folder: Path) -> None:
    """Each class moves through poses of its own, at an uneven pace and under heavy noise."""
    rng = np.random.default_rng(0)
    poses = rng.normal(size=(CLASSES, POSES, FEATURES)).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    for name, count in SIZES.items():
        lengths = rng.integers(40, 121, count)
        with (folder / f"{name}.frames").open("wb") as file:
            for i, length in enumerate(lengths):
                stage = (POSES - 1) * np.linspace(0, 1, length) ** rng.uniform(0.6, 1.6)
                blend = np.maximum(0, 1 - np.abs(stage[:, None] - np.arange(POSES))).astype(
                    np.float32
                )
                noise = 8 * (rng.random((length + 1, FEATURES), np.float32) - 0.5)
                file.write((blend @ poses[i % CLASSES] + noise[1:] + noise[0]).tobytes())
        np.save(folder / f"{name}.lengths.npy", lengths)


def mapped(folder: Path, name: str, count: int | None = None) -> tuple[rv.Sequences, np.ndarray]:
    frames = np.memmap(folder / f"{name}.frames", np.float32, "r").reshape(-1, FEATURES)
    sequences = rv.Sequences.from_frames(frames, np.load(folder / f"{name}.lengths.npy"))[:count]
    return sequences, np.arange(len(sequences)) % CLASSES


def fit(
    model: rv.LinearRVSML | rv.DeepRVSML, folder: Path, count: int | None = None, **options: object
) -> float:
    data = rv.SequenceDataModule(train=mapped(folder, "train", count), val_fraction=0)
    return best_of(1, lambda: quiet_trainer(**options).fit(model, data))[0]


def watch_memory(peak: list[float]) -> None:
    """Track the resident memory that is not a mapped file, in GB."""
    while True:
        status = dict(
            line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines()
        )
        peak[0] = max(peak[0], int(status["RssAnon"].split()[0]) / 1e6)
        time.sleep(0.02)


def linear(folder: Path) -> None:
    peak, model = [0.0], rv.LinearRVSML()
    threading.Thread(target=watch_memory, args=(peak,), daemon=True).start()
    seconds = fit(model, folder, max_epochs=20)
    print(f"Linear fit: {seconds:.0f} s, {model.current_epoch} solves, peak {peak[0]:.2f} GB")


def prediction(folder: Path) -> None:
    model, (queries, truth) = rv.LinearRVSML(), mapped(folder, "test")
    fit(model, folder, SIZES["train"] // 10, max_epochs=1)  # the size of the fit does not matter
    seconds, _ = best_of(1, lambda: model.predict(queries, search="virtual"))
    print(f"{len(truth):,} queries by nearest virtual sequence: {seconds:.1f} s")


def growth(folder: Path) -> None:
    sizes = (SIZES["train"] // 10, SIZES["train"] // 10, None)  # the first only warms up
    *_, tenth, whole = (
        fit(rv.LinearRVSML(tol=0), folder, n, max_epochs=COMPARED_EPOCHS) for n in sizes
    )
    print(
        f"{COMPARED_EPOCHS} linear epochs: {tenth:.1f} s on a tenth, {whole:.1f} s "
        f"on all, {whole / tenth:.1f} times"
    )


def deep(folder: Path) -> None:
    encoder = rv.MLPEncoder(width=256)
    for model in (rv.DeepRVSML(encoder=encoder), rv.TemporalRVSML()):
        print(f"One {type(model).__name__} epoch: {fit(model, folder, max_epochs=1):.0f} s")


def ranks(folder: Path) -> None:
    seconds = []
    for devices in ("1", "2"):
        command = [sys.executable, __file__, str(folder), "--devices", devices]
        done = subprocess.run(
            command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, stdout=subprocess.PIPE
        )
        seconds.append(float(done.stdout.split()[-1]))
    print(
        f"{COMPARED_EPOCHS} solves on one single-thread rank: "
        f"{seconds[0]:.0f} s; on two: {seconds[1]:.0f} "
        f"s; {seconds[0] / seconds[1]:.2f} times"
    )


def long_pair(folder: Path) -> None:
    x, y = torch.randn(2, 100_000, 3)
    peak = [0.0]
    threading.Thread(target=watch_memory, args=(peak,), daemon=True).start()
    time.sleep(0.1)
    before, (seconds, _) = peak[0], best_of(1, lambda: rv.DTW().distance(x, y))
    print(f"DTW of two 100,000-frame sequences: {seconds:.0f} s, {1e3 * (peak[0] - before):.0f} MB")


PARTS = {part.__name__: part for part in (long_pair, linear, prediction, growth, ranks, deep)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--devices", type=int, help="only time a linear fit on so many ranks")
    arguments = parser.parse_args()
    if not (arguments.folder / "test.lengths.npy").exists():
        generate(arguments.folder)
    if arguments.devices:
        strategy, clock = "ddp" if arguments.devices > 1 else "auto", Clock()
        options = {"devices": arguments.devices, "strategy": strategy, "callbacks": [clock]}
        fit(rv.LinearRVSML(tol=0), arguments.folder, max_epochs=COMPARED_EPOCHS, **options)
        if rank_zero_only.rank == 0:
            print(time.perf_counter() - clock.started)
    else:
        for name in arguments.parts:
            PARTS[name](arguments.folder)
