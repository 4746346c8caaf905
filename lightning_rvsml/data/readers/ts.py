"""The .ts format of the UEA and UCR archives: a header of @tags, then one sequence per line."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.cells import NumberParser
from lightning_rvsml.data.readers.opening import open_file
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    clean,
    fill_gaps,
    listed,
    name_key,
    shown,
    without_padding,
)
from lightning_rvsml.data.readers.times import parse_times

_BETWEEN_POINTS = re.compile(r"\)\s*,\s*\(")
_AFTER_POINTS = re.compile(r"(?<=\))\s*:")


def read_ts(path: Path, options: Options) -> Recordings:
    with open_file(path, "rt", options) as file:
        stripped = ((number, line.strip()) for number, line in enumerate(file, 1))
        lines = ((number, line) for number, line in stripped if line and line[0] not in "#%")
        tags = _read_tags(path, lines)
        stamped, classified, regression = (
            _flag(path, tags, tag) for tag in ("timestamps", "classlabel", "targetlabel")
        )
        if regression and options.wants_labels:
            raise InputError(f"{path} has regression targets (@targetLabel), not class labels.")
        if "classlabel" not in tags and "targetlabel" not in tags:
            raise InputError(f"{path} does not say whether it has labels. Add @classLabel.")
        declared = [name_key(label) for label in tags.get("classlabel", [])[1:]]
        count = "".join(tags.get("dimensions", []))
        width = int(count) if re.fullmatch("[0-9]{1,9}", count) else None

        sequences, labels = [], []
        for number, line in lines:
            place = f"{path}, row {number}"
            fields = _AFTER_POINTS.split(line) if stamped else line.split(":")
            if classified or regression:
                labels.append(clean(fields.pop()))
                if not fields or (options.wants_labels and not labels[-1]):
                    raise InputError(f"{place} has no label. The file may have been cut short.")
            width = width or len(fields)
            if len(fields) != width:
                raise InputError(
                    f"{place} has {len(fields)} dimensions instead of {width}. Complete or delete "
                    "the row; if it is the last, the file may have been cut short."
                )
            if declared and options.wants_labels and name_key(labels[-1]) not in declared:
                raise InputError(
                    f"{place}: the label {shown(labels[-1])} is not among those of @classLabel "
                    f"({listed(tags['classlabel'][1:])}). Correct one of them."
                )
            sequences.append(_sequence(place, fields, options, stamped=stamped))
    if not sequences:
        raise InputError(f"{path} has no sequences after @data. Check that it is complete.")
    return Recordings(
        sequences=sequences,
        ids=list(range(len(sequences))),
        labels=labels if classified and options.wants_labels else None,
    )


def _read_tags(path: Path, lines: Iterator[tuple[int, str]]) -> dict[str, list[str]]:
    tags: dict[str, list[str]] = {}
    for _, line in lines:
        tag, *values = line.split()
        if tag.lower() == "@data":
            return tags
        if tag.startswith("@"):
            tags[tag[1:].lower()] = values
    raise InputError(f"{path} has no @data line, so it is not a complete UEA/UCR .ts file.")


def _flag(path: Path, tags: dict[str, list[str]], tag: str) -> bool:
    value = "".join(tags.get(tag, ["false"])[:1]).lower()
    if value not in ("true", "false"):
        raise InputError(f"{path}: @{tag} must be true or false, not {shown(value)}.")
    return value == "true"


def _sequence(place: str, fields: list[str], options: Options, *, stamped: bool) -> np.ndarray:
    def where(frame: int, dimension: int) -> str:
        return f"{place}, dimension {dimension + 1}, value {frame + 1}"

    if stamped:
        points = [_points(place, field) for field in fields]
        columns = [[value for _, value in dimension] for dimension in points]
    else:
        columns = [field.split(",") for field in fields]
    lengths = [len(column) for column in columns]
    owners = np.repeat(np.arange(len(columns)), lengths)

    def cell_place(i: int) -> str:
        return where(i - sum(lengths[: owners[i]]), owners[i])

    cells = [cell for column in columns for cell in column]
    numbers = NumberParser(".", ",")
    values = numbers.parse(cells, cell_place, "Correct it.")
    if stamped:
        # Dimensions may be sampled at different times: the frames are all of those times.
        stamps = [time for dimension in points for time, _ in dimension]
        each = parse_times(stamps, np.zeros_like(owners), cell_place, numbers, options)
        times, rows = np.unique(each, return_inverse=True)
        if len(np.unique(rows * len(columns) + owners)) < len(rows) or np.isinf(times).any():
            raise InputError(f"{place} has a repeated or infinite time. Correct it.")
        frames = np.full((len(times), len(columns)), np.nan)
        frames[rows, owners] = values
    elif len(set(lengths)) > 1:
        raise InputError(
            f"{place} has dimensions of {min(lengths)} and of {max(lengths)} values. Give them "
            "the same length, with ? for a missing value."
        )
    else:
        times, frames = None, np.ascontiguousarray(values.reshape(len(columns), -1).T)
    frames = without_padding(frames)
    if not len(frames):
        raise InputError(f"{place} has only missing values. Delete the row.")
    times = None if times is None else times[: len(frames)]
    fill_gaps(frames, where, interpolate=options.interpolate, times=times)
    return frames


def _points(place: str, field: str) -> list[tuple[str, str]]:
    field = field.strip()
    points = [point.rpartition(",") for point in _BETWEEN_POINTS.split(field[1:-1])]
    if field[:1] + field[-1:] != "()" or not all(comma for _, comma, _ in points):
        raise InputError(
            f"{place}: with @timeStamps true, values are written (time,value),(time,value), "
            f"not {shown(field)}."
        )
    return [(time, value) for time, _, value in points]
