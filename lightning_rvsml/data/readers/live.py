"""Rows and sound that arrive through a pipe, and are handed on without waiting for more."""

import codecs
import csv
import wave
from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BufferedReader
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.core.events import Times
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.data.readers.cells import NumberParser
from lightning_rvsml.data.readers.delimited import find_separator
from lightning_rvsml.data.readers.headers import expected_names
from lightning_rvsml.data.readers.options import Options, as_remembered
from lightning_rvsml.data.readers.recordings import Recordings, Table, find_features
from lightning_rvsml.data.readers.table import cut

NAME = "standard input"

Chunk = tuple[Any, np.ndarray, Times | None]  # the id if there is one, the frames, their times

_BYTES = 2**16  # at a time
_LONGEST_LINE = 2**20  # characters
_SEARCHED_LINES = 100  # for the first frame


def sound_chunks(source: BufferedReader, rate: int | None) -> Iterator[Chunk]:
    """Yield (samples, 1) at 16 kHz, from 16-bit samples at `rate` or with a WAV header."""
    channels = 1
    if source.peek(4).startswith(b"RIFF"):
        try:
            header = wave.open(source)  # noqa: SIM115 (the source goes on after its header)
        except (wave.Error, EOFError) as error:
            raise InputError(f"The WAV header of {NAME} cannot be read: {error}.") from None
        if header.getsampwidth() != 2:
            raise InputError(f"{NAME} has {8 * header.getsampwidth()} bits a sample. Send 16.")
        rate, channels = header.getframerate(), header.getnchannels()
    resampler, rest = None, b""
    if rate not in (None, SAMPLE_RATE):
        resampler = require("soxr", extra="audio").ResampleStream(rate, SAMPLE_RATE, 1)
    while new := source.read1(_BYTES):
        data = rest + new
        whole = len(data) - len(data) % (2 * channels)
        samples = np.frombuffer(data[:whole], "<i2").reshape(-1, channels)
        mono, rest = samples.mean(1, dtype=np.float32) / 2**15, data[whole:]
        yield None, (resampler.resample_chunk(mono) if resampler else mono)[:, None], None
    if resampler:
        yield None, resampler.resample_chunk(np.zeros(0, np.float32), last=True)[:, None], None


class Rows:
    """Reads a table with a frame in each row. A row that cannot be read is reported and skipped.

    Args:
        options: How to read it, with the model's `features` if it knows their names.
        remembered: The model's reading options.
        features: How many the model takes.
        report: Gets the message about each skipped row.
    """

    def __init__(
        self,
        options: Options,
        remembered: dict[str, Any],
        features: int,
        report: Callable[[str], None],
    ) -> None:
        self._options = replace(options, wants_labels=False, wants_groups=False, wants_stream=True)
        self._remembered, self._features, self._report = remembered, features, report
        self._above: dict[int, str] = {}  # the lines before the first frame, by number
        self._names: list[str] = []
        self._separator, self._named, self._count = ",", False, 0

    def chunks(self, source: BufferedReader) -> Iterator[Chunk]:
        """Yield all the rows that have arrived, each time that any have."""
        encoding = self._options.encoding or self._remembered.get("encoding") or "utf-8-sig"
        decoder, rest, number = codecs.getincrementaldecoder(encoding)("replace"), "", 0
        for data in _until_the_end(source):
            *lines, rest = (rest + decoder.decode(data) + "\n" * (not data)).split("\n")
            if len(rest) > _LONGEST_LINE:
                raise InputError(f"{NAME} has a line of over {_LONGEST_LINE:,} characters.")
            rows = {n: self._cells(n, line.strip("\r")) for n, line in enumerate(lines, number + 1)}
            number += len(lines)
            yield from self._read({n: cells for n, cells in rows.items() if cells})
        if not self._count:
            raise InputError(f"{NAME} has no row with the model's {self._features} features.")

    def _cells(self, number: int, line: str) -> list[str] | None:
        """Split a line that holds a frame, and give None for any other."""
        if not line.strip(" \t,;") or (not self._names and not self._starts_with(number, line)):
            return None
        cells = _split(line, self._separator)
        if len(cells) != len(self._names):
            count = f"{len(cells)} cell{'s' * (len(cells) != 1)}"
            self._report(f"{NAME}, row {number} has {count} instead of {len(self._names)}.")
            return None
        return None if self._named and cells == self._names else cells

    def _starts_with(self, number: int, line: str) -> bool:
        """Tell whether a line is the first frame. If so, find the header above it."""
        lines, names = [*self._above.values(), line], expected_names(self._options)
        decimal = self._options.decimal or self._remembered.get("decimal")
        separator = find_separator(lines if names else [line], names, "\t;,| ", 2, decimal) or "\t"
        cells = _split(line, separator)
        rows = {n: _split(text, separator) for n, text in self._above.items()}
        headers = {n: row for n, row in rows.items() if len(row) >= self._features > _numbers(row)}
        fitting = [n for n, row in headers.items() if len(row) == len(cells)]
        if _numbers(cells) < self._features or not (fitting or len(cells) == self._features):
            self._above[number] = line
            if len(self._above) > _SEARCHED_LINES:
                raise InputError(
                    f"{NAME} has no frame in its first {_SEARCHED_LINES} rows. Send a header, or "
                    f"rows of exactly the model's {self._features} features."
                )
            return False
        # A row of units, or a broken first frame, may lie below the names.
        first = max(fitting, key=lambda n: len(names & {c.casefold() for c in rows[n]}), default=0)
        self._separator, self._named = separator, bool(fitting)
        self._names = headers[first] if fitting else [str(i + 1) for i in range(len(cells))]
        if self._named and self._options.features:
            find_features(NAME, self._names, self._options.features)
        for skipped in self._above.keys() - {first}:
            self._report(f"{NAME}, row {skipped} is neither the header nor a frame.")
        return True

    def _read(self, rows: dict[int, list[str]]) -> Iterator[Chunk]:
        """Read many rows at once, which is far faster. On a mistake, read them in halves."""
        if not rows:
            return
        try:
            found = as_remembered(
                lambda options: self._cut(rows, options), self._options, self._remembered
            )
        except InputError as error:
            items, half = list(rows.items()), len(rows) // 2
            if half:
                yield from self._read(dict(items[:half]))
                yield from self._read(dict(items[half:]))
            else:
                self._report(str(error).partition(". ")[0].rstrip(".") + ".")
            return
        self._count += len(rows)
        ids = found.ids if "id" in found.columns.values() else [None]
        yield from zip(ids, found.sequences, found.times or [None] * len(ids), strict=True)

    def _cut(self, rows: dict[int, list[str]], options: Options) -> Recordings:
        import pandas as pd

        cells = pd.DataFrame(list(rows.values()), list(rows), self._names, dtype=object)
        return cut(
            Table(NAME, cells, self._named, self._separator), replace(options, layout="long")
        )


def _until_the_end(source: BufferedReader) -> Iterator[bytes]:
    yield from iter(lambda: source.read1(_BYTES), b"")
    yield b""


def _split(line: str, separator: str) -> list[str]:
    line = line.removeprefix("#").rstrip(f"{separator}; \t")
    try:
        cells = line.split() if separator == " " else next(csv.reader([line], delimiter=separator))
    except csv.Error:  # an overlong cell
        return [line]
    return [cell.strip() for cell in cells]


def _numbers(cells: list[str]) -> int:
    """Count the cells that are numbers."""
    count = 0
    for cell in cells:
        try:
            count += int(np.isfinite(NumberParser(None, ";").parse([cell], str, ""))[0])
        except InputError:
            continue
    return count
