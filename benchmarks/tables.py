"""Rewrites each table of docs/results.md that stands between `<!-- table NAME -->` and its end."""

import json
import re
import statistics
from pathlib import Path
from typing import Any

import yaml
from after_training_tables import AFTER_TRAINING_TABLES
from archive_tables import ARCHIVE_TABLES
from matrix import ACTION, CLASSIFIERS, DAILY, HAS_FOLDS, MEASURES
from records import AFTER_TRAINING, ARCHIVE, RESULTS, SKELETONS, STREAMS, TIMES, Rows, mean
from skeleton_tables import nw_ucla
from stream_tables import STREAM_TABLES

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "results.md"
PAPER = json.loads((HERE / "paper.json").read_text())  # MAP and accuracy by row
PAPER_SECONDS = {  # Table 6
    ACTION: {"ldmlt": 1905.24, "swmd": 970.70, "linear_dtw": 115.72, "linear_opw": 124.48},
    "sad": {"ldmlt": 67329.29, "swmd": 7756.72, "linear_dtw": 662.41, "linear_opw": 208.67},
    "has": {"ldmlt": 10863.32, "swmd": 1497.79, "linear_dtw": 212.37, "linear_opw": 150.29},
}
CAUSES = yaml.safe_load((HERE / "causes.yaml").read_text())
GAP = 3  # points from the paper, beyond which a row needs a cause
UNEXPLAINED = "unexplained"
DATASETS = {"sad": "SAD", "has": "HAS", ACTION: "Action3D", DAILY: "Daily Activity"}
METHODS = [
    *("plain", "plain_directions", "itml", "lmnn", "scml", "rvml", "ldmlt", "swmd"),
    *("linear", "linear_equal", "margin", "barycenter"),
    *("nca", "contrastive", "binomial", "lifted", "hard_triplet", "semi_hard_triplet"),
    *("multi_similarity", "deep", "deep_equal", "deep_margin", "deep_barycenter"),
]
SCORES = ("map", "accuracy")


def ours(runs: dict[str, dict[str, Any]] | None, names: tuple[str, ...] = SCORES) -> str:
    """With the deviation over several runs, and the folds of HAS unless all were run."""
    if not runs:
        return "not run"

    def summary(name: str) -> str:
        values = [run[name] for run in runs.values()]
        deviation = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.2f}{deviation}"

    folds = sorted({int(run.split("fold ")[1]) for run in runs if "fold" in run})
    partial = f" (fold {', '.join(map(str, folds))})" if folds and folds != HAS_FOLDS else ""
    return " / ".join(map(summary, names)) + partial


def papers(row: str) -> str:
    return " / ".join(f"{value:.2f}" for value in PAPER.get(row, []) if value is not None)


def cause(name: str, rows: list[str], results: Rows) -> str:
    gaps = [
        abs(mean(results[row], score) - theirs)
        for row in rows
        if row in results and row in PAPER
        for score, theirs in zip(SCORES, PAPER[row], strict=True)
        if theirs is not None
    ]
    dataset, method = name.split("/")
    return CAUSES.get(dataset, {}).get(method, UNEXPLAINED) if max(gaps, default=0) > GAP else ""


def comparison(dataset: str, results: Rows) -> list[list[str]]:
    lines = [["Method", "DTW, ours", "DTW, paper", "OPW, ours", "OPW, paper", "Likely cause"]]
    for method in METHODS:
        rows = [f"{dataset}/{method}_{measure}" for measure in MEASURES]
        if any(row in results or row in PAPER for row in rows):
            cells = [cell for row in rows for cell in (ours(results.get(row)), papers(row))]
            lines.append([f"`{method}`", *cells, cause(f"{dataset}/{method}", rows, results)])
    return lines


def classifiers(results: Rows) -> list[list[str]]:
    lines = [["Row", "Action3D, ours", "Paper", "Daily Activity, ours", "Paper", "Likely cause"]]
    for kind in CLASSIFIERS:
        for front in ("", "_dtw", "_opw", "_margin_opw", "_barycenter_opw"):
            rows = [f"{dataset}/{kind}{front}" for dataset in (ACTION, DAILY)]
            if any(row in results or row in PAPER for row in rows):
                cells = [
                    c for row in rows for c in (ours(results.get(row), SCORES[1:]), papers(row))
                ]
                why = cause(f"classifiers/{kind}{front}", rows, results)
                lines.append([f"`{kind}{front}`", *cells, why])
    return lines


def temporal(results: Rows) -> list[list[str]]:
    def timed(row: str) -> str:
        if row not in results:
            return "not run"
        runs = results[row]
        scores = ours(runs) if "Rocket" not in row else f"{mean(runs, 'accuracy'):.2f}"
        return f"{scores} ({mean(runs, 'cpu_seconds'):.0f} s)"

    own, peers = ("ensemble", "temporal"), ("MiniRocket", "MultiRocket")
    lines = [["Data", *(f"`{name}`" for name in own), "Best of the paper's Tables 1 to 11", *peers]]
    for dataset, title in DATASETS.items():
        rows = [v for row, v in PAPER.items() if row.startswith(f"{dataset}/") and v[0] is not None]
        best = " / ".join(f"{max(column):.2f}" for column in zip(*rows, strict=True))
        left, right = ([timed(f"{dataset}/{name}") for name in side] for side in (own, peers))
        lines.append([title, *left, best, *right])
    return lines


def times() -> list[list[str]]:
    """Multiples of the time that RVSML takes with DTW."""
    titles = {
        "linear_opw": "RVSML with OPW",
        "ldmlt": "LDMLT",
        "ldmlt_whole": "LDMLT ranking all sequences",
        "swmd": "SWMD",
    }
    lines = [
        ["Fit", *(f"{DATASETS[d]}, {who}" for d in PAPER_SECONDS for who in ("ours", "paper"))]
    ]
    sides = [
        side
        for dataset, theirs in PAPER_SECONDS.items()
        for side in ({fit: run["seconds"] for fit, run in TIMES.of(dataset).items()}, theirs)
    ]
    lines.append(["RVSML with DTW"])
    lines[-1] += [f"1 ({side['linear_dtw']:.1f} s)" if side else "not run" for side in sides]
    for fit, title in titles.items():
        ratios = [f"{side[fit] / side['linear_dtw']:.1f}" if fit in side else "" for side in sides]
        lines.append([title, *ratios])
    return lines


def table(name: str) -> str:
    results = RESULTS.read()
    if name == "times":
        header, *lines = times()
    elif name in ARCHIVE_TABLES:
        header, *lines = ARCHIVE_TABLES[name](ARCHIVE.read())
    elif name in AFTER_TRAINING_TABLES:
        header, *lines = AFTER_TRAINING_TABLES[name](AFTER_TRAINING.read())
    elif name in STREAM_TABLES:
        header, *lines = STREAM_TABLES[name](STREAMS.read())
    elif name == "nw_ucla":
        header, *lines = nw_ucla(SKELETONS.read())
    elif name in DATASETS:
        header, *lines = comparison(name, results)
    else:
        header, *lines = {"temporal": temporal, "classifiers": classifiers}[name](results)
    rule = "|---" * len(header) + "|\n"
    first, *rest = (f"| {' | '.join(cells)} |\n" for cells in (header, *lines))
    return first + rule + "".join(rest)


def with_tables(page: str) -> str:
    return re.sub(
        r"(<!-- table (\w+) -->\n).*?(<!-- end -->)",
        lambda match: match[1] + table(match[2]) + match[3],
        page,
        flags=re.DOTALL,
    )


def rewrite_tables() -> None:
    PAGE.write_text(with_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
