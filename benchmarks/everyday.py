"""Starting, fitting and building, beside another version in the same run. Linux only.

python benchmarks/everyday.py --other CLONE --archive DIR --frames FOLDER

CLONE holds the other version, with its kernels built in place. DIR holds sets of the UEA and UCR
archives. FOLDER is that of scale.py.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scale import generate
from timing import in_turns, machine

HERE = Path(__file__).parents[1]
ONE_DISTANCE = (
    "import numpy, lightning_rvsml as rv; rv.DTW().distance(*numpy.eye(9).reshape(3, 3, 9)[:2])"
)
# The development sets of the archives that the temporal model is timed on.
SETS = [
    "Adiac",
    "AllGestureWiimoteX",
    "CricketX",
    "FiftyWords",
    "GestureMidAirD1",
    "Handwriting",
    "Libras",
    "MedicalImages",
    "RacketSports",
    "UWaveGestureLibrary",
]
TEMPORAL_FIT = """
import sys, time
from lightning_rvsml.data import read
from lightning_rvsml.estimators import RVSMLClassifier
train, test = (read(f"{sys.argv[1]}_{part}.ts") for part in ("TRAIN", "TEST"))
start = time.perf_counter()
model = RVSMLClassifier("temporal", random_state=int(sys.argv[2])).fit(*train)
print(time.perf_counter() - start, 100 * model.score(*test))
"""


def python(clone: Path, *arguments: object) -> str:
    """What a new process prints, with the package taken from `clone`."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(clone)}
    done = subprocess.run(command, cwd=clone, env=environment, capture_output=True, check=True)
    return done.stdout.decode()


def report(title: str, other: float, ours: float) -> None:
    print(f"{title}: {other:.1f} s for the other, {ours:.1f} s, {ours / other:.2f}", flush=True)


def start(options: argparse.Namespace) -> None:
    commands = {"One distance": ["-c", ONE_DISTANCE], "--help": ["-m", "lightning_rvsml", "--help"]}
    for title, command in commands.items():
        works = [partial(python, clone, *command) for clone in (options.other, HERE)]
        (torch, _), (other, _), (ours, _) = in_turns(
            5, partial(python, HERE, "-c", "import torch"), *works
        )
        print(
            f"{title}, over {torch:.2f} s for import torch: {other / torch:.2f} for the other, "
            f"{ours / torch:.2f}"
        )


def demo(options: argparse.Namespace) -> None:
    clones = options.other, HERE
    works = [partial(python, clone, "-m", "lightning_rvsml", "demo") for clone in clones]
    report("rvsml demo", *(seconds for seconds, _ in in_turns(3, *works)))


def build(options: argparse.Namespace) -> None:
    def from_scratch(clone: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            left_out = shutil.ignore_patterns(".*", "build", "*.so", "tests")
            copy = shutil.copytree(clone, Path(folder, "copy"), ignore=left_out)
            python(copy, "setup.py", "build_ext")

    works = [partial(from_scratch, clone) for clone in (options.other, HERE)]
    report("Compiling the kernels", *(seconds for seconds, _ in in_turns(2, *works)))


def linear(options: argparse.Namespace) -> None:
    if not (options.frames / "test.lengths.npy").exists():
        generate(options.frames)
    arguments = "benchmarks/scale.py", options.frames, "--parts", "linear"
    lines = [python(clone, *arguments) for clone in (options.other, HERE)]
    print(*lines, sep="", end="")
    report("A linear fit at NTU's size", *(float(line.split()[2]) for line in lines))


def temporal(options: argparse.Namespace) -> None:
    def fit(clone: Path, name: str, seed: int) -> list[float]:
        printed = python(clone, "-c", TEMPORAL_FIT, options.archive / name / name, seed)
        return [float(number) for number in printed.split()]

    means = []
    for name in options.sets:
        fits = [[fit(clone, name, seed) for clone in (options.other, HERE)] for seed in range(3)]
        means.append(np.mean(fits, 0))
        seconds, accuracy = means[-1].T
        report(f"{name}, accuracy {accuracy[0]:.2f} and {accuracy[1]:.2f}", *seconds)
    seconds, accuracy = np.mean(means, 0).T
    report(f"Mean, accuracy {accuracy[0]:.2f} and {accuracy[1]:.2f}", *seconds)


PARTS = {part.__name__: part for part in (start, demo, build, linear, temporal)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("other", "archive", "frames"):
        parser.add_argument(f"--{name}", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sets", nargs="+", default=SETS)
    arguments = parser.parse_args()
    print(machine())
    for name in arguments.parts:
        PARTS[name](arguments)
