"""Times `fast` beside aeon's MiniRocket, and on two threads. Run it on an idle machine.

    python benchmarks/closed_form.py --data DIR

DIR holds the general development sets of the UCR archive, one in each folder. The methods take
turns on each set, and the wall-clock times to fit and predict are added up.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import torch
from archive import METHODS
from archive_tables import SETS
from threadpoolctl import threadpool_limits
from timing import machine, quiet_trainer

from lightning_rvsml.data import FileDataModule


def seconds(folders: list[Path], runs: list[tuple[str, int]]) -> dict[tuple[str, int], float]:
    """Add up the time of each run, which is a method and a number of threads."""
    totals: Counter = Counter()
    for place, folder in enumerate([folders[0], *folders]):  # the first turn warms up
        data = FileDataModule(train=folder, interpolate=True)
        data.setup()
        for method, threads in runs:
            torch.set_num_threads(threads)
            with threadpool_limits(threads):
                work = METHODS[method](data.splits["gallery"], data.splits["test"], 0)
                start = time.perf_counter()
                work()
                totals[method, threads] += (time.perf_counter() - start) * (place > 0)
    return totals


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--every", type=int, default=1, help="take only every so many sets")
    given = parser.parse_args()
    folders = [given.data / name for name in SETS["general"]][:: given.every]
    quiet_trainer()  # for its silencing of Lightning's banners
    print(machine())
    one, two, peer = seconds(folders, [("rocket", 1), ("rocket", 2), ("MiniRocket", 1)]).values()
    print(f"One thread: {one:.1f} s, which is {one / peer:.2f} times MiniRocket's {peer:.1f} s")
    print(f"Two threads are {one / two:.2f} times as fast")
    with ExitStack() as stack:
        for _ in range(2):
            stack.callback(subprocess.Popen([sys.executable, "-c", "while True: pass"]).kill)
        one, two = seconds(folders, [("rocket", 1), ("rocket", 2)]).values()
    print(f"Beside two busy processes, two threads are {one / two:.2f} times as fast")


if __name__ == "__main__":
    main()
