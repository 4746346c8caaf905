"""Runs rows of the comparison on the real datasets, and rewrites the tables of the results pages.

    python benchmarks/results.py --data DIR 'sad/linear_*' has/itml_opw '*/swmd_dtw'
    python benchmarks/results.py --data DIR --folds 0 -- 'has/deep_*'
    python benchmarks/results.py --list 'sad/*'

A row is DATASET/METHOD_MEASURE. One with a grid in matrix.py is first tuned on held-out training
data. Each trial and each run is recorded as it ends and is not repeated, so an interrupted command
resumes. Without rows, only the tables are rewritten.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch

from fits import fit, measure_of
from matrix import COST_SCALES, HAS_FOLDS, HELD_OUT, Row, all_rows
from records import RESULTS, TUNING, run_name
from tables import rewrite_tables

from lightning_rvsml import OPW, Measure

Scores = dict[str, float]


def best_trial(name: str, trials: list[str], validate: Callable[[str], Scores]) -> str:
    """The one with the highest sum of MAP and accuracy; of equals, the first."""
    for trial in trials:
        if trial not in TUNING.of(name):
            TUNING.add(name, trial, validate(trial))
    scores = TUNING.of(name)
    return max(trials, key=lambda trial: scores[trial]["map"] + scores[trial]["accuracy"])


def tune(name: str, rows: dict[str, Row], root: str) -> tuple[list[str], Measure | None]:
    """The chosen options, and the measure to search with if it is not the model's."""
    row, first = rows[name], rows[name].tuned_as or name
    if not row.grid:
        return [], None
    held_out = (f"--data.root={root}", f"--data.val_fraction={HELD_OUT[name.split('/')[0]]}")

    def validate(trial: str, measure: Measure | None = None) -> Scores:
        return fit((*row.options, *held_out, *trial.split())).score("val", measure)

    chosen = best_trial(first, row.trials(), validate)
    measure = measure_of(row.search) if row.search else None
    if isinstance(measure, OPW):
        scaled = {f"{chosen}, cost_scale {s}": replace(measure, cost_scale=s) for s in COST_SCALES}
        measure = scaled[best_trial(name, list(scaled), lambda t: validate(chosen, scaled[t]))]
    return chosen.split(), measure


def run_row(name: str, rows: dict[str, Row], arguments: argparse.Namespace) -> None:
    for seed in arguments.seeds:
        for fold in arguments.folds if name.startswith("has/") else [None]:
            if run_name(seed, fold) in RESULTS.of(name) and not arguments.again:
                continue
            print(f"{name}, {run_name(seed, fold)}", flush=True)
            chosen, measure = tune(name, rows, arguments.data)
            options = [*rows[name].options, *chosen, f"--data.root={arguments.data}"]
            options += [f"--seed_everything={seed}"]
            options += [] if fold is None else [f"--data.fold={fold}"]
            scores: dict[str, object] = {**fit(tuple(options)).score("test", measure)}
            if isinstance(measure, OPW):
                chosen.append(f"--model.measure.cost_scale={measure.cost_scale}")
            scores |= {"chosen": " ".join(chosen)} if chosen else {}
            RESULTS.add(name, run_name(seed, fold), scores)


def main(args: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help="* is a wildcard")
    parser.add_argument("--data", help="the folder that holds one folder per dataset")
    parser.add_argument("--folds", type=int, nargs="+", default=HAS_FOLDS, help="of HAS")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--again", action="store_true", help="repeat recorded runs, not trials")
    parser.add_argument("--list", action="store_true", help="only show the rows and their options")
    arguments = parser.parse_args(args)
    rows, names = all_rows(), []
    for pattern in arguments.rows or ["*"] * arguments.list:
        if not (matching := [name for name in rows if fnmatch(name, pattern)]):
            parser.error(f"no row matches {pattern}; --list shows them all")
        names += matching
    if arguments.list:
        print("\n".join(f"{name}: {' '.join(rows[name].options)}" for name in names))
        return
    if names and not arguments.data:
        parser.error("running rows needs --data")
    for name in dict.fromkeys(names):
        run_row(name, rows, arguments)
    rewrite_tables()


if __name__ == "__main__":
    main()
