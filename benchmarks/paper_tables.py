"""The tables that compare our results with the paper's."""

import json
from pathlib import Path

import yaml
from cells import NOT_RUN, Lines, by_run, with_deviation
from matrix import ACTION, CLASSIFIERS, DAILY, HAS_FOLDS, MEASURES
from records import Rows, mean

HERE = Path(__file__).parent
PAPER = json.loads((HERE / "paper.json").read_text())  # MAP and accuracy by row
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


def ours(results: Rows, row: str, scores: tuple[str, ...] = SCORES) -> str:
    """Format a row's scores, and name its folds of HAS unless all were run."""
    if row not in results:
        return NOT_RUN
    folds = sorted({int(run.split("fold ")[1]) for run in results[row] if "fold" in run})
    note = f" (fold {', '.join(map(str, folds))})" if folds and folds != HAS_FOLDS else ""
    return " / ".join(with_deviation(by_run(results, row, score), 2) for score in scores) + note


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


def comparison(dataset: str, results: Rows) -> Lines:
    lines = [["Method", "DTW, ours", "DTW, paper", "OPW, ours", "OPW, paper", "Likely cause"]]
    for method in METHODS:
        rows = [f"{dataset}/{method}_{measure}" for measure in MEASURES]
        if any(row in results or row in PAPER for row in rows):
            cells = [cell for row in rows for cell in (ours(results, row), papers(row))]
            lines.append([f"`{method}`", *cells, cause(f"{dataset}/{method}", rows, results)])
    return lines


def classifiers(results: Rows) -> Lines:
    lines = [["Row", "Action3D, ours", "Paper", "Daily Activity, ours", "Paper", "Likely cause"]]
    for kind in CLASSIFIERS:
        for front in ("", "_dtw", "_opw", "_margin_opw", "_barycenter_opw"):
            rows = [f"{dataset}/{kind}{front}" for dataset in (ACTION, DAILY)]
            if any(row in results or row in PAPER for row in rows):
                cells = [c for row in rows for c in (ours(results, row, SCORES[1:]), papers(row))]
                why = cause(f"classifiers/{kind}{front}", rows, results)
                lines.append([f"`{kind}{front}`", *cells, why])
    return lines


def temporal(results: Rows) -> Lines:
    def timed(row: str) -> str:
        if row not in results:
            return NOT_RUN
        runs = results[row]
        scores = ours(results, row) if "Rocket" not in row else f"{mean(runs, 'accuracy'):.2f}"
        return f"{scores} ({mean(runs, 'cpu_seconds'):.0f} s)"

    own, peers = ("ensemble", "temporal"), ("MiniRocket", "MultiRocket")
    lines = [["Data", *(f"`{name}`" for name in own), "Best of the paper's Tables 1 to 11", *peers]]
    for dataset, title in DATASETS.items():
        rows = [v for row, v in PAPER.items() if row.startswith(f"{dataset}/") and v[0] is not None]
        best = " / ".join(f"{max(column):.2f}" for column in zip(*rows, strict=True))
        left, right = ([timed(f"{dataset}/{name}") for name in side] for side in (own, peers))
        lines.append([title, *left, best, *right])
    return lines
