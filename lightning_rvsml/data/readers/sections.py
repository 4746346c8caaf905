"""Files that hold several tables, one below the other."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.cells import MISSING
from lightning_rvsml.data.readers.options import UnsuitedOption

_SEPARATOR = re.compile(r"[\t;,|]")
_NUMBER = re.compile(r"[-+\u2212]?\.?\d")


def section(path: Path, lines: list[str], number: int) -> tuple[int, list[str]]:
    """Return the row at which a table starts, and its lines. Rows and tables count from 1."""
    rows = [*_first_rows(lines), len(lines) + 1]
    if number >= len(rows):
        raise UnsuitedOption(
            f"{path} has no table {number}, only {len(rows) - 1}. Correct table (--data.table).",
            "table",
        )
    return rows[number - 1], lines[rows[number - 1] - 1 : rows[number] - 1]


def refuse_another_table(path: Path, lines: Iterable[str], first_frame: int) -> None:
    """Refuse a file in which a table starts below the row `first_frame`."""
    for above, row in enumerate(_first_rows(lines)):
        if row > first_frame:
            raise InputError(
                f"{path}, row {row}: another table, or a note, starts here. Set table={above} "
                f"(--data.table) to read the table above it, or table={above + 1} for a table that "
                "starts here."
            ) from None


def _first_rows(lines: Iterable[str]) -> Iterator[int]:
    """Yield 1, and each row of new words that follows numbers and then an empty row."""
    yield 1
    seen: set[tuple[str, ...]] = set()
    after_numbers = after_gap = quoted = False
    for row, line in enumerate(lines, 1):
        within_a_cell, quoted = quoted, quoted != bool(line.count('"') % 2)
        pieces = _SEPARATOR.split(line) if _SEPARATOR.search(line) else line.split()
        cells = tuple(filter(None, (piece.strip('" \n\ufeff') for piece in pieces)))
        if within_a_cell:
            continue
        if not cells:
            after_gap = after_numbers
        elif any(_NUMBER.match(cell) for cell in cells):
            after_numbers, after_gap = True, False
        elif not (quoted or cells in seen or MISSING.intersection(map(str.lower, cells))):
            seen.add(cells)  # files that are joined end to end repeat their header
            if after_gap:
                yield row
            after_numbers = after_gap = False
