"""The tables of what a fitted model does: enrolling, rejecting and exporting."""

import statistics

from archive_tables import SETS
from cells import Lines, average, by_row
from records import Rows

STRANGERS = (
    ("SAD", "hapt", "AllGestureWiimoteX", "GestureMidAirD1"),
    ("Action3D", "AllGestureWiimoteY", "GestureMidAirD2", "GesturePebbleZ1", "UWaveGestureLibrary"),
)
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
