"""Tables with a row for each class: its name, then its description or its sentence vector."""

import csv
import io
import json
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.delimited import find_separator
from lightning_rvsml.data.readers.opening import open_file, unpacked_size
from lightning_rvsml.data.readers.recordings import clean, name_key, shown

MAX_BYTES = 50_000_000
_SEPARATORS = "\t;|,:="
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_PHRASE_COLUMNS = {"description", "descriptions", "phrase", "phrases", "text", "sentence"}
_NAME_COLUMNS = {"class", "label", "name"}


def class_key(name: object) -> str:
    """Return what the names of one class share, whatever their letter case and spacing."""
    return " ".join(name_key(str(name)).split())


def read_descriptions(path: Path, classes: Collection[object] = ()) -> list[tuple[str, str]]:
    """Read (name, phrase) pairs. A list of phrases alone gives pairs with an empty name.

    `classes`, if they are known, tell the rows from a title and a header above them.
    """
    text = _text(path)
    if path.suffix.lower() in (".json", ".yaml", ".yml"):
        return _structured(path, text)
    keys = set(map(class_key, classes))
    known = keys | _PHRASE_COLUMNS
    separator = find_separator(text.splitlines()[:1000], known, _SEPARATORS)
    if separator is None:
        phrases = [" ".join(row) for row in _rows(path, text, "\t")]
        return [("", phrase) for phrase in phrases if class_key(phrase) not in _PHRASE_COLUMNS]
    rows = _rows(path, text, separator)
    if text.count('"') % 2 and any("\n" in cell for row in rows for cell in row):
        raise InputError(f"{path} has a quote that is never closed. Close or delete it.")
    header = next((row for row in rows if _columns(row)), None)
    if header is None:
        first = next((i for i, row in enumerate(rows) if row[1:] or class_key(row[0]) in keys), 0)
        return [(row[0], f"{separator} ".join(row[1:])) for row in rows[first:]]
    name, phrase = _columns(header) or (0, 1)
    stop = None if phrase == len(header) - 1 else phrase + 1  # the last cell may hold commas
    return [
        ("".join(row[name : name + 1]), f"{separator} ".join(row[phrase:stop]))
        for row in rows[rows.index(header) + 1 :]
        if row != header
    ]


def read_sentence_vectors(path: Path) -> dict[str, np.ndarray]:
    """Read a table of names and numbers as a vector for each `class_key`."""
    text = _text(path)
    separator = find_separator(text.splitlines(), (), "\t;|,") or " "
    rows = _rows(path, text, separator)
    if separator == " ":  # names may hold spaces, and end in a number
        width = min((n for row in rows if (n := _trailing_numbers(row[1:])) > 1), default=1)
        rows = [[" ".join(row[:-width]), *row[-width:]] for row in rows]
    vectors: dict[str, np.ndarray] = {}
    for name, *cells in rows:
        numeric = bool(cells) and _trailing_numbers(cells) == len(cells)
        if not vectors and (
            not any(map(_NUMBER.fullmatch, cells)) or class_key(name) in {"", *_NAME_COLUMNS}
        ):
            continue  # a title or a header
        if not numeric or len(cells) != len(next(iter(vectors.values()), cells)):
            raise InputError(
                f"{path}: the row of {shown(name)} is not a name and as many numbers as the first "
                "row has. Correct or delete it."
            )
        vector = np.array([float(cell.replace(",", ".")) for cell in cells])
        if not np.array_equal(vectors.setdefault(class_key(name), vector), vector):
            raise InputError(f"{path} has two vectors for {shown(name)}. Keep one.")
    if not vectors:
        raise InputError(f"{path} has no row with the name of a class and then its numbers.")
    return vectors


def _trailing_numbers(cells: list[str]) -> int:
    return next((i for i, c in enumerate(reversed(cells)) if not _NUMBER.fullmatch(c)), len(cells))


def _columns(row: list[str]) -> tuple[int, int] | None:
    """Find the name's and the phrase's column in a header. Return None for any other row."""
    keys = [class_key(cell) for cell in row]
    phrase = next((i for i, key in enumerate(keys) if key in _PHRASE_COLUMNS), None)
    if phrase is None or len(row) < 2:
        return None
    return next((i for i, key in enumerate(keys) if key in _NAME_COLUMNS), int(not phrase)), phrase


def _text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}. Correct the path.")
    if unpacked_size(path) > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Keep a row per class.")
    with open_file(path, "rt") as file:
        return file.read(MAX_BYTES)


def _rows(path: Path, text: str, separator: str) -> list[list[str]]:
    """Read the rows that hold anything, without comments and without trailing empty cells."""
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{path} cannot be cut into cells ({error}). Check its quotes.") from None
    rows = [[clean(cell) for cell in row] for row in rows]
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return [row for row in rows if row and not row[0].startswith(("# ", "sep="))]


def _structured(path: Path, text: str) -> list[tuple[str, str]]:
    import yaml

    try:  # BaseLoader leaves names such as "no" and "007" as they are typed
        is_json = path.suffix.lower() == ".json"
        content = json.loads(text) if is_json else yaml.load(text, yaml.BaseLoader)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be parsed: {error}") from None
    if isinstance(content, list | dict):
        pairs = list(content.items()) if isinstance(content, dict) else [("", p) for p in content]
        if all(isinstance(phrase, str) for _, phrase in pairs):
            return pairs
    raise InputError(f"{path} must map each class to one phrase, or list phrases.")
