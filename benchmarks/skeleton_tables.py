"""The table of the skeleton recipes."""

from cells import Lines, average, by_run, with_deviation
from records import Rows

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
