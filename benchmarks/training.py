"""The time and memory of training on SAD.

python benchmarks/training.py --data DIR
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from typing import Any

from timing import best_of, quiet_trainer

import lightning_rvsml as rv
from lightning_rvsml.data import SpokenArabicDigit
from lightning_rvsml.measures import compiled


def peak_of_a_run(recipe: str, root: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        options = [
            f"--config={recipe}",
            f"--data.root={root}",
            f"--trainer.default_root_dir={folder}",
        ]
        command = [sys.executable, "-m", "lightning_rvsml", "run", *options]
        seconds, _ = best_of(1, lambda: subprocess.run(command, check=True, capture_output=True))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6  # Linux counts in kB
    print(f"rvsml run --config {recipe}: {seconds:.0f} s, peak {peak:.2f} GB")


def kernel_share(data: SpokenArabicDigit) -> None:
    """One epoch on all frames, with a refresh. OPW is the slower of the paper's two kernels."""
    solve, spent = compiled.solve_plans, []

    def timed(*args: Any) -> Any:
        start = time.perf_counter()
        result = solve(*args)
        spent.append(time.perf_counter() - start)
        return result

    compiled.solve_plans = timed
    model = rv.DeepRVSML(measure=rv.OPW())
    seconds, _ = best_of(1, lambda: quiet_trainer(max_epochs=1).fit(model, data))
    print(f"A deep OPW epoch: {seconds:.0f} s, {sum(spent) / seconds:.2%} of it in the kernels")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder that holds SAD")
    root = parser.parse_args().data
    peak_of_a_run("sad/linear_dtw", root)
    data = SpokenArabicDigit(root=root, val_fraction=0)
    data.setup()
    kernel_share(data)
