"""Rewrites each table of the results pages that stands between `<!-- table NAME -->` and its end.

Each function in `TABLES` takes the rows of one file of records, and returns the table's lines as
lists of cells, with the header first.
"""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from after_training_tables import (
    AGREEMENT,
    ENROLLING,
    REJECTING,
    confidence,
    export,
    new_classes,
    strangers,
    wrong_labels,
)
from archive_tables import archive, archive_sets, archive_wins
from cells import Lines
from paper_tables import DATASETS, classifiers, comparison, temporal
from records import AFTER_TRAINING, ARCHIVE, RESULTS, SKELETONS, STREAMS, WORDS, Records, Rows
from skeleton_tables import nw_ucla
from stream_tables import STREAM_TABLES
from word_tables import word_speed, words

DOCS = Path(__file__).parent.parent / "docs"
PAGES = [DOCS / name for name in ("results.md", "results-by-set.md", "results-paper.md")]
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
