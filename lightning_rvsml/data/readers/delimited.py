"""Delimited text, and spreadsheets, as tables."""

import csv
import io
import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain, islice
from operator import methodcaller
from pathlib import Path
from typing import IO, Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.headers import (
    Header,
    Rows,
    expected_names,
    find_header,
    first_frames,
)
from lightning_rvsml.data.readers.names import names_a_person, names_a_session
from lightning_rvsml.data.readers.opening import check_size, open_file, suffix_of
from lightning_rvsml.data.readers.options import Options, UnsuitedOption
from lightning_rvsml.data.readers.recordings import NUL, Table, clean, name_key
from lightning_rvsml.data.readers.sections import refuse_another_table, section
from lightning_rvsml.data.readers.sheets import open_sheet
from lightning_rvsml.data.readers.stated_clock import StatedClock

_SEARCHED_LINES = 100
_BLOCK = 1 << 22  # characters
_ONLY_NUMBERS = re.compile(r"[-\d.,;\s]*")
_CELL, _ROW = "\x1f", "\x1e"  # ASCII's own separators
# As in WISDM: cells between commas, and a semicolon after each row.
_CLOSED_ROW = re.compile(r"[^;]*(,[^;]*,|\.[^;]*,|,[^;]*\.)[^;]*;\s*")


HeaderFinder = Callable[[Path, Rows, str, Options], Header]


class _Ragged(InputError):
    """A row has another number of cells than the table."""


@dataclass(frozen=True)
class Text:
    """A file's rows, checked and evenly separated, so that pandas can take many files at once."""

    name: str
    names: tuple[str, ...]
    named: bool
    separator: str
    row_numbers: np.ndarray  # as an editor counts
    body: bytes
    clock: StatedClock | None

    def kind(self) -> tuple[Any, ...]:
        # A stated clock belongs to one file.
        return self.names, self.named, self.separator, b"," in self.body, self.clock and self.name


def scan(path: Path, options: Options, header_of: HeaderFinder = find_header) -> Text:
    """Find the separator and the header of a file's table, and check its rows."""
    with _open(path, options) as file:
        if options.table is None:
            return _scan(path, file, 1, options, header_of)
        start, lines = section(path, list(file), options.table)
    return _scan(path, io.StringIO("".join(lines)), start, options, header_of)


def _open(path: Path, options: Options) -> AbstractContextManager[IO[str]]:
    is_sheet = suffix_of(path) == ".xlsx"
    return open_sheet(path, options) if is_sheet else open_file(path, "rt", options)


def _scan(path: Path, file: IO[str], start: int, options: Options, header_of: HeaderFinder) -> Text:
    """Scan the lines of `file`, of which the first is the row `start`."""
    blocks = _blocks(path, file)
    top = (block := next(blocks, []))[:_SEARCHED_LINES]
    if not any(map(str.strip, top)):
        raise InputError(f"{path} is empty, or starts with {_SEARCHED_LINES} empty rows.")
    blocks, last = chain([block], blocks), [line[-500:] for line in top[1:][-5:] if line]
    if last and all(";" in line and _CLOSED_ROW.fullmatch(line) for line in last):
        blocks = ([line.rstrip().removesuffix(";") for line in lines] for lines in blocks)
        top = [line.rstrip().removesuffix(";") for line in top]
    separator = _separator(path, top, options)
    rows = _split_lines(top, separator, start)
    names, first, headers = header_of(path, rows, separator, options)
    if earlier := first_frames({n: row for n, row in rows.items() if n < first}):
        _check_one_table(path, earlier, options)
    leading = [number for number in rows if number >= first][:3]
    if clock := StatedClock.above([rows[number] for number in leading]):
        first = leading[2]
    width = len(names) or max(len(row) for number, row in rows.items() if number >= first)
    wide = options.layout == "wide" or options.features_per_frame
    required = 0 if wide and not names else width
    numbers, body, number = [np.empty(0, int)], io.BytesIO(), start
    try:
        for lines in blocks:
            skipped = max(first - number, 0)
            kept, text = _checked_rows(
                path, lines[skipped:], number + skipped, separator, required, headers
            )
            width = required or max(width, *(row.count(_CELL) + 1 for row in text.split(_ROW)))
            numbers.append(np.array(kept, int))
            body.write((text.replace("\0", NUL) + _ROW * bool(kept)).encode())
            number += len(lines)
            check_size(path, 8 * width * sum(map(len, numbers)))
    except _Ragged:
        _check_one_table(path, first, options)
        raise
    row_numbers = np.concatenate(numbers)
    if (np.diff(row_numbers) > 1).any():  # only an empty row parts two tables
        _check_one_table(path, first, options)
    columns = tuple(names or map(str, range(1, width + 1)))
    return Text(str(path), columns, bool(names), separator, row_numbers, body.getvalue(), clock)


def _separator(path: Path, top: list[str], options: Options) -> str:
    # Commas among decimal commas separate only if the numbers are quoted.
    decimal = None if any('"' in line for line in top) else options.decimal
    separator = find_separator(top, expected_names(options), "\t;,| ", 2, decimal) or "\t"
    if separator == decimal == "," and any(re.search(r"\d\.\d", line) for line in top[-5:]):
        raise UnsuitedOption(
            f"{path} has decimal points between commas. Set decimal='.'.", "decimal"
        )
    return separator


def _check_one_table(path: Path, first_frame: int, options: Options) -> None:
    if options.table is None:
        with _open(path, options) as file:
            refuse_another_table(path, file, first_frame)


def parse(texts: Sequence[Text], options: Options) -> Table:
    """Parse files of one kind as one table. Columns that are not plain numbers stay text."""
    import pandas as pd

    first, body = texts[0], b"".join(text.body for text in texts)
    if not all(text.body for text in texts):
        raise InputError(f"{first.name} has a header but no rows. Check that it is complete.")
    roles = ["id", "label", "group", *["time"] * bool(options.time_format)]
    verbatim = {name_key(name) for role in roles for name in options.columns(role)}
    verbatim |= {name_key(n) for n in first.names if names_a_person(n) or names_a_session(n)}
    decimal = options.decimal or ("," if first.separator == ";" and b"," in body else ".")
    # From 3.1 on, pandas reads every number exactly and warns of this option.
    release = tuple(map(int, pd.__version__.split(".")[:2]))
    exact: dict[str, Any] = {"float_precision": "round_trip"} if release < (3, 1) else {}
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = pd.read_csv(
            io.BytesIO(body),
            sep=_CELL,
            lineterminator=_ROW,
            quoting=csv.QUOTE_NONE,
            names=range(len(first.names)),
            dtype={i: object for i, name in enumerate(first.names) if name_key(name) in verbatim},
            decimal=decimal,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            **exact,
        )
    cells.columns, cells.index = first.names, np.concatenate([t.row_numbers for t in texts])
    times = first.clock.times(len(cells)) if first.clock else None
    return Table(first.name, cells, first.named, first.separator, decimal, times=times)


def find_separator(
    lines: Sequence[str],
    names: Collection[str],
    separators: str,
    least: int = 1,
    decimal: str | None = None,
) -> str | None:
    """Choose the separator that most often parts `least` known `names`, else the usual one."""
    if declared := re.fullmatch(r'"?sep=([^\w"])"?\W*', "".join(lines[:1]), re.IGNORECASE):
        return declared[1]
    keys = name_key("\n".join(line[:10_000] for line in lines)).split("\n")
    keys = [key for key in keys if not _ONLY_NUMBERS.fullmatch(key) or least == 1]

    def naming(separator: str) -> int:
        rows = ([cell.strip('" ') for cell in key.split(separator)] for key in keys)
        return sum(len(row) > 1 and len({*row}.intersection(names)) >= least for row in rows)

    best = max(separators.strip(" "), key=naming)
    if naming(best):
        return best
    if not (text := "\n".join(lines)).count('"') % 2:  # a quoted cell may span lines
        lines = re.sub('"[^"]*"', "_", text).split("\n")
    # Titles may hold anything, so the last lines decide.
    last = [re.sub('"[^"]*"', "_", line).strip(" \n") for line in [*filter(str.strip, lines)][-9:]]
    last = last[len(last) // 2 :]
    possible = (s for s in separators if s != decimal)
    return next((s for s in possible if 2 * sum(s in line for line in last) > len(last)), None)


def _split_lines(lines: Iterable[str], separator: str, start: int) -> Rows:
    """Split the lines that have cells, by line number, and drop trailing empty cells."""
    rows = {}
    for number, line in enumerate(lines, start):
        try:
            cells = line.removeprefix("#").split(separator)
            if separator == " " or '"' in line:
                cells = next(_reader([line.removeprefix("#")], separator, strict=False), [])
        except csv.Error:  # An overlong cell: this is not the separator, or not a table.
            continue
        while cells and not cells[-1].strip():
            cells.pop()
        if cells and (number > 1 or not cells[0].lower().startswith("sep=")):
            rows[number] = list(map(str.strip, cells))
    return rows


def _blocks(path: Path, file: IO[str]) -> Iterator[list[str]]:
    """Yield lines without their ends, in blocks, so that a large file never fills the memory."""
    lines = list(islice(file, _SEARCHED_LINES))
    lines[:1] = [line.removeprefix("\ufeff") for line in lines[:1]]  # some encodings keep the mark
    while lines := lines + file.readlines(_BLOCK):
        text, lines = "".join(lines), []
        if text.count('"') % 2:  # a quoted cell goes on
            text += "".join(_until_a_quote(file))
        if _CELL in text or _ROW in text:
            raise InputError(f"{path} holds control characters. Check that it is a table of text.")
        yield text.removesuffix("\n").split("\n")


def _until_a_quote(file: IO[str]) -> Iterator[str]:
    for line in file:
        yield line
        if line.count('"') % 2:
            return


def _reader(lines: Iterable[str], separator: str, *, strict: bool) -> Any:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _checked_rows(
    path: Path, lines: list[str], first: int, separator: str, width: int, headers: list[list[str]]
) -> tuple[Sequence[int], str]:
    """Check the rows' widths and keep their numbers. pandas would silently fill a short row.

    Empty rows go, and so do headers, as in files joined end to end. A `width` of 0 allows any.
    """
    text, header = _ROW.join(lines), [max(row, key=len) for row in headers]
    if '"' in text and separator != " ":
        text = _unquoted(text, separator)
    if separator != " " and '"' not in text and not any(cell in text for cell in header):
        even = {line.count(separator) for line in lines} == {width - 1}
        if even and all(map(methodcaller("strip", f'{separator} \t"'), lines)):
            return range(first, first + len(lines)), text.replace(separator, _CELL)
    numbers, body, number = [], [], first
    skipped = {_CELL.join(row) for row in headers} | {""}
    reader = _reader((line + "\n" for line in lines), separator, strict=True)
    try:
        for row in reader:
            line = _CELL.join(row)
            if line.rstrip() not in skipped:  # Python counts the separator as white space
                if width and len(row) != width:
                    if len(row) < width or clean("".join(row[width:])):
                        raise _ragged(path, number, len(row), width, named=bool(headers))
                    line = _CELL.join(row[:width])
                body.append(line)
                numbers.append(number)
            number = first + reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number} cannot be cut into cells ({error}). Look for a stray quote."
        ) from None
    return numbers, _ROW.join(body)


def _unquoted(text: str, separator: str) -> str:
    """Remove quotes, if they only enclose whole cells that need none."""
    pieces, cells = text.split('"'), text.replace(_ROW, separator).join([separator] * 2)
    inside, pairs = "".join(pieces[1::2]), len(pieces) / 2 - 0.5
    whole = cells.count(f'{separator}"') == pairs == cells.count(f'"{separator}')
    return "".join(pieces) if whole and separator not in inside and _ROW not in inside else text


def _ragged(path: Path, number: int, cells: int, width: int, *, named: bool) -> InputError:
    remedy = (
        "Complete or delete the row; if it is the last, the file may have been cut short."
        if cells < width
        else "Name every column, and quote cells that contain the separator."
    )
    remedy += "" if named else " If each row is a sequence, set layout='wide' (--data.layout)."
    reference = "the header has" if named else "other rows have"
    count = "1 cell" if cells == 1 else f"{cells} cells"
    return _Ragged(f"{path}, row {number} has {count}, but {reference} {width}. {remedy}")
