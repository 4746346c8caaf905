"""The tables of docs/results.md on new classes, confidence, export and wrong labels."""

import statistics

from archive_tables import GROUPS
from records import Rows, mean

DEVELOPMENT, REPORT = list(GROUPS["Development"]), list(GROUPS["Report"])
NEW_CLASSES = {
    "HAS, fold 0": ["HAS"],
    "FiftyWords": ["FiftyWords"],
    "FiftyWords, as text": ["FiftyWords:text"],
    "Handwriting": ["Handwriting"],
    "Handwriting, as text": ["Handwriting:text"],
    "Mean of the 10 development sets": DEVELOPMENT,
}


def over(rows: Rows, prefix: str, sets: list[str], name: str) -> list[float]:
    """Each set's mean over its seeds; nothing unless all have been run."""
    runs = [rows.get(f"{prefix}/{one}") for one in sets]
    return [mean(one, name) for one in runs if one and all(runs)]


def cell(values: list[float], digits: int = 1) -> str:
    return f"{statistics.mean(values):.{digits}f}" if values else "not run"


def new_classes(rows: Rows) -> list[list[str]]:
    columns = {
        "One example": "one_shot",
        "Five examples, new classes": "five_new",
        "Five examples, trained classes": "five_known",
        "AUROC of `novelty`": "auroc",
    }
    lines = [["Data", *columns, "Trained classes before", "Turned away, new / trained"]]
    for title, sets in NEW_CLASSES.items():

        def of(name: str, sets: list[str] = sets) -> str:
            return cell(over(rows, "new_classes/ensemble", sets, name), 3 if "auroc" in name else 1)

        pairs = (f"{of(name)} ({of(f'plain_{name}')})" for name in columns.values())
        refused = f"{of('refused_new')} / {of('refused_known')}"
        lines.append([title, *pairs, of("known_before"), refused])
    return lines


def confidence(rows: Rows) -> list[list[str]]:
    lines = [["Sets", "Turned away, mean", "Lowest to highest", "ECE, 10 bins", "ECE, 15 bins"]]
    for role, listed in (("Development", DEVELOPMENT), ("Report", REPORT)):
        sets = [one for one in listed if f"confidence/ensemble/{one}" in rows]
        title = f"{role}, {len(sets)} of {len(listed)} sets"
        refused, *errors = (
            over(rows, "confidence/ensemble", sets, n) for n in ("refused", "ece_10", "ece_15")
        )
        spread = f"{min(refused):.1f} to {max(refused):.1f}" if refused else ""
        lines.append([title, cell(refused), spread, *(cell(one, 3) for one in errors)])
    return lines


def export(rows: Rows) -> list[list[str]]:
    def of(name: str) -> list[float]:
        return over(rows, "exported/ensemble", DEVELOPMENT, name)

    def typical(values: list[float]) -> str:
        return f"{statistics.median(values):.1f} ({max(values):.1f})" if values else ""

    costs = ["MB, median (most)", "Milliseconds, median (most)"]
    lines = [["Prediction", "Accuracy", "Largest loss on a set", *costs]]
    lines.append(["`predict`", cell(of("accuracy"), 2), "", "", ""])
    for title, prefix in (
        ("The exported file", "averages"),
        ("With `prototypes=2`", "few"),
        ("With `recordings=True`", "recordings"),
    ):
        accuracies = of(f"{prefix}_accuracy")
        losses = [whole - own for whole, own in zip(of("accuracy"), accuracies, strict=True)]
        costs = [typical(of(f"{prefix}_{name}")) for name in ("megabytes", "milliseconds")]
        lines.append([title, cell(accuracies, 2), f"{max(losses, default=0):.2f}", *costs])
    return lines


def wrong_labels(rows: Rows) -> list[list[str]]:
    lines = [["Model", "Swapped", "Among as many top suspects", "Sets with more than half"]]
    for model in ("ensemble", "temporal"):
        swapped, found = (
            over(rows, f"wrong_labels/{model}", DEVELOPMENT, name) for name in ("swapped", "found")
        )
        most = sum(2 * hits > count for hits, count in zip(found, swapped, strict=True))
        lines.append([f"`{model}`", f"{sum(swapped):.0f}", f"{sum(found):.0f}", f"{most} of 10"])
    return lines


AFTER_TRAINING_TABLES = {
    table.__name__: table for table in (new_classes, confidence, export, wrong_labels)
}
