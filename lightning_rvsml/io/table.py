"""Tables with one frame per row: many sequences told apart by an id, or a single one."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.io.cells import NumberParser
from lightning_rvsml.io.delimited import Table, open_delimited
from lightning_rvsml.io.parquet import open_parquet
from lightning_rvsml.io.recordings import (
    ROLES,
    Options,
    Recordings,
    as_text,
    clean,
    fill_gaps,
    find_features,
    integers_or_texts,
    listed,
    name_key,
    shown,
)
from lightning_rvsml.io.times import parse_times

PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", *PARQUET_SUFFIXES)

_PANDAS_INDEX = re.compile(r"unnamed: \d+(\.\d+)?|__index_level_\d+__")
_LIKE_AN_ID = re.compile(r"(.*[\W_])?id|(seq|sequence|series|recording|trial|sample)_?id|"
                         r"seq|sequence|series|recording|trial")  # fmt: skip
_NOT_A_FEATURE = (
    "Correct the cell or, if this column is not a feature, name it as id_column, label_column, "
    "time_column or group_column, or list the others as features (--data.features)."
)


def read_table(path: Path, options: Options, *, in_folder: bool = False) -> Recordings:
    """Read a table. One that is `in_folder` holds one sequence, and needs no id or label."""
    parquet = path.suffix.lower() in PARQUET_SUFFIXES
    with open_parquet(path) if parquet else open_delimited(path, options) as table:
        roles, features = _choose_columns(table, options, in_folder=in_folder)
        numbers = NumberParser(options.decimal, table.separator)
        rows, frames, cells = _read_columns(table, roles, features, numbers)

    def where(position: int, i: int) -> str:
        return _place(table, rows, position, i)

    keys = {
        role: _Keys.of(cells[role], partial(where, roles[role])) for role in cells.keys() - {"time"}
    }
    if options.features is not None and "label" in keys and keys["label"].texts == [""]:
        del keys["label"]  # The column that predictions are to fill.
    ids = keys.pop("id", None) or _Keys([path.stem], np.zeros(len(rows), np.int64), str)
    ids.refuse_empty("id")
    if in_folder and len(ids.texts) > 1:
        raise InputError(
            f"{ids.where(int(ids.codes.argmax()))}: a file in a folder holds one sequence, but "
            f"this one has the ids {listed(ids.texts)}. Read it on its own, or remove the column."
        )
    shared = {role: keys[role].per_sequence(role, ids, rows) for role in sorted(keys)}

    times = cells.get("time")
    if isinstance(times, list):
        times = parse_times(times, ids.codes, partial(where, roles["time"]), numbers, options)
    numbers.finish()
    if times is not None:
        times = _finite(times, partial(where, roles["time"]))
        order = np.lexsort((times, ids.codes))
        times = times[order]
        repeated = (times[1:] == times[:-1]) & (np.diff(ids.codes[order]) == 0)
        if repeated.any():
            earlier, later = order[repeated.argmax() :][:2]
            raise InputError(
                f"{where(roles['time'], later)}: sequence {shown(ids.texts[ids.codes[later]])} "
                f"has the same time in row {rows[earlier]}. Delete one row, give each sequence its "
                "own id, or keep the order of the rows with time_column=None "
                "(--data.time_column null)."
            )
    else:
        order = np.argsort(ids.codes, kind="stable")

    frames, rows = frames[order], rows[order]
    stops = np.bincount(ids.codes).cumsum()
    spans = [slice(start, stop) for start, stop in zip([0, *stops[:-1]], stops, strict=True)]

    def value_place(start: int, frame: int, feature: int) -> str:
        return where(features[feature], start + frame)

    for span in spans if not np.isfinite(frames).all() else ():
        fill_gaps(
            frames[span],
            partial(value_place, span.start),
            interpolate=options.interpolate,
            times=None if times is None else times[span],
        )
    return Recordings(
        sequences=[frames[span] for span in spans],
        ids=integers_or_texts(ids.texts) if "id" in roles else ids.texts,
        labels=shared.get("label"),
        groups=shared.get("group"),
        feature_names=[clean(table.names[i]) for i in features] if table.named else None,
    )


def _place(table: Table, rows: np.ndarray, position: int, i: int) -> str:
    return f"{table.path}, row {rows[i]}, column {shown(table.names[position])}"


def _choose_columns(
    table: Table, options: Options, *, in_folder: bool
) -> tuple[dict[str, int], list[int]]:
    """The positions of the id, label, time and group that are in use, and of the features."""
    path, names = table.path, table.names
    keys = [name_key(name) for name in names]
    used = {"id": True, "label": options.wants_labels, "time": True, "group": options.wants_groups}
    optional = ("id", "label") if in_folder else ()
    roles, reserved = {}, set()
    for role in ROLES:
        name = options.column(role) or role
        taken = {name_key(options.column(other) or "") for other in ROLES if other != role}
        if name_key(name) in taken and not options.insists_on(role):
            continue  # label_column="group" leaves no group column.
        if name_key(name) in keys:
            [position] = find_features(path, names, [name])
            reserved.add(position)
            if used[role] and options.column(role) is not None:
                roles[role] = position
        elif used[role] and options.insists_on(role) and table.named and role not in optional:
            raise _no_column(table, role, name)

    if "id" not in roles and not in_folder:
        # Sequences run together would give a plausible, wrong result.
        others = set(keys) - {name_key(str(name)) for name in options.features or ()}
        if name_key(options.label_column) in others or any(map(_LIKE_AN_ID.fullmatch, others)):
            raise _no_column(table, "id", options.id_column)

    if options.features is not None and table.named:
        return roles, find_features(path, names, options.features)
    features = [
        position
        for position, key in enumerate(keys)
        if position not in reserved and (key or position) and not _PANDAS_INDEX.fullmatch(key)
    ]
    if not features:
        raise InputError(f"{path} has no feature columns, only {listed(names)}. Add one.")
    if unnamed := [position + 1 for position in features if not keys[position]]:
        raise InputError(f"{path}: column {unnamed[0]} has no name. Name or delete it.")
    return roles, find_features(path, names, [names[position] for position in features])


def _no_column(table: Table, role: str, name: str) -> InputError:
    return InputError(
        f"{table.path} has no {role} column {shown(name)}. Its columns are {listed(table.names)}. "
        f"Add it, or name another as {role}_column (--data.{role}_column)."
    )


def _read_columns(
    table: Table, roles: dict[str, int], features: list[int], numbers: NumberParser
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Each row's number and frame, and the cells of the other columns in use."""
    all_rows, all_frames = [], []
    pieces: dict[str, list[Any]] = {role: [] for role in roles}
    for rows, columns in table.blocks:
        values = [
            columns[position]
            if isinstance(columns[position], np.ndarray)
            else numbers.parse(
                columns[position], partial(_place, table, rows, position), _NOT_A_FEATURE
            )
            for position in features
        ]
        for position, column in zip(features, values, strict=True):
            if column.dtype.kind == "m":
                place = _place(table, rows, position, 0)
                raise InputError(f"{place}: a time is not a feature. {_NOT_A_FEATURE}")
        single = all(column.dtype == np.float32 for column in values)
        all_frames.append(np.stack(values, axis=1, dtype=np.float32 if single else np.float64))
        all_rows.append(rows)
        for role, position in roles.items():
            pieces[role].append(columns[position])
    if not all_rows:
        raise InputError(f"{table.path} has a header but no rows. Check that it is complete.")
    cells = {role: _join(parts) for role, parts in pieces.items()}
    return np.concatenate(all_rows), np.concatenate(all_frames), cells


def _join(parts: list[Any]) -> Any:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    return list(chain.from_iterable(parts))


def _finite(times: np.ndarray, where: Callable[[int], str]) -> np.ndarray:
    if not np.isfinite(times).all():
        place = where(int(np.isfinite(times).argmin()))
        raise InputError(f"{place}: the time is missing or infinite. Fill it in.")
    return times if times.dtype.kind == "f" else times.astype(np.int64)


@dataclass(frozen=True)
class _Keys:
    """A column of ids, labels or groups: its texts by first appearance, and each row's code."""

    texts: list[str]
    codes: np.ndarray
    where: Callable[[int], str]

    @classmethod
    def of(cls, cells: Any, where: Callable[[int], str]) -> "_Keys":
        cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
        texts: dict[str, int] = {}
        code_of = {
            cell: texts.setdefault(clean(as_text(cell)), len(texts))
            for cell in dict.fromkeys(cells)
        }
        return cls(list(texts), np.fromiter(map(code_of.get, cells), np.int64, len(cells)), where)

    def refuse_empty(self, role: str) -> None:
        if "" in self.texts:
            i = int((self.codes == self.texts.index("")).argmax())
            raise InputError(f"{self.where(i)}: the {role} is empty. Fill it in on every row.")

    def per_sequence(self, role: str, ids: "_Keys", rows: np.ndarray) -> list[str]:
        self.refuse_empty(role)
        firsts = np.unique(ids.codes, return_index=True)[1]
        differs = self.codes != self.codes[firsts][ids.codes]
        if differs.any():
            i = int(differs.argmax())
            first = firsts[ids.codes[i]]
            here, before = self.texts[self.codes[i]], self.texts[self.codes[first]]
            raise InputError(
                f"{self.where(i)}: sequence {shown(ids.texts[ids.codes[i]])} has two {role}s, "
                f"{shown(here)} here and {shown(before)} in row "
                f"{rows[first]}. Correct one, or give each sequence its own id."
            )
        return [self.texts[code] for code in self.codes[firsts]]
