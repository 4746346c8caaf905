"""Delimited text: finding the separator and the header, and cutting rows into cells."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.io.cells import MISSING
from lightning_rvsml.io.recordings import ROLES, Options, clean, listed, name_key

_SEARCHED_LINES = 100
_CELLS_PER_BLOCK = 20_000
_SEPARATORS = "\t;,| "
_NUMBER_OR_TIME = re.compile(r"[-+\u2212]?[.,]?\d[-+\d.,:/\seETZ]*|[-+]?inf")

Block = tuple[np.ndarray, list[Any]]


@dataclass(frozen=True)
class Table:
    """A table on its way in, a few rows at a time so that its text never fills the memory.

    Attributes:
        blocks: Pairs of row numbers and columns. A column is an array, or a sequence of texts.
        named: Whether the file has a header; without one, columns are called "1", "2" and so on.
    """

    path: Path
    names: list[str]
    blocks: Iterator[Block]
    named: bool = True
    separator: str | None = None


@contextmanager
def open_delimited(path: Path, options: Options) -> Iterator[Table]:
    with path.open(encoding="utf-8-sig") as file:
        top = list(islice(file, _SEARCHED_LINES))
        separator, rows, header = _layout(path, top, options)
        if header is None:
            first = next(number for number, row in rows.items() if _is_data(row))
            width = max(len(row) for number, row in rows.items() if number >= first)
            names = [str(position + 1) for position in range(width)]
        else:
            first, names = header + 1, rows[header]
        lines = chain(top[first - 1 :], file)
        reader = _reader(lines, separator, strict=True)
        blocks = _blocks(path, reader, first, names, named=header is not None)
        yield Table(path, names, blocks, header is not None, separator)


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Any:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _split(lines: dict[int, str], separator: str) -> dict[int, list[str]]:
    """The cells of each line that has any, without the empty ones at its end."""
    rows = {}
    for number, line in lines.items():
        try:
            cells: list[str] = next(_reader([line.removeprefix("#")], separator, strict=False), [])
        except csv.Error:  # An overlong cell: this is not the separator, or not a table.
            continue
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            rows[number] = [cell.strip() for cell in cells]
    return rows


def _layout(
    path: Path, top: list[str], options: Options
) -> tuple[str, dict[int, list[str]], int | None]:
    """The separator, the first rows by number, and the number of the header row."""
    lines = {number: line for number, line in enumerate(top, 1) if line.strip()}
    if not lines:
        raise InputError(f"{path} is empty, or starts with {_SEARCHED_LINES} empty rows.")
    if declared := re.fullmatch(r'"?sep=([^\w"])"?\W*', top[0], re.IGNORECASE):
        separator = declared[1]
        del lines[1]
    else:
        separator = _separator(lines, options)
    rows = _split(lines, separator)
    if options.header is not False and (header := _header_by_name(rows, options)):
        return separator, rows, header
    return separator, rows, _header_above_data(path, rows, separator, options)


def _separator(lines: dict[int, str], options: Options) -> str:
    keys = _expected_names(options)
    for separator in _SEPARATORS[:-1]:
        for line in lines.values():
            if len(keys.intersection(c.strip('" ') for c in name_key(line).split(separator))) > 1:
                return separator
    # Titles may hold anything, so the last lines decide.
    last = [re.sub('"[^"]*"', "_", line).strip(" \n") for line in [*lines.values()][-9:]]
    last = last[len(last) // 2 :]
    for separator in _SEPARATORS:
        # Commas among decimal commas separate only if the numbers are quoted.
        quoted = any('"' in line for line in lines.values())
        possible = separator != options.decimal or quoted
        if possible and 2 * sum(separator in line for line in last) > len(last):
            return separator
    return "\t"  # A single column.


def _expected_names(options: Options) -> set[str]:
    names = [options.column(role) or role for role in ROLES] + list(options.features or ())
    return {name_key(str(name)) for name in names if not str(name).isdigit()}


def _header_by_name(rows: dict[int, list[str]], options: Options) -> int | None:
    """The row with the most of the names that we expect."""
    keys = _expected_names(options)
    best, best_score = None, (0, 0)
    for number, row in rows.items():
        if _is_data(row) and (best or all(map(_NUMBER_OR_TIME.fullmatch, row))):
            break
        matches = len(keys.intersection(map(name_key, row)))
        # "Time, 12:30" above a table is a note about the export.
        is_note = len(row) == 2 and _has_number(row[1:])
        if matches and not is_note and (matches, len(row)) > best_score:
            best, best_score = number, (matches, len(row))
    # So is "Group, left hand", if a row below it has more cells and none of them is a number.
    for number, row in rows.items():
        if best is None or best_score[0] > 1 or _is_data(row):
            break
        if number > best and len(row) > best_score[1] and not _has_number(row):
            return None
    return best


def _header_above_data(
    path: Path, rows: dict[int, list[str]], separator: str, options: Options
) -> int | None:
    """The header of a table with no name that we expect, if it has one."""
    first = next((number for number, row in rows.items() if _is_data(row)), None)
    if first is None:
        if len(rows) > 1 and options.header is not False:
            return max(rows, key=lambda number: len(rows[number]))
        raise InputError(f"{path} has no rows of numbers. Check that the export is complete.")
    cells = rows[first]
    above = [number for number in rows if number < first]
    counting = [str(position) for position in range(len(cells))]
    if separator == "," and not options.decimal and _may_be_one_column(rows, first):
        raise InputError(
            f"{path}, row {first}: {','.join(cells)!r} may be two numbers, or one with a decimal "
            "comma. Set decimal='.' or ',' (--data.decimal)."
        )
    if options.header is False:
        if above and _has_number(rows[above[-1]]) and len(rows[above[-1]]) == len(cells):
            raise InputError(f"{path}, row {above[-1]} mixes text and numbers. Correct it.")
        return None
    if not above:
        if options.header or cells == ["", *counting[:-1]]:
            return first
        if len(cells) > 1 and cells == counting:
            raise InputError(
                f"{path}, row {first}: {listed(cells)} may be column names, as pandas writes them, "
                "or a frame. Set header=True or False (--data.header)."
            )
        return None
    header = above[-1]
    if len(rows[header]) == 1 and len(cells) > 1:
        return first if options.header else None
    if _has_number(rows[header]) and not options.header:
        raise InputError(
            f"{path}, row {header} mixes text and numbers ({listed(rows[header])}). If it is the "
            "header, set header=True (--data.header true); else correct or delete it."
        )
    higher = rows.get(header - 1, [])
    if len(higher) == len(rows[header]) > 1 and not _has_number(higher):
        raise InputError(
            f"{path}, rows {header - 1} and {header} both look like the header. Keep the one "
            "with the column names."
        )
    return header


def _may_be_one_column(rows: dict[int, list[str]], first: int) -> bool:
    """Whether pairs of integers have one name above them, or a spelling such as "1,05"."""
    pairs = [",".join(row) for number, row in rows.items() if number >= first]
    if not any("," in pair for pair in pairs):
        return False
    if not all(re.fullmatch(r"-?\d+(,\d+([eE][-+]?\d+)?)?", pair) for pair in pairs):
        return False
    above = [row for number, row in rows.items() if number < first]
    return len(above[-1]) == 1 if above else any(re.search(r"^-0,|,0\d", pair) for pair in pairs)


def _has_number(row: list[str]) -> bool:
    return any(map(_NUMBER_OR_TIME.fullmatch, row))


def _is_data(row: list[str]) -> bool:
    cells = [cell for cell in row if cell.lower() not in MISSING]
    return not cells or 2 * sum(bool(_NUMBER_OR_TIME.fullmatch(c)) for c in cells) > len(cells)


def _blocks(
    path: Path, reader: Any, first: int, names: list[str], *, named: bool
) -> Iterator[Block]:
    width, number = len(names), first
    block_size = max(_CELLS_PER_BLOCK, 16 * width)
    repeated_header = names if named else None  # Files joined end to end have these.
    numbers: list[int] = []
    cells: list[str] = []  # Flat, because a list per row keeps the garbage collector busy.
    try:
        for row in reader:
            if "".join(row).strip() and row != repeated_header:
                if len(row) != width:
                    if len(row) < width or clean("".join(row[width:])):
                        raise _ragged(path, number, len(row), width, named=named)
                    del row[width:]
                cells += row
                numbers.append(number)
                if len(cells) >= block_size:
                    yield np.array(numbers), [cells[i::width] for i in range(width)]
                    numbers, cells = [], []
            number = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number} cannot be cut into cells ({error}). Look for a stray quote."
        ) from None
    if cells:
        yield np.array(numbers), [cells[i::width] for i in range(width)]


def _ragged(path: Path, number: int, cells: int, width: int, *, named: bool) -> InputError:
    remedy = (
        "Complete or delete the row; if it is the last, the file may have been cut short."
        if cells < width
        else "Name every column, and quote cells that contain the separator."
    )
    reference = "the header has" if named else "other rows have"
    count = "1 cell" if cells == 1 else f"{cells} cells"
    return InputError(f"{path}, row {number} has {count}, but {reference} {width}. {remedy}")
