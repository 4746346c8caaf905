"""Scores the recipe `stream` on continuous recordings, whole and online, beside a baseline.

    python benchmarks/streams.py --data DIR tug precog hapt --seeds 0 1 2

DIR holds the folders tug, precog and hapt. Odd subjects train and even ones test. Each run is
recorded in streams.json and is not repeated, and the tables of docs/results.md are rewritten.
"""

import argparse
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from lightning import seed_everything
from records import STREAMS, run_name
from tables import rewrite_tables
from timing import machine, quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.core.events import Span, frame_classes, runs
from lightning_rvsml.core.holdout import hold_out
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data import StreamDataModule
from lightning_rvsml.estimators import RVSMLClassifier
from lightning_rvsml.streams.scoring import StreamEvaluation, numbered
from lightning_rvsml.training.workarounds import DefaultEpochs

RATES = {"tug": 100, "precog": 30, "hapt": 50}  # frames a second
CHUNKS = (1, 7, 1000)  # frames
WINDOWS, SMOOTHINGS = (0.5, 1, 2), (1, 5, 9, 13, 19, 27)  # in typical events, and in hops
HOPS_PER_EVENT, MOST_WINDOWS = 16, 3000


def divided(folder: Path, scratch: Path) -> StreamDataModule:
    """The subject is the number of a file's folder or, without one, the last in its name."""
    for file in folder.rglob("*.csv"):
        name = file.relative_to(folder)
        subject = int(name.parent.name[1:] or name.stem.rpartition("_")[2])
        copy = scratch / ("train" if subject % 2 else "test") / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    return StreamDataModule(train=scratch / "train", test=scratch / "test")


def percent(outcome: StreamEvaluation, prefix: str = "") -> dict[str, float]:
    return {prefix + name: 100 * value for name, value in outcome.scores().items()}


def online(model: rv.StreamRVSML, rate: int, chunk: int) -> dict[str, float]:
    """At the default delay."""
    assert model.last_evaluation is not None
    recordings = [x.numpy() for x in model.last_evaluation.queries.sequences()]
    found, start = [], time.process_time()
    for frames in recordings:
        stream = model.segment_online()
        chunks = (frames[i : i + chunk] for i in range(0, len(frames), chunk))
        events = [event for one in chunks for event in stream.push(one)] + stream.finish()
        found.append([event[:3] for event in events])
    speed = sum(map(len, recordings)) / rate / (time.process_time() - start)
    scores = percent(replace(model.last_evaluation, found=found), f"online_{chunk}_")
    return scores | {f"online_{chunk}_speed": speed}


class SlidingWindows:
    """The closed form on windows, each labelled by its middle frame, with smoothed scores."""

    def __init__(
        self, data: StreamDataModule, train: SequenceSet, window: float, seed: int
    ) -> None:
        events = train.member_events()
        typical = np.median([stop - start for own in events for start, stop, _ in own])
        self.classes = sorted({label for own in events for *_, label in own})
        self.size, self.hop = round(window * typical), max(1, round(typical / HOPS_PER_EVENT))
        xs = np.concatenate([self._windows(x.numpy()) for x in train.sequences()])
        labels = np.concatenate(
            [
                frame_classes(numbered(own, self.classes), length)[:: self.hop]
                for own, length in zip(events, train.lengths.tolist(), strict=True)
            ]
        )
        chosen = np.random.default_rng(seed).permutation(len(xs))[:MOST_WINDOWS]
        self.model = RVSMLClassifier("rocket", random_state=seed, channels_first=False)
        self.model.fit(xs[chosen], labels[chosen])

    def outcomes(self, data: StreamDataModule, split: SequenceSet) -> dict[int, StreamEvaluation]:
        """For each smoothing."""
        scores = [
            np.concatenate(self.model.transform(self._windows(x.numpy())))
            for x in split.sequences()
        ]
        pairs = list(zip(scores, split.lengths.tolist(), strict=True))
        return {
            width: StreamEvaluation(
                split, [], split.member_events(), [self._events(*p, width) for p in pairs]
            )
            for width in SMOOTHINGS
        }

    def _windows(self, frames: np.ndarray) -> np.ndarray:
        rows = np.arange(0, len(frames), self.hop)[:, None] + np.arange(self.size) - self.size // 2
        return frames[rows.clip(0, len(frames) - 1)]

    def _events(self, scores: np.ndarray, length: int, width: int) -> list[Span]:
        rows = np.arange(len(scores))[:, None] + np.arange(width) - width // 2
        labels = self.model.classes_[scores[rows.clip(0, len(scores) - 1)].mean(1).argmax(1)]
        nearest = ((np.arange(length) + self.hop // 2) // self.hop).clip(0, len(labels) - 1)
        return [(a, b, self.classes[i]) for a, b, i in runs(labels[nearest]) if i >= 0]


def baseline(data: StreamDataModule, seed: int) -> dict[str, float]:
    """Its window and its smoothing are chosen on a third of the training subjects."""
    train = data.split("train")
    held = hold_out(train.labels.numpy(), 1 / 3, seed, train.groups)
    trials = {}
    for window in WINDOWS:
        fitted = SlidingWindows(data, train.subset(~held), window, seed)
        for width, outcome in fitted.outcomes(data, train.subset(held)).items():
            trials[window, width] = sum(outcome.scores().values())
    window, width = max(trials, key=trials.__getitem__)
    outcome = SlidingWindows(data, train, window, seed).outcomes(data, data.split("test"))[width]
    return percent(outcome) | {"window": window, "smoothing": width}


def ours(data: StreamDataModule, rate: int, seed: int) -> dict[str, float]:
    seed_everything(seed, verbose=False)
    model, trainer = rv.StreamRVSML(), quiet_trainer(max_epochs=1, callbacks=[DefaultEpochs()])
    start = time.process_time()
    trainer.fit(model, data)
    scores = {"cpu_seconds": time.process_time() - start}
    trainer.test(model, data, verbose=False)
    assert model.last_evaluation is not None
    scores |= percent(model.last_evaluation)
    for chunk in CHUNKS:
        scores |= online(model.eval(), rate, chunk)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sets", nargs="+", choices=list(RATES))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", default=["stream", "baseline"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()
    torch.set_num_threads(1)
    print(machine())
    for name in given.sets:
        with tempfile.TemporaryDirectory() as scratch:
            (data := divided(given.data / name, Path(scratch))).setup()
            for method in given.methods:
                for seed in given.seeds:
                    row, run = f"{name}/{method}", run_name(seed, None)
                    if run not in STREAMS.of(row):
                        scores = (
                            ours(data, RATES[name], seed)
                            if method == "stream"
                            else baseline(data, seed)
                        )
                        STREAMS.add(row, run, {k: round(v, 2) for k, v in scores.items()})
                        print(row, run, STREAMS.of(row)[run], flush=True)
    rewrite_tables()


if __name__ == "__main__":
    main()
