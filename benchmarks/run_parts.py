"""Where the time of `rvsml run --config fast` goes: its fits, and everything beside them.

python benchmarks/run_parts.py
"""

import contextlib
import io
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import numpy as np

import lightning_rvsml as rv
from lightning_rvsml.cli import commands, main, plain_row, run
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.training import fit

# Training sequences, frames, features, and test sequences.
SHAPES = [(5000, 60, 3, 1250), (400, 1000, 3, 0), (400, 1000, 3, 100)]
PARTS = [
    (fit, "fit", "fits"),
    (commands, "fit", "fits"),
    (plain_row.PlainRow, "scores", "plain row"),
    (run.Run, "_draw", "pictures"),
    (run.Run, "_diagnose", "tables"),
]


def write(path: str, count: int, frames: int, features: int, seed: int) -> None:
    random, labels = np.random.default_rng(seed), np.arange(count) % 5
    waves = np.sin(np.linspace(0, 6, frames) * (4 + labels[:, None]) + random.random((count, 1)))
    noise = random.normal(0, frames**0.5 / 4, (count, frames, features))
    np.savez(path, X=np.float32(waves[..., None] + noise), y=labels)


def seconds_by_part(options: list[str]) -> Counter[str]:
    seconds: Any = Counter()

    def timed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            seconds[name] += time.perf_counter() - start
            return result

        return wrapper

    with contextlib.ExitStack() as stack, contextlib.redirect_stdout(io.StringIO()):
        for owner, attribute, name in PARTS:
            stack.enter_context(patch.object(owner, attribute, timed(vars(owner)[attribute], name)))
        timed(main, "all")(
            ["run", "--config=fast", "--trainer.enable_progress_bar=false", *options]
        )
    return seconds


def splits() -> None:
    for length, stride in ((100, 100), (100, 50), (100, 1), (10, 10)):
        walk = (
            np.random.default_rng(0).normal(size=(10**6 // length * stride + length, 3)).cumsum(0)
        )
        xs = rv.Sequences([walk[i * stride :][:length] for i in range(10**6 // length)])
        whole, start = SequenceSet.of(xs, 2 * np.arange(len(xs)) // len(xs)), time.perf_counter()
        list(whole.folds(5, 0))
        taken = time.perf_counter() - start
        print(f"Folds of a million frames, {length} in a window, stride {stride}: {taken:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write("train.npz", 50, 20, 3, 0)
        seconds_by_part(["--data.train=train.npz"])  # imports everything
        for count, frames, features, tests in SHAPES:
            write("train.npz", count, frames, features, 0)
            write("test.npz", max(tests, 1), frames, features, 1)
            found = seconds_by_part(
                ["--data.train=train.npz", *["--data.test=test.npz"] * (tests > 0)]
            )
            beside = found["all"] - found["fits"]
            print(f"{count} of {frames} frames, {tests} to test: beside the fits", end=" ")
            print(
                f"{beside / found['fits']:.2f} times them;",
                {n: round(s, 1) for n, s in found.items()},
            )
    splits()
