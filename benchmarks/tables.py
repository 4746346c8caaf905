"""Rewrites each table of the results pages that stands between `<!-- table NAME -->` and its end.

Each function in `TABLES` takes the rows of one file of records, and returns the table's lines as
lists of cells, with the header first.
"""

import json
import re
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, product
from pathlib import Path

import numpy as np
import yaml
from cells import NOT_RUN, Lines, average, by_run, with_deviation
from matrix import ACTION, CLASSIFIERS, DAILY, HAS_FOLDS, MEASURES
from records import AFTER_TRAINING, ARCHIVE, RESULTS, SKELETONS, STREAMS, WORDS, Records, Rows, mean
from scipy import stats
from stream_tables import STREAM_TABLES

HERE = Path(__file__).parent
DOCS = HERE.parent / "docs"
PAGES = [DOCS / name for name in ("results.md", "results-by-set.md", "results-paper.md")]


STRANGERS = (
    ("SAD", "hapt", "AllGestureWiimoteX", "GestureMidAirD1"),
    ("Action3D", "AllGestureWiimoteY", "GestureMidAirD2", "GesturePebbleZ1", "UWaveGestureLibrary"),
)


def by_row(rows: Rows, names: Iterable[str], score: str) -> list[float]:
    """Return each named row's mean score over its runs, or nothing unless all have been run."""
    found = [rows.get(name, {}) for name in names]
    return [mean(runs, score) for runs in found] if all(found) else []


# The comparison with the paper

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


# The UEA and UCR archives

PUBLISHED = yaml.safe_load((HERE / "published.yaml").read_text())
SETS = PUBLISHED["sets"]
ARCHIVE_METHODS = {
    "ensemble": "`best`",
    "rocket": "`fast`",
    "temporal": "`TemporalRVSML`",
    "DTW": "Plain DTW",
    "MiniRocket": "MiniRocket, aeon's",
    "MultiRocket-Hydra": "MultiRocket-Hydra, aeon's",
}
GROUPS = {
    "Report": SETS["report"],
    "Development, general": SETS["general"],
    "Development, motion": SETS["motion"] | SETS["more_motion"],
}
GROUPS["All"] = {name: scores for sets in GROUPS.values() for name, scores in sets.items()}


def accuracy(rows: Rows, method: str, sets: list[str]) -> str:
    """Format the mean over the sets, with its deviation over the seeds that all of them have."""
    found = [rows.get(f"{name}/{method}", {}) for name in sets]
    seeds = set.intersection(*map(set, found))
    means = [statistics.mean(runs[seed]["accuracy"] for runs in found) for seed in seeds]
    return with_deviation(means, 2)


def archive(rows: Rows) -> Lines:
    lines = [["Method", *(f"{title} ({len(sets)})" for title, sets in GROUPS.items())]]
    lines[0].append("Seconds, median set")
    for method, title in ARCHIVE_METHODS.items():
        seconds = by_row(rows, (f"{name}/{method}" for name in GROUPS["All"]), "cpu_seconds")
        cost = f"{statistics.median(seconds):.2f}" if seconds else ""
        lines.append([title, *(accuracy(rows, method, list(s)) for s in GROUPS.values()), cost])
    for column, title in enumerate(PUBLISHED["classifiers"]):
        means = (average([one[column] for one in s.values()], 2) for s in GROUPS.values())
        lines.append([f"{title}, published", *means, ""])
    return lines


def archive_wins(rows: Rows) -> Lines:
    """Compare with each peer, set by set. Accuracies within 0.05 of each other tie."""

    def of(method: str, sets: Iterable[str]) -> list[float]:
        if method in ARCHIVE_METHODS:
            return by_row(rows, (f"{name}/{method}" for name in sets), "accuracy")
        return [
            GROUPS["All"][name][PUBLISHED["classifiers"].index(method.split(",")[0])]
            for name in sets
        ]

    def compared(own: list[float], theirs: list[float]) -> list[str]:
        if not own or not theirs:
            return [NOT_RUN, ""]
        gaps = np.subtract(own, theirs)
        low, high = stats.ttest_1samp(gaps, 0).confidence_interval()
        counts = (gaps > 0.05).sum(), (abs(gaps) <= 0.05).sum(), (gaps < -0.05).sum()
        return [f"{gaps.mean():+.2f} ({low:+.2f} to {high:+.2f})", " / ".join(map(str, counts))]

    peers = [*(f"{title}, published" for title in PUBLISHED["classifiers"]), "MiniRocket"]
    pairs = [*product(("ensemble", "rocket"), peers), ("ensemble", "rocket")]
    lines = [
        [
            "Ours",
            "Against",
            "Report sets",
            "Wins / ties / losses",
            "All sets",
            "Wins / ties / losses",
        ]
    ]
    for own, peer in pairs:
        sides = (compared(of(own, GROUPS[g]), of(peer, GROUPS[g])) for g in ("Report", "All"))
        lines.append([ARCHIVE_METHODS[own], ARCHIVE_METHODS.get(peer, peer), *chain(*sides)])
    return lines


def archive_sets(rows: Rows) -> Lines:
    methods = ["ensemble", "rocket"]
    lines = [["Set", "Role", *map(ARCHIVE_METHODS.__getitem__, methods), *PUBLISHED["classifiers"]]]
    for role, sets in list(GROUPS.items())[:-1]:
        for name in sorted(sets):
            own = (average(by_run(rows, f"{name}/{method}", "accuracy")) for method in methods)
            lines.append([name, role, *own, *(f"{value:.1f}" for value in sets[name])])
    return lines


# After training

DEVELOPMENT, REPORT = list(SETS["motion"]), list(SETS["more_motion"])
NEW_CLASSES = {
    "HAS, fold 0": ["HAS"],
    "FiftyWords": ["FiftyWords"],
    "Handwriting": ["Handwriting"],
    "Mean of the ten sets": DEVELOPMENT,
}
RECIPES = {"ensemble": "`best`", "rocket": "`fast`"}


def by_set(rows: Rows, prefix: str, sets: list[str], score: str) -> list[float]:
    return by_row(rows, (f"{prefix}/{one}" for one in sets), score)


def new_classes(rows: Rows) -> Lines:
    columns = {
        "One example": "one_shot",
        "Five examples, new classes": "five_new",
        "Five examples, trained classes": "five_known",
        "AUROC of `novelty`": "auroc",
    }
    lines = [["Data", *columns, "Trained classes before", "Turned away, new / trained"]]
    for title, sets in NEW_CLASSES.items():

        def of(name: str, sets: list[str] = sets) -> str:
            digits = 3 if "auroc" in name else 1
            return average(by_set(rows, "new_classes/ensemble", sets, name), digits)

        pairs = (f"{of(name)} ({of(f'plain_{name}')})" for name in columns.values())
        refused = f"{of('refused_new')} / {of('refused_known')}"
        lines.append([title, *pairs, of("known_before"), refused])
    return lines


def strangers(columns: dict[str, str], rows: Rows) -> Lines:
    """Give each score for `best` / `fast`, by set and as means over the sets that have it."""

    def cell(sets: tuple[str, ...], score: str) -> str:
        found = (
            [
                run[score]
                for one in sets
                for run in rows[f"strangers/{model}/{one}"].values()
                if score in run
            ]
            for model in RECIPES
        )
        return " / ".join(average(one, 3 if "auroc" in score else 1) for one in found if one)

    design, others = STRANGERS
    groups = {f"`{one}`": (one,) for one in design + others}
    groups |= {"Mean of the first four": design, "Mean of the other five": others}
    groups["**Mean of all**"] = design + others
    lines = (
        [title, *(cell(sets, one) for one in columns.values())] for title, sets in groups.items()
    )
    return [["Set", *columns], *lines]


ENROLLING = {
    "Trained classes before": "before",
    "Their loss": "loss",
    "Recall of the new class": "recall",
    "Loss to a person's own examples": "own_loss",
    "Loss to examples of a trained class": "known_loss",
}
REJECTING = {
    "Known, turned away": "known",
    "New, turned away": "strangers",
    "AUROC": "auroc",
    "AUROC of half the new classes": "auroc_without_negatives",
    "With the other half as negatives": "auroc_with_negatives",
}
AGREEMENT = {
    "Labels": "averages_labels",
    "Rejections": "averages_rejections",
    "Labels, with recordings": "recordings_labels",
    "Rejections, with recordings": "recordings_rejections",
}


def confidence(rows: Rows) -> Lines:
    lines = [["Sets", "ECE, 10 bins", "ECE, 15 bins"]]
    for role, listed in (("Used in choosing the rules", DEVELOPMENT), ("Others", REPORT)):
        sets = [one for one in listed if f"confidence/ensemble/{one}" in rows]
        errors = (by_set(rows, "confidence/ensemble", sets, n) for n in ("ece_10", "ece_15"))
        lines.append(
            [f"{role}, {len(sets)} of {len(listed)} sets", *(average(e, 3) for e in errors)]
        )
    return lines


def export(rows: Rows) -> Lines:
    def of(name: str) -> list[float]:
        return by_set(rows, "exported/ensemble", DEVELOPMENT, name)

    def typical(values: list[float]) -> str:
        return f"{statistics.median(values):.1f} ({max(values):.1f})" if values else ""

    costs = ["MB, median (most)", "Milliseconds, median (most)"]
    lines = [["Prediction", "Accuracy", "Largest loss on a set", *costs]]
    lines.append(["`predict`", average(of("accuracy"), 2), "", "", ""])
    for title, prefix in (
        ("The exported file", "averages"),
        ("With `prototypes=2`", "few"),
        ("With `recordings=True`", "recordings"),
    ):
        accuracies = of(f"{prefix}_accuracy")
        losses = [whole - own for whole, own in zip(of("accuracy"), accuracies, strict=True)]
        costs = [typical(of(f"{prefix}_{name}")) for name in ("megabytes", "milliseconds")]
        lines.append([title, average(accuracies, 2), f"{max(losses, default=0):.2f}", *costs])
    return lines


def wrong_labels(rows: Rows) -> Lines:
    lines = [["Model", "Swapped", "Among as many top suspects", "Sets with more than half"]]
    for model in ("ensemble", "temporal"):
        swapped, found = (
            by_set(rows, f"wrong_labels/{model}", DEVELOPMENT, name)
            for name in ("swapped", "found")
        )
        most = sum(2 * hits > count for hits, count in zip(found, swapped, strict=True))
        lines.append([f"`{model}`", f"{sum(swapped):.0f}", f"{sum(found):.0f}", f"{most} of 10"])
    return lines


# Spoken words

WORD_ROWS = {
    "`words` on Arabic, one speaker": "words/arabic/1",
    "`words` on Arabic, three speakers": "words/arabic/3",
    "`words` on Arabic, all 15 odd speakers": "words/arabic/15",
    "`words` on the digits": "words/digits",
    "`best` on the digits": "best/digits",
    "`fast` on the digits": "fast/digits",
}


def words(rows: Rows) -> Lines:
    lines = [
        ["Recipe and training data", "Fits", "Accuracy", "Lowest", "Without learning", "AUROC"]
    ]
    lines[0] += [f"Known / new turned away at {share}" for share in (0.05, 0.2)]
    for title, row in WORD_ROWS.items():
        runs = list(rows[row].values())

        def of(score: str, digits: int = 1, runs: list[dict[str, float]] = runs) -> str:
            return average([run[score] for run in runs], digits) if score in runs[0] else ""

        lowest = f"{min(run['accuracy'] for run in runs):.1f}"
        away = (
            " / ".join(filter(None, (of(f"known_{share}"), of(f"strangers_{share}"))))
            for share in (0.05, 0.2)
        )
        scores = of("accuracy"), lowest, of("unlearned"), of("auroc", 3), *away
        lines.append([title, str(len(runs)), *scores])
    return lines


def word_speed(rows: Rows) -> Lines:
    [run] = rows["words/speed"].values()
    lines = [
        ["Clips of one second", "The network alone", "`predict` with `reject`", "The ONNX file"]
    ]
    for title, suffix in (
        ("As recorded", ""),
        ("With a hum, so that nothing is trimmed", "_untrimmed"),
    ):
        lines.append(
            [title, *(f"{run[one + suffix]:.0f}" for one in ("network", "python", "onnx"))]
        )
    return lines


# Continuous recordings and skeletons

SKELETON_RECIPES = {
    "skeleton": "`nw_ucla/skeleton`, four skeleton encoders",
    "single": "`nw_ucla/single`, one skeleton encoder",
    "temporal": "`nw_ucla/temporal`, which knows no joints",
}


def nw_ucla(rows: Rows) -> Lines:
    lines = [["Recipe", "Validation", "View 3", "Without the copies", "Seconds"]]
    for recipe, title in SKELETON_RECIPES.items():
        validation = average(by_run(rows, f"{recipe}/validation", "accuracy"))
        *scores, seconds = (
            by_run(rows, f"{recipe}/test", n) for n in ("accuracy", "without_copies", "seconds")
        )
        cost = average(seconds, 0) if seconds else ""
        lines.append([title, validation, *map(with_deviation, scores), cost])
    return lines


# The pages

TABLES: dict[str, tuple[Callable[[Rows], Lines], Records]] = {
    **{dataset: (partial(comparison, dataset), RESULTS) for dataset in DATASETS},
    "classifiers": (classifiers, RESULTS),
    "temporal": (temporal, RESULTS),
    "archive": (archive, ARCHIVE),
    "archive_wins": (archive_wins, ARCHIVE),
    "archive_sets": (archive_sets, ARCHIVE),
    "new_classes": (new_classes, AFTER_TRAINING),
    "enrolling": (partial(strangers, ENROLLING), AFTER_TRAINING),
    "rejecting": (partial(strangers, REJECTING), AFTER_TRAINING),
    "agreement": (partial(strangers, AGREEMENT), AFTER_TRAINING),
    "words": (words, WORDS),
    "word_speed": (word_speed, WORDS),
    "confidence": (confidence, AFTER_TRAINING),
    "export": (export, AFTER_TRAINING),
    "wrong_labels": (wrong_labels, AFTER_TRAINING),
    **{make.__name__: (make, STREAMS) for make in STREAM_TABLES},
    "nw_ucla": (nw_ucla, SKELETONS),
}


def table(name: str) -> str:
    """Return the named table in Markdown."""
    make_lines, records = TABLES[name]
    header, *lines = make_lines(records.read())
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
    for page in PAGES:
        page.write_text(with_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
