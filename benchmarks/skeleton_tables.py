"""The table of docs/results.md on Northwestern-UCLA."""

from records import Rows, mean
from stream_tables import spread

RECIPES = {
    "skeleton": "`nw_ucla/skeleton`, four skeleton encoders",
    "single": "`nw_ucla/single`, one skeleton encoder",
    "temporal": "`nw_ucla/temporal`, which knows no joints",
}


def nw_ucla(rows: Rows) -> list[list[str]]:
    lines = [["Recipe", "Validation", "View 3", "Without the copies", "Seconds"]]
    for recipe, title in RECIPES.items():
        checked, tested = (rows.get(f"{recipe}/{stage}") for stage in ("validation", "test"))
        scores = (spread(rows, f"{recipe}/test", name) for name in ("accuracy", "without_copies"))
        validation = f"{mean(checked, 'accuracy'):.1f}" if checked else "not run"
        lines.append(
            [title, validation, *scores, f"{mean(tested, 'seconds'):.0f}" if tested else ""]
        )
    return lines
