"""Writing tables whose text stays text."""

import csv
import re
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.outputs import check_output, replacing

SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def check_table(destination: str | Path, header: str) -> None:
    """Refuse a place that `write_table` would refuse, before the work is done."""
    if Path(destination).suffix.lower() not in SEPARATORS:
        raise InputError(f"The table goes to a .csv or .tsv file, not to {destination}.")
    check_output(destination, partial(_holds_no_data, header))


def write_table(
    destination: str | Path | TextIO, columns: dict[str, list[Any]], header: str | None = None
) -> None:
    """Write a table. Text that a spreadsheet would run gets an apostrophe in front.

    Args:
        destination: A .csv or .tsv file, or an open text stream for CSV.
        columns: The values of each column, by name.
        header: A regular expression for the names, joined by commas, of an earlier table that may
            be replaced. By default they must be those of `columns`.
    """
    if not isinstance(destination, str | Path):
        return _write(destination, columns, ",")
    with (
        replacing(destination, partial(_holds_no_data, header or ",".join(columns))) as path,
        path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        _write(file, columns, SEPARATORS[Path(destination).suffix.lower()])


def rounded(value: float) -> float:
    """Round to seven significant digits."""
    return float(f"{value:.7g}")


def _holds_no_data(header: str, path: Path) -> bool:
    """Tell whether a file is an earlier table with this header, or one line without a number."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first, _, rest = file.read(4096).strip().partition("\n")
    is_earlier = re.fullmatch(header, re.sub("[;\t]", ",", first.replace('"', "")))
    return bool(is_earlier) or not (rest or re.search(r"\d", first))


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
