"""Scores a folder of UEA or UCR datasets, and draws accuracy against time.

    python benchmarks/archive.py --data DIR --output scores
    python benchmarks/archive.py --data DIR --output scores --methods rocket --sets 'Cricket*'
    python benchmarks/archive.py --data DIR --recipes sad has msr_action3d msr_daily_activity3d

DIR holds one folder per dataset. Each run is recorded in archive.json as it ends and is not
repeated, so an interrupted command resumes, and several commands can share the work. Without
--output, the project's own records, picture and tables are updated. A run gets one core, and its
seconds are CPU time for fitting and predicting.

With --recipes, aeon's MiniRocket and MultiRocket are scored instead, on the splits and features of
each named dataset's `temporal` recipe. These runs are recorded in results.json.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from fits import parse
from lightning import LightningDataModule
from matplotlib.figure import Figure
from matrix import HAS_FOLDS
from paper_tables import DATASETS
from records import ARCHIVE, RESULTS, Records, Rows, mean, run_name
from tables import DOCS, rewrite_tables
from threadpoolctl import threadpool_limits
from timing import machine, quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data import FileDataModule
from lightning_rvsml.data.readers.archive import archive_files
from lightning_rvsml.estimators import RVSMLClassifier

Work = Callable[[], np.ndarray]  # fits, and predicts the test labels
Method = Callable[[SequenceSet, SequenceSet, int], Work]  # takes training set, test set and seed


def ours(encoder: str, train: SequenceSet, test: SequenceSet, seed: int) -> Work:
    model = RVSMLClassifier(encoder, random_state=seed)
    return lambda: model.fit(train.sequences(), train.labels.numpy()).predict(test.sequences())


def plain_dtw(train: SequenceSet, test: SequenceSet, seed: int) -> Work:
    def work() -> np.ndarray:
        distances = rv.DTW().pairwise(test.sequences(), train.sequences())
        return train.labels[distances.argmin(1)].numpy()

    return work


def aeon_rocket(name: str, train: SequenceSet, test: SequenceSet, seed: int) -> Work:
    """Prepare the named classifier of aeon, so that resampling and compiling are not timed."""
    from aeon.classification import convolution_based

    length = max(9, int(train.lengths.median()))  # the kernels span 9 frames
    xs, queries = resampled(train, length), resampled(test, length)
    model = getattr(convolution_based, name)(random_state=seed, n_jobs=1)
    # Numba compiles anew for any other type of argument, the seed's included, so a copy warms up.
    model.clone().fit(xs[:4], np.arange(4) % 2).predict(xs[:4])
    return lambda: model.fit(xs, train.labels.numpy()).predict(queries)


def resampled(split: SequenceSet, length: int) -> np.ndarray:
    """Stretch the sequences to one length, as an array of (sequences, features, length)."""
    stretch = partial(torch.nn.functional.interpolate, mode="linear", align_corners=True)
    return torch.cat([stretch(x.T[None], length) for x in split.sequences()]).numpy()


METHODS: dict[str, Method] = {
    **{name: partial(ours, name) for name in ("ensemble", "rocket", "temporal")},
    "DTW": plain_dtw,
    "MiniRocket": partial(aeon_rocket, "MiniRocketClassifier"),
    "MultiRocket-Hydra": partial(aeon_rocket, "MultiRocketHydraClassifier"),
}
RECIPE_METHODS: dict[str, Method] = {
    "MiniRocket": METHODS["MiniRocket"],
    "MultiRocket": partial(aeon_rocket, "MultiRocketClassifier"),
}


def timed_accuracy(method: Method, data: LightningDataModule, seed: int) -> dict[str, float]:
    """Fit and predict on one core, and return the accuracy in percent and the CPU seconds."""
    data.setup()
    train, test = data.splits["gallery"], data.splits["test"]
    with threadpool_limits(1):
        work, start = method(train, test, seed), time.process_time()
        accuracy = np.mean(work() == test.labels.numpy())
        seconds = time.process_time() - start
    return {"accuracy": round(100 * float(accuracy), 3), "cpu_seconds": round(seconds, 2)}


def score(folder: Path, method: str, seed: int) -> dict[str, float]:
    return timed_accuracy(METHODS[method], FileDataModule(train=folder, interpolate=True), seed)


def recipe_data(dataset: str, root: Path, fold: int | None) -> LightningDataModule:
    """Return the DataModule of a dataset's `temporal` recipe."""
    options = (f"--config={dataset}/temporal", f"--data.root={root}")
    options += () if fold is None else (f"--data.fold={fold}",)
    with tempfile.TemporaryDirectory() as folder:
        return parse(options, folder).datamodule


def record(records: Records, row: str, run: str, scores: Callable[[], dict[str, float]]) -> None:
    """Compute and record the scores of a run, unless they are recorded already."""
    if run in records.of(row):
        return
    try:
        records.add(row, run, scores())
    except rv.InputError as error:  # the other sets are still worth their time
        print(f"{row} is left out. {error}", flush=True)
    else:
        print(row, run, records.of(row)[run], flush=True)


def score_recipes(given: argparse.Namespace) -> None:
    records = Records(given.output / "results.json") if given.output else RESULTS
    for seed, dataset in product(given.seeds, given.recipes):
        for fold in HAS_FOLDS if dataset == "has" else [None]:
            data = recipe_data(dataset, given.data, fold)
            for name, method in RECIPE_METHODS.items():
                scores = partial(timed_accuracy, method, data, seed)
                record(records, f"{dataset}/{name}", run_name(seed, fold), scores)


def score_archive(folders: list[Path], given: argparse.Namespace) -> None:
    records, picture = ARCHIVE, DOCS / "images" / "archive.png"
    if given.output:
        records, picture = Records(given.output / "archive.json"), given.output / "archive.png"
    for seed, folder, method in product(given.seeds, folders, given.methods):
        scores = partial(score, folder, method, seed)
        record(records, f"{folder.name}/{method}", run_name(seed, None), scores)
    sets, points = summarize(records.read())
    for method, (accuracy, seconds) in points.items():
        print(f"{method}: {accuracy:.2f}% in {seconds:.1f} s, as means over {sets} sets")
    draw(sets, points, picture)


def summarize(rows: Rows) -> tuple[int, dict[str, tuple[float, float]]]:
    """Count the shared sets, and give the mean accuracy and seconds of methods that ran most."""
    done = {m: {r.split("/")[0] for r in rows if r.endswith(f"/{m}")} for m in METHODS}
    most = max(map(len, done.values()))
    done = {method: sets for method, sets in done.items() if 2 * len(sets) > most}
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
    parser.add_argument("--output", type=Path, help="a folder for the records and the picture")
    data = parser.add_mutually_exclusive_group()
    data.add_argument("--sets", nargs="+", default=["*"], help="* is a wildcard")
    data.add_argument("--recipes", nargs="+", choices=list(DATASETS))
    parser.add_argument("--methods", nargs="*", default=list(METHODS), choices=list(METHODS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args(args)
    if given.recipes and given.methods != list(METHODS):
        parser.error("--recipes scores MiniRocket and MultiRocket, and takes no --methods")
    folders = [path for path in sorted(given.data.glob("*")) if archive_files(path)]
    for pattern in [] if given.recipes else given.sets:
        if not any(fnmatch(folder.name, pattern) for folder in folders):
            parser.error(f"no folder in {given.data} matches {pattern} and holds a dataset")
    folders = [one for one in folders if any(fnmatch(one.name, p) for p in given.sets)]
    if given.output:
        given.output.mkdir(parents=True, exist_ok=True)

    quiet_trainer()  # for its silencing of Lightning's banners
    print(machine())
    if given.recipes:
        score_recipes(given)
    else:
        score_archive(folders, given)
    if not given.output:
        rewrite_tables()


if __name__ == "__main__":
    main()
