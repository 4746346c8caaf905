"""The table of predictions."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.writing import check_table, rounded, write_table

_HEADER = r"id,label,distance(,neighbor\w+|,confidence|,novelty)*"


def write_predictions(
    destination: str | Path | TextIO,
    *,
    ids: Iterable[Any],
    labels: Iterable[Any],
    distances: Iterable[Any],
    neighbor_ids: Iterable[Any] | None = None,
    neighbor_labels: Iterable[Any] | None = None,
    neighbor_distances: Iterable[Any] | None = None,
    confidence: Iterable[Any] | None = None,
    novelty: Iterable[Any] | None = None,
) -> None:
    """Write one row per sequence to a .csv or .tsv file, or as CSV to an open text stream.

    Each neighbour argument holds one list per sequence, nearest first, and is written as JSON.
    None leaves a column out. Text that a spreadsheet would run gets an apostrophe in front.
    """
    columns = {
        "id": _plain(ids),
        "label": _plain(labels),
        "distance": [rounded(value) for value in _plain(distances)],
    }
    if neighbor_ids is not None:
        columns["neighbors"] = [_json(row) for row in _plain(neighbor_ids)]
    if neighbor_labels is not None:
        columns["neighbor_labels"] = [_json(row) for row in _plain(neighbor_labels)]
    if neighbor_distances is not None:
        rows = _plain(neighbor_distances)
        columns["neighbor_distances"] = [_json([rounded(d) for d in row]) for row in rows]
    for name, values in (("confidence", confidence), ("novelty", novelty)):
        if values is not None:
            columns[name] = [rounded(value) for value in _plain(values)]
    for name, column in columns.items():
        if len(column) != len(columns["id"]):
            raise InputError(f"There are {len(columns['id'])} ids but {len(column)} of {name}.")
    if isinstance(destination, str | Path):
        check_destination(destination)
    write_table(destination, columns, _HEADER)


def check_destination(destination: str | Path) -> None:
    """Refuse a place where predictions cannot go, before any predicting is done."""
    check_table(destination, _HEADER)


def _plain(values: Any) -> Any:
    """Convert arrays, tensors and their scalars to Python values."""
    if hasattr(values, "tolist"):
        return values.tolist()
    if isinstance(values, Iterable) and not isinstance(values, str):
        return [_plain(value) for value in values]
    return values


def _json(values: list[Any]) -> str:
    return json.dumps(values, ensure_ascii=False)
