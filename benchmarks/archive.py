"""Scores a folder of UEA or UCR datasets, and draws accuracy against time.

    python benchmarks/archive.py --data DIR --output scores
    python benchmarks/archive.py --data DIR --output scores --methods rocket --sets 'Cricket*'

DIR holds one folder per dataset. Each run is recorded in archive.json as it ends and is not
repeated, so an interrupted command resumes, and several commands can share the work. Without
--output, the project's own records, picture and tables are updated. A run gets one core, and its
seconds are CPU time for fitting and predicting.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from records import ARCHIVE, Records, Rows, mean, run_name
from tables import PAGE, rewrite_tables
from threadpoolctl import threadpool_limits
from timing import machine, quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data import FileDataModule
from lightning_rvsml.data.readers.archive import archive_files
from lightning_rvsml.estimators import RVSMLClassifier

Work = Callable[[], np.ndarray]  # fits, and predicts the test labels


def ours(encoder: str, train: SequenceSet, test: SequenceSet, seed: int) -> Work:
    model = RVSMLClassifier(encoder, random_state=seed)
    return lambda: model.fit(train.sequences(), train.labels.numpy()).predict(test.sequences())


def plain_dtw(train: SequenceSet, test: SequenceSet, seed: int) -> Work:
    def work() -> np.ndarray:
        distances = rv.DTW().pairwise(test.sequences(), train.sequences())
        return train.labels[distances.argmin(1)].numpy()

    return work


def multirocket_hydra(train: SequenceSet, test: SequenceSet, seed: int) -> Work:
    """aeon's, with its defaults. Neither resampling to one length nor compiling is timed."""
    from aeon.classification.convolution_based import MultiRocketHydraClassifier
    from rockets import compiled, resampled

    length = max(9, int(train.lengths.median()))
    xs, queries = resampled(train, length), resampled(test, length)
    model = compiled(MultiRocketHydraClassifier(random_state=seed, n_jobs=1), xs)
    return lambda: model.fit(xs, train.labels.numpy()).predict(queries)


METHODS: dict[str, Callable[[SequenceSet, SequenceSet, int], Work]] = {
    **{name: partial(ours, name) for name in ("ensemble", "rocket", "temporal")},
    "DTW": plain_dtw,
    "MultiRocket-Hydra": multirocket_hydra,
}


def score(folder: Path, method: str, seed: int) -> dict[str, float]:
    data = FileDataModule(train=folder, interpolate=True)
    data.setup()
    train, test = data.splits["gallery"], data.splits["test"]
    with threadpool_limits(1):
        work, start = METHODS[method](train, test, seed), time.process_time()
        accuracy = np.mean(work() == test.labels.numpy())
        seconds = time.process_time() - start
    return {"accuracy": round(100 * float(accuracy), 3), "cpu_seconds": round(seconds, 2)}


def summarize(rows: Rows) -> tuple[int, dict[str, tuple[float, float]]]:
    """How many sets all methods have run, and on those each one's mean accuracy and seconds."""
    done = {m: {r.split("/")[0] for r in rows if r.endswith(f"/{m}")} for m in METHODS}
    done = {method: sets for method, sets in done.items() if sets}
    shared = set.intersection(*done.values()) if done else set()

    def overall(method: str, name: str) -> float:
        return statistics.mean(mean(rows[f"{one}/{method}"], name) for one in shared)

    points = {m: (overall(m, "accuracy"), overall(m, "cpu_seconds")) for m in done if shared}
    return len(shared), points


def draw(sets: int, points: dict[str, tuple[float, float]], path: Path) -> None:
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, (accuracy, seconds) in points.items():
        axes.plot(seconds, accuracy, "o", color="C0" if method.islower() else "0.5")
        axes.annotate(method, (seconds, accuracy), (0, 6), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel="Mean seconds of one core to fit and predict")
    axes.set_ylabel(f"Mean accuracy on {sets} datasets, %")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


def main(args: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, help="a folder for archive.json and archive.png")
    parser.add_argument("--sets", nargs="+", default=["*"], help="* is a wildcard")
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args(args)
    folders = [path for path in sorted(given.data.glob("*")) if archive_files(path)]
    for pattern in given.sets:
        if not any(fnmatch(folder.name, pattern) for folder in folders):
            parser.error(f"no folder in {given.data} matches {pattern} and holds a dataset")
    folders = [one for one in folders if any(fnmatch(one.name, p) for p in given.sets)]
    records, picture = ARCHIVE, PAGE.parent / "images" / "archive.png"
    if given.output:
        given.output.mkdir(parents=True, exist_ok=True)
        records, picture = Records(given.output / "archive.json"), given.output / "archive.png"

    quiet_trainer()  # for its silencing of Lightning's banners
    print(machine())
    for seed in given.seeds:
        for folder in folders:
            for method in given.methods:
                row, run = f"{folder.name}/{method}", run_name(seed, None)
                if run in records.of(row):
                    continue
                try:
                    records.add(row, run, score(folder, method, seed))
                except rv.InputError as error:  # the other sets are still worth their time
                    print(f"{row} is left out. {error}", flush=True)
                else:
                    print(row, run, records.of(row)[run], flush=True)
    sets, points = summarize(records.read())
    for method, (accuracy, seconds) in points.items():
        print(f"{method}: {accuracy:.2f}% in {seconds:.1f} s, as means over {sets} sets")
    draw(sets, points, picture)
    if not given.output:
        rewrite_tables()


if __name__ == "__main__":
    main()
