"""The table of predictions."""

import csv
import json
import re
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from lightning_rvsml.core.errors import InputError

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]|[\t\r\n]")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def write_predictions(
    destination: str | Path | TextIO,
    *,
    ids: Iterable[Any],
    labels: Iterable[Any],
    distances: Iterable[Any],
    neighbor_ids: Iterable[Any] | None = None,
    neighbor_labels: Iterable[Any] | None = None,
    neighbor_distances: Iterable[Any] | None = None,
) -> None:
    """Write one row per sequence to a .csv or .tsv file, or as CSV to an open text stream.

    Each neighbour argument holds one list per sequence, nearest first, and is written as JSON;
    None leaves its column out. Text that a spreadsheet would run gets an apostrophe in front.
    """
    columns = {
        "id": [_cell(value) for value in _plain(ids)],
        "label": [_cell(value) for value in _plain(labels)],
        "distance": [_rounded(value) for value in _plain(distances)],
    }
    if neighbor_ids is not None:
        columns["neighbors"] = [_json(row) for row in _plain(neighbor_ids)]
    if neighbor_labels is not None:
        columns["neighbor_labels"] = [_json(row) for row in _plain(neighbor_labels)]
    if neighbor_distances is not None:
        rows = _plain(neighbor_distances)
        columns["neighbor_distances"] = [_json([_rounded(d) for d in row]) for row in rows]
    for name, column in columns.items():
        if len(column) != len(columns["id"]):
            raise InputError(f"There are {len(columns['id'])} ids but {len(column)} of {name}.")

    if not isinstance(destination, str | Path):
        _write(destination, columns, ",")
        return
    path = check_destination(destination)
    unfinished = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = unfinished.open("x", encoding="utf-8", errors="backslashreplace", newline="")
        try:
            with file:
                _write(file, columns, _SEPARATORS[Path(destination).suffix.lower()])
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"{destination} cannot be written ({error.strerror}). Choose another place."
        ) from None


def check_destination(destination: str | Path) -> Path:
    """The file to write, so that a bad name can be refused before any predicting is done."""
    path = Path(destination).expanduser()
    if path.suffix.lower() not in _SEPARATORS or path.is_dir():
        raise InputError(f"Predictions go to a .csv or .tsv file, not to {destination}.")
    return path.resolve()


def _write(file: TextIO, columns: dict[str, list[Any]], separator: str) -> None:
    # Before Python 3.13, a lone carriage return is quoted only if rows end with one.
    returns = any("\r" in str(cell) for name in ("id", "label") for cell in columns[name])
    quoting: Any = csv.QUOTE_NONNUMERIC if returns else csv.QUOTE_MINIMAL
    writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=quoting)
    writer.writerow(columns)
    writer.writerows(zip(*columns.values(), strict=True))


def _plain(values: Any) -> Any:
    """Arrays, tensors and their scalars as Python values."""
    if hasattr(values, "tolist"):
        return values.tolist()
    if isinstance(values, Iterable) and not isinstance(values, str):
        return [_plain(value) for value in values]
    return values


def _cell(value: Any) -> Any:
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value


def _rounded(distance: float) -> float:
    return float(f"{distance:.7g}")


def _json(values: list[Any]) -> str:
    return json.dumps(values, ensure_ascii=False)
