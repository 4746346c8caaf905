"""Writing files whole or not at all, and tables whose text stays text."""

import csv
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from lightning_rvsml.core.errors import InputError

SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


@contextmanager
def replacing(destination: str | Path) -> Iterator[Path]:
    """A path to write to, which then takes the place of the destination."""
    path = Path(destination).expanduser().resolve()
    unfinished = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished.touch(exist_ok=False)
        try:
            yield unfinished
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{destination} cannot be written ({error.strerror}). Choose another place."
        ) from None


def write_table(destination: str | Path | TextIO, columns: dict[str, list[Any]]) -> None:
    """To a .csv or .tsv file, or as CSV to an open text stream.

    Text that a spreadsheet would run gets an apostrophe in front.
    """
    if not isinstance(destination, str | Path):
        return _write(destination, columns, ",")
    with (
        replacing(destination) as path,
        path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        _write(file, columns, SEPARATORS[Path(destination).suffix.lower()])


def rounded(value: float) -> float:
    return float(f"{value:.7g}")


def _write(file: TextIO, columns: dict[str, list[Any]], separator: str) -> None:
    # Before Python 3.13, a lone carriage return is quoted only if rows end with one.
    returns = any("\r" in cell for one in columns.values() for cell in one if isinstance(cell, str))
    quoting: Any = csv.QUOTE_NONNUMERIC if returns else csv.QUOTE_MINIMAL
    writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=quoting)
    writer.writerow(columns)
    writer.writerows(zip(*(map(_cell, column) for column in columns.values()), strict=True))


def _cell(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value
