"""Scores recipes on Northwestern-UCLA, and rewrites their table in docs/results.md.

    python benchmarks/skeletons.py --data DIR skeleton temporal --seeds 0 1 2

Views 1 and 2 train and view 3 tests. With --validate, each of views 1 and 2 is scored after
training on the other. Each run is recorded in skeletons.json and is not repeated.
"""

import argparse
import time

import numpy as np
from records import SKELETONS, run_name
from tables import rewrite_tables
from timing import machine, run_recipe

from lightning_rvsml.data import NorthwesternUCLA


def score(recipe: str, root: str, seed: int, train: list[int], test: list[int]) -> dict[str, float]:
    options = [f"--data.root={root}", f"--data.train_views={train}", f"--data.test_views={test}"]
    start = time.process_time()
    metrics, model = run_recipe(f"nw_ucla/{recipe}", *options, f"--seed_everything={seed}")
    seconds = time.process_time() - start
    data = NorthwesternUCLA(root=root, train_views=train, test_views=test, skip_copies=True)
    others = data.load()["test"]
    correct = model.predict(others.source) == others.member_labels()
    return {
        "accuracy": 100 * metrics["test/accuracy"],
        "map": 100 * metrics["test/map"],
        "without_copies": 100 * float(np.mean(correct)),
        "seconds": seconds,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--data", required=True, help="the folder that holds nw_ucla")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--validate", action="store_true")
    given = parser.parse_args()
    print(machine())
    views = {1: ([1], [2]), 2: ([2], [1])} if given.validate else {None: ([1, 2], [3])}
    for recipe in given.recipes:
        row = f"{recipe}/{'validation' if given.validate else 'test'}"
        for seed in given.seeds:
            for fold, (train, test) in views.items():
                if (run := run_name(seed, fold)) not in SKELETONS.of(row):
                    scores = score(recipe, given.data, seed, train, test)
                    SKELETONS.add(row, run, {name: round(v, 3) for name, v in scores.items()})
                    print(row, run, scores, flush=True)
    rewrite_tables()
