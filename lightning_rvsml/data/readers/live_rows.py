"""Rows that arrive through a pipe. What is read does not depend on how many come at once."""

import codecs
import csv
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from io import BufferedReader, IncrementalNewlineDecoder
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import Times
from lightning_rvsml.data.readers.cells import NumberParser
from lightning_rvsml.data.readers.delimited import find_separator
from lightning_rvsml.data.readers.headers import expected_names
from lightning_rvsml.data.readers.options import Options, as_remembered
from lightning_rvsml.data.readers.recordings import Table, clean, name_key, shown
from lightning_rvsml.data.readers.roles import long_roles, named_roles
from lightning_rvsml.data.readers.times import column_times, typed

NAME = "standard input"

Chunk = tuple[str | None, np.ndarray, Times | None]  # any id, the frames, and their times
Report = Callable[[str], None]

_BYTES = 2**16  # at a time
_LONGEST_LINE = 2**20  # characters
_PATIENCE = 100  # rows without a frame at the start, or in a row without a time
_JUMP = 10  # times the last step; a stamp further on waits for the next to confirm it


class _Row(NamedTuple):
    number: int
    id: str | None
    frame: list[float]
    time: Any  # its cell, until it is parsed


@dataclass(frozen=True)
class _Layout:
    """Where a row has what."""

    options: Options
    separator: str
    names: list[str]
    features: list[int]
    ids: list[int]
    time: int | None


def pieces_of(source: BufferedReader) -> Iterator[bytes]:
    """Yield what has arrived, as soon as anything has, and b"" at the end."""
    yield from iter(partial(source.read1, _BYTES), b"")
    yield b""


class Rows:
    """Reads a table with a frame in each row. A row that cannot be read is reported and skipped.

    Args:
        options: How to read it, with the model's `features` if it knows their names.
        remembered: The model's reading options.
        features: How many the model takes.
        report: Gets the message about each skipped row.
    """

    def __init__(
        self, options: Options, remembered: dict[str, Any], features: int, report: Report
    ) -> None:
        self._options = replace(options, wants_labels=False, wants_groups=False, wants_stream=True)
        self._remembered, self._features, self._report = remembered, features, report
        self._above: dict[int, str] = {}  # the lines before the first frame, by number
        self._layout: _Layout | None = None
        self._clock = _Clock(report)

    def chunks(self, source: BufferedReader) -> Iterator[Chunk]:
        """Yield all the rows that have arrived, each time that any have. A chunk's times rise."""
        encoding = self._options.encoding or self._remembered.get("encoding") or "utf-8-sig"
        text = codecs.getincrementaldecoder(encoding)("replace")
        decoder, rest, number = IncrementalNewlineDecoder(text, translate=True), "", 0
        for data in pieces_of(source):
            *lines, rest = (rest + decoder.decode(data, not data) + "\n" * (not data)).split("\n")
            if len(rest) > _LONGEST_LINE:
                raise InputError(f"{NAME} has a line of over {_LONGEST_LINE:,} characters.")
            rows = [row for n, line in enumerate(lines, number + 1) if (row := self._row(n, line))]
            number += len(lines)
            if self._layout is not None:
                yield from self._clock.chunks(rows, self._layout, last=not data)
        if self._layout is None:
            raise InputError(f"{NAME} has no row with the model's {self._features} features.")

    def _row(self, number: int, line: str) -> _Row | None:
        if not line.strip(" \t,;"):
            return None
        layout = self._layout = self._layout or self._layout_from(number, line)
        if layout is None:
            return None
        cells, width = _split(line, layout.separator), len(layout.names)
        if cells[:width] == layout.names and not _frame_like(cells):  # the header again
            return None
        if len(cells) < width or any(cells[width:]):
            count = f"{len(cells)} cell{'s' * (len(cells) != 1)}"
            self._report(f"{NAME}, row {number} has {count} instead of {width}.")
            return None
        frame = [_number(cells[i]) for i in layout.features]
        if bad := [i for i, value in zip(layout.features, frame, strict=True) if math.isnan(value)]:
            column, cell = shown(layout.names[bad[0]]), shown(cells[bad[0]])
            self._report(f"{NAME}, row {number}, column {column}: {cell} is not a number.")
            return None
        name = "/".join(cells[i] for i in layout.ids) if layout.ids else None
        return _Row(number, name, frame, None if layout.time is None else cells[layout.time])

    def _layout_from(self, number: int, line: str) -> _Layout | None:
        """Find the layout if this line is the first frame. If not, keep it as a possible header."""
        wanted = expected_names(self._options)
        decimal = self._options.decimal or self._remembered.get("decimal")
        # A header with known names decides, and else the last lines do: here the frame alone.
        lines = [*self._above.values(), *[line] * _PATIENCE]
        separator = find_separator(lines, wanted, "\t;,| ", 2, decimal) or "\t"
        cells = _split(line, separator)
        rows = {n: _trimmed(_split(text, separator)) for n, text in self._above.items()}
        headers = [
            n
            for n, row in rows.items()
            if len(_trimmed(cells)) <= len(row) <= len(cells) and not _frame_like(row)
        ]
        numbers = sum(not math.isnan(_number(cell)) for cell in cells)
        if numbers < self._features or not (headers or len(_trimmed(cells)) == self._features):
            self._above[number] = line
            if len(self._above) > _PATIENCE:
                raise InputError(
                    f"{NAME} has no frame in its first {_PATIENCE} rows. Send a header, or rows of "
                    f"exactly the model's {self._features} features."
                )
            return None
        # A row of units may lie below the names.
        header = max(headers, key=lambda n: len(wanted & {*map(name_key, rows[n])}), default=None)
        for skipped in sorted(self._above.keys() - {header}):
            self._report(f"{NAME}, row {skipped} is neither the header nor a frame.")
        names = None if header is None else rows[header]
        found = partial(_layout_of, names, cells, separator)
        return as_remembered(found, self._options, self._remembered)


def _layout_of(
    names: list[str] | None, cells: list[str], separator: str, options: Options
) -> _Layout:
    """Give the columns the roles that they have in a file."""
    import pandas as pd

    columns = names or [str(i + 1) for i in range(len(_trimmed(cells)))]
    first = pd.DataFrame([cells[: len(columns)]], columns=columns, dtype=object)
    table = Table(NAME, first, names is not None, separator)
    roles = long_roles(table, named_roles(table, options), options)
    clocks = roles.used.get("time") or (roles.clocks if options.time_column else ())
    ids = roles.used.get("id", [])
    return _Layout(options, separator, columns, roles.others, ids, clocks[0] if clocks else None)


class _Clock:
    """Reads the rows' times. A stamp that the next does not bear out makes its row a bad one."""

    def __init__(self, report: Report) -> None:
        self._report, self._failures = report, 0
        self._kind: bool | str | None = None  # True for numbers, else the dtype
        self._id: str | None = None
        self._time: Any = None  # of the last row that was given
        self._step: Any = None  # up to it
        self._doubtful: _Row | None = None

    def chunks(self, rows: list[_Row], layout: _Layout, *, last: bool) -> Iterator[Chunk]:
        """Group rows into chunks of one id, which end where the clock starts again."""
        import pandas as pd

        if layout.time is not None:
            rows = [one for row in self._parsed(rows, layout) for one in self._confirmed(row)]
            rows += [self._doubtful] if last and self._doubtful else []
            if last and self._kind is None and self._failures:
                raise self._problem
        for name, run in groupby(rows, lambda row: row.id):
            own = list(run)
            frames = np.array([row.frame for row in own])
            if layout.time is None:
                yield name, frames, None
                continue
            times = pd.Index([row.time for row in own], name=clean(layout.names[layout.time]))
            restarts = (np.flatnonzero(times[1:] < times[:-1]) + 1).tolist()
            for start, stop in zip([0, *restarts], [*restarts, len(own)], strict=True):
                yield name, frames[start:stop], times[start:stop]

    def _parsed(self, rows: list[_Row], layout: _Layout) -> list[_Row]:
        """Parse many times at once, which is far faster. On a mistake, parse them in halves."""
        try:
            times = self._times(rows, layout) if rows else []
        except InputError as error:
            if half := len(rows) // 2:
                return self._parsed(rows[:half], layout) + self._parsed(rows[half:], layout)
            self._problem, self._failures = error, self._failures + 1
            if self._failures > _PATIENCE:
                raise
            self._report(str(error))
            return []
        self._failures *= not rows
        return [row._replace(time=time) for row, time in zip(rows, times, strict=True)]

    def _times(self, rows: list[_Row], layout: _Layout) -> Times:
        import pandas as pd

        assert layout.time is not None
        numbers, name = [row.number for row in rows], layout.names[layout.time]
        cells = pd.DataFrame({name: [row.time for row in rows]}, numbers, dtype=object)
        table, parser = Table(NAME, cells), NumberParser(None, ";")
        values = column_times(table, 0, np.arange(len(rows)), parser, layout.options)
        times = typed(values, table.column(0), layout.options)
        kind = times.dtype.kind in "iuf" or str(times.dtype)
        if self._kind not in (None, kind):
            raise InputError(f"{table.place(0, 0)}: this time is unlike the earlier ones.")
        self._kind = kind
        return times

    def _confirmed(self, row: _Row) -> list[_Row]:
        """Give the rows that are sure once this one has come."""
        found, doubtful, self._doubtful = [], self._doubtful, None
        if doubtful is not None:
            goes_on = row.id == doubtful.id and row.time >= self._time
            if goes_on and not self._time <= doubtful.time <= row.time:
                self._report(f"{NAME}, row {doubtful.number}: its time is out of order.")
            else:
                found, self._time = [doubtful], doubtful.time
        if row.id != self._id:
            self._id, self._time, self._step = row.id, None, None
        if self._time is not None and row.time != self._time:
            step = row.time - self._time
            if row.time < self._time or (self._step is not None and step > _JUMP * self._step):
                self._doubtful = row
                return found
            self._step = step
        self._time = row.time
        return [*found, row]


def _split(line: str, separator: str) -> list[str]:
    line = line.removeprefix("#").rstrip(" " if separator == ";" else "; ")
    try:
        cells = line.split() if separator == " " else next(csv.reader([line], delimiter=separator))
    except (csv.Error, StopIteration):  # an overlong cell, or none
        return [line]
    return [cell.strip() for cell in cells]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((i + 1 for i, cell in enumerate(cells) if cell), default=0)]


def _frame_like(cells: list[str]) -> bool:
    """Tell whether cells are those of a frame, perhaps a broken one, rather than names."""
    return any(not math.isnan(_number(cell)) or cell.lower() == "nan" for cell in cells)


def _number(cell: str) -> float:
    """Parse a finite number, or give NaN. A comma in it is a decimal mark."""
    try:
        value = float(cell.replace(",", ".").replace("\u2212", "-").replace("_", "?"))
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan
