"""Runs recipes on the real datasets, and rewrites the tables of docs/results.md from the scores.

    python benchmarks/results.py --data DIR 'sad/linear_*' has/plain_dtw
    python benchmarks/results.py --data DIR --folds 0 -- 'has/deep_*'
    python benchmarks/results.py

Each finished run is recorded in results.json at once and is not repeated, so an interrupted
command resumes. --again runs the chosen rows anew.
"""

import argparse
import json
import re
import statistics
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from filelock import FileLock

ROOT = Path(__file__).parents[1]
RECORDS = ROOT / "benchmarks" / "results.json"
PAPER = json.loads((ROOT / "benchmarks" / "paper.json").read_text())
PAGE = ROOT / "docs" / "results.md"
HAS_FOLDS = [0, 1, 2, 3, 4]
# The highest MAP and the highest accuracy in Tables 1 to 11, by any method.
PAPERS_BEST = {
    "sad": ("SAD", "83.08 / 98.91"),
    "has": ("HAS", "96.15 / 98.81"),
    "msr_action3d": ("Action3D", "78.99 / 86.08"),
    "msr_daily_activity3d": ("Daily Activity", "68.86 / 66.87"),
}


def read_records() -> dict[str, Any]:
    return json.loads(RECORDS.read_text()) if RECORDS.exists() else {}


def record(row: str, run: str, scores: dict[str, float]) -> None:
    with FileLock(Path(tempfile.gettempdir()) / "rvsml-results.lock"):
        records = read_records()
        records.setdefault(row, {})[run] = scores
        unfinished = RECORDS.with_suffix(".tmp")
        unfinished.write_text(json.dumps(records, indent=1, sort_keys=True) + "\n")
        unfinished.replace(RECORDS)


def run_recipe(recipe: str, data: str, *options: str) -> dict[str, float]:
    from lightning_rvsml.cli import main

    with tempfile.TemporaryDirectory() as folder:
        quiet = ["--baseline=false", "--figures=false", "--trainer.enable_progress_bar=false"]
        where = [f"--data.root={data}", f"--trainer.default_root_dir={folder}"]
        start = time.process_time()
        main(["run", f"--config={recipe}", *where, *quiet, *options])
        seconds = time.process_time() - start
        metrics = json.loads(next(Path(folder).glob("*/metrics.json")).read_text())
    scores = {name: round(100 * metrics[f"test/{name}"], 4) for name in ("map", "accuracy")}
    return scores | {"cpu_seconds": round(seconds)}


def run_rows(arguments: argparse.Namespace) -> None:
    paths = sorted((ROOT / "configs").glob("*/*.yaml"))
    recipes = [f"{path.parent.name}/{path.stem}" for path in paths]
    for pattern in arguments.rows:
        chosen = [recipe for recipe in recipes if fnmatch(recipe, pattern)]
        if not chosen:
            raise SystemExit(f"No recipe matches {pattern}.")
        for recipe in chosen:
            folds = arguments.folds if recipe.startswith("has/") else [None]
            for seed, fold in ((seed, fold) for seed in arguments.seeds for fold in folds):
                options = [f"--seed_everything={seed}"]
                options += [] if fold is None else [f"--data.fold={fold}"]
                run = f"seed {seed}" + ("" if fold is None else f", fold {fold}")
                if arguments.again or run not in read_records().get(recipe, {}):
                    print(f"{recipe}, {run}", flush=True)
                    record(recipe, run, run_recipe(recipe, arguments.data, *options))


def ours(runs: dict[str, dict[str, float]]) -> str:
    """MAP / accuracy, with the deviation over several runs."""

    def summary(name: str) -> str:
        values = [scores[name] for scores in runs.values()]
        deviation = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.2f}{deviation}"

    if not runs:
        return "not run"
    folds = sorted({int(run.split("fold ")[1]) for run in runs if "fold" in run})
    partial = f" (fold {', '.join(map(str, folds))})" if folds and folds != HAS_FOLDS else ""
    return f"{summary('map')} / {summary('accuracy')}{partial}"


def table(dataset: str, records: dict[str, Any]) -> str:
    if dataset == "temporal":
        return temporal_table(records)
    lines = ["| Recipe | This project | The paper |", "|---|---|---|"]
    for recipe, (mean_precision, accuracy) in PAPER[dataset].items():
        measured = ours(records.get(f"{dataset}/{recipe}", {}))
        lines.append(f"| `{recipe}` | {measured} | {mean_precision:.2f} / {accuracy:.2f} |")
    return "\n".join(lines)


def temporal_table(records: dict[str, Any]) -> str:
    def timed(row: str) -> str:
        runs = list(records.get(row, {}).values())
        if not runs:
            return "not run"
        accuracy = statistics.mean(run["accuracy"] for run in runs)
        scores = ours(records[row]) if "map" in runs[0] else f"{accuracy:.2f}"
        return f"{scores} ({statistics.mean(run['cpu_seconds'] for run in runs):.0f} s)"

    lines = [
        "| Data | `temporal` | The paper's best | MiniRocket | MultiRocket |",
        "|---" * 5 + "|",
    ]
    for dataset, (title, best) in PAPERS_BEST.items():
        cells = [timed(f"{dataset}/{row}") for row in ("temporal", "MiniRocket", "MultiRocket")]
        lines.append(f"| {title} | {cells[0]} | {best} | {cells[1]} | {cells[2]} |")
    return "\n".join(lines)


def rewrite_tables() -> None:
    records = read_records()
    PAGE.write_text(
        re.sub(
            r"(<!-- table (\w+) -->\n).*?(<!-- end -->)",
            lambda match: f"{match[1]}{table(match[2], records)}\n{match[3]}",
            PAGE.read_text(),
            flags=re.DOTALL,
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", help="recipes to run; * is a wildcard")
    parser.add_argument("--data", help="the folder that holds one folder per dataset")
    parser.add_argument("--folds", type=int, nargs="+", default=HAS_FOLDS, help="of HAS")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--again", action="store_true", help="also repeat the recorded runs")
    arguments = parser.parse_args()
    if arguments.rows and not arguments.data:
        parser.error("running recipes needs --data")
    run_rows(arguments)
    rewrite_tables()
