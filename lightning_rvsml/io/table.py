"""Cutting a table into sequences, whether it came from a file or from a user's DataFrame."""

import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import warn_if_rounded
from lightning_rvsml.io.cells import NumberParser
from lightning_rvsml.io.clocks import LEFT_OUT, ORDERS, names_a_clock
from lightning_rvsml.io.options import Options
from lightning_rvsml.io.recordings import (
    Recordings,
    Table,
    as_text,
    clean,
    fill_gaps,
    integers_or_texts,
    name_key,
    shown,
    without_padding,
)
from lightning_rvsml.io.roles import Roles, long_roles, named_roles
from lightning_rvsml.io.times import frame_order, parse_times
from lightning_rvsml.io.wide import wide_columns

_NOT_A_FEATURE = (
    "Correct the cell or, if this column is not a feature, name it as id_column, label_column, "
    "time_column or group_column, or list it in ignore_columns (--data.ignore_columns)."
)


def cut(table: Table, options: Options) -> Recordings:
    roles, numbers = named_roles(table, options), NumberParser(options.decimal, table.separator)
    if not len(table.cells):
        raise InputError(f"{table.name} has a header but no rows. Check that it is complete.")
    wide = wide_columns(table, roles, options)
    roles = wide[0] if wide else long_roles(table, roles, options)
    values = _values(table, roles.others, numbers)
    ids = _ids(table, roles, options, by_row=bool(wide))
    shared = {}
    for role in sorted(roles.used.keys() & {"label", "group"}):
        keys = _Keys.of(table, roles.used[role])
        if role == "group" or keys.texts != [""] or options.features is None:
            shared[role] = keys.per_sequence(role, ids)  # else it is for predictions to fill
    times = None if wide else _times(table, roles, ids, numbers, options)
    numbers.finish()

    if wide:
        names, order = wide[1], np.arange(len(values))
        sequences = [without_padding(row.reshape(-1, len(names or [0]))) for row in values]
    else:
        names = [clean(table.names[i]) for i in roles.others] if table.named else None
        where = partial(table.place, roles.used.get("time", [0])[0])
        order = frame_order(times, ids.codes, ids.texts, where, table.cells.index)
        stops = np.bincount(ids.codes).cumsum().tolist()
        values, starts = values[order], [0, *stops[:-1]]
        sequences = [values[start:stop] for start, stop in zip(starts, stops, strict=True)]
        if (
            len(sequences) == len(values) > 2
            and options.layout is None
            and options.features is None
            and not table.parts
        ):
            warnings.warn(
                f"{table.name}: every sequence has one frame. If each row holds a sequence over "
                "time, set layout='wide' (--data.layout); 'long' confirms this reading.",
                stacklevel=1,
            )

    def place(n: int, frame: int, feature: int) -> str:
        if wide:
            return table.place(roles.others[frame * sequences[n].shape[1] + feature], n)
        return table.place(roles.others[feature], order[starts[n] + frame])

    for n, frames in enumerate(sequences if not np.isfinite(values).all() else ()):
        if not len(frames):
            raise InputError(f"{place(n, 0, 0)}: this row has only missing values. Delete it.")
        axis = None if times is None else times[order[starts[n] : stops[n]]]
        fill_gaps(frames, partial(place, n), interpolate=options.interpolate, times=axis)
    if wide and name_key(str(shared.get("label", [""])[-1])) in ("total", "sum", "average"):
        warnings.warn(
            f"{table.name}: the last row is read as a sequence. If it is a total, delete it.",
            stacklevel=1,
        )
    firsts = np.unique(ids.codes, return_index=True)[1]
    return Recordings(
        sequences=sequences,
        ids=ids.texts
        if table.parts
        else integers_or_texts(ids.texts)
        if wide or "id" in roles.used
        else ids.texts,
        labels=shared.get("label"),
        groups=shared.get("group"),
        feature_names=names,
        columns={
            clean(name): roles.described.get(i, "not used") for i, name in enumerate(table.names)
        },
        origins=[table.parts[i] for i in table.owners()[firsts]] if table.parts else None,
        layout="wide" if wide else None,
    )


def _values(table: Table, positions: list[int], numbers: NumberParser) -> np.ndarray:
    columns = []
    for position in positions:
        column, where = table.column(position), partial(table.place, position)
        if column.dtype.kind in "mM":
            raise InputError(f"{where(0)}: a time is not a feature. {_NOT_A_FEATURE}")
        if column.dtype.kind not in "biuf":
            wide = " If each row is a sequence after its label, set layout='wide'."
            remedy = _NOT_A_FEATURE + wide * (not table.named and position == 0)
            columns.append(numbers.parse(table.short_texts(position), where, remedy))
            continue
        if column.dtype.kind in "iu" and not names_a_clock(table.names[position]):
            warn_if_rounded(
                column.dropna().to_numpy(), f"{table.name}, column {table.names[position]!r},"
            )
        single = "float32" in str(column.dtype).lower() or str(column.dtype) == "float[pyarrow]"
        columns.append(column.to_numpy(np.float32 if single else np.float64, na_value=np.nan))
        numbers.note_parsed(columns[-1], table.decimal, where)
    return np.stack(columns, axis=1)


def _times(
    table: Table, roles: Roles, ids: "_Keys", numbers: NumberParser, options: Options
) -> np.ndarray | None:
    if "time" not in roles.used:
        return None
    [position] = roles.used["time"]
    column, where = table.column(position), partial(table.place, position)
    try:
        if column.dtype.kind not in "iufmM" or (options.time_format and column.dtype.kind in "iuf"):
            times = parse_times(table.short_texts(position), ids.codes, where, numbers, options)
        else:
            times = (
                column.to_numpy(np.float64, na_value=np.nan)
                if column.dtype.kind == "f"
                else column.dropna().astype(np.int64).to_numpy()
            )
            numbers.note_parsed(times, table.decimal, where)
        if (bad := column.isna().to_numpy()).any() or (bad := ~np.isfinite(times)).any():
            raise InputError(
                f"{where(int(bad.argmax()))}: the time is missing or infinite. Fill it in."
            )
    except InputError:
        if roles.described[position] != ORDERS:
            raise
        roles.described[position] = LEFT_OUT  # nobody asked for this clock
        return None
    order = np.argsort(ids.codes, kind="stable")
    falls = (times[order][1:] < times[order][:-1])[np.diff(ids.codes[order]) == 0]
    if roles.described[position] == ORDERS and 0 < 5 * falls.sum() <= len(falls):
        frame_order(times, ids.codes, ids.texts, where, table.cells.index)  # refuses a restart
        roles.described[position] = LEFT_OUT
        warnings.warn(
            f"{table.name}: {table.names[position]!r} falls here and there, so the rows keep their "
            "order. To sort by it, name it as time_column.",
            stacklevel=1,
        )
        return None
    return times


def _ids(table: Table, roles: Roles, options: Options, *, by_row: bool) -> "_Keys":
    owners = table.owners()
    if by_row and (table.parts or "id" not in roles.used):
        rows = np.arange(len(owners))
        texts = (
            [f"{table.parts[o]}/{n}" for o, n in zip(owners, table.cells.index, strict=True)]
            if table.parts
            else list(map(str, rows))
        )
        return _Keys(table, 0, texts, rows)
    if "id" not in roles.used:
        return _Keys(
            table, 0, list(table.parts) or [Path(table.name.removesuffix(".gz")).stem], owners
        )
    for position in roles.used["id"]:
        (ids := _Keys.of(table, [position])).refuse_empty("id")
    if table.parts or len(roles.used["id"]) > 1:
        ids = _Keys.of(table, roles.used["id"], owners if table.parts else None)
    if by_row and len(ids.texts) < len(owners):
        raise InputError(
            f"{table.name} repeats an id, but each row is a sequence. Make the ids differ, or "
            "set layout='long'."
        )
    if table.parts and (table.in_memory or len(ids.texts) == len(table.parts)):
        return _Keys(table, 0, list(table.parts), owners)
    if table.parts and not options.insists_on("id"):
        raise InputError(
            f"{table.place(ids.position, int(ids.codes.argmax()))}: a file in a folder holds one "
            "sequence, but here the id changes. Read it on its own, or remove the column."
        )
    return ids


@dataclass(frozen=True)
class _Keys:
    """Ids, labels or groups: their texts by first appearance, and each row's code."""

    table: Table
    position: int
    texts: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, table: Table, positions: list[int], owners: np.ndarray | None = None) -> "_Keys":
        import pandas as pd

        codes, texts = owners, [(part,) for part in table.parts]
        for position in positions:
            column = table.column(position)
            own, values = pd.factorize(
                column
                if table.separator or column.dtype != object
                else np.array(table.texts(position), object)
            )
            merged, spellings = pd.factorize(
                np.array(
                    [clean(as_text(v)) for v in values.tolist()] + [""] * bool((own < 0).any()),
                    object,
                )
            )
            own = merged[own]
            if codes is None:
                codes, texts = own, [(spelling,) for spelling in spellings]
            else:
                codes, pairs = pd.factorize(codes * len(spellings) + own)
                texts = [
                    (*texts[p // len(spellings)], spellings[p % len(spellings)]) for p in pairs
                ]
        assert codes is not None
        return cls(table, positions[0], ["/".join(text) for text in texts], codes)

    def refuse_empty(self, role: str) -> None:
        if "" in self.texts:
            place = self.table.place(
                self.position, int((self.codes == self.texts.index("")).argmax())
            )
            raise InputError(f"{place}: the {role} is empty. Fill it in on every row.")

    def per_sequence(self, role: str, ids: "_Keys") -> list[Any]:
        self.refuse_empty(role)
        firsts = np.unique(ids.codes, return_index=True)[1]
        differs = self.codes != self.codes[firsts][ids.codes]
        if differs.any():
            i = int(differs.argmax())
            first = firsts[ids.codes[i]]
            here, before = self.texts[self.codes[i]], self.texts[self.codes[first]]
            raise InputError(
                f"{self.table.place(self.position, i)}: sequence {shown(ids.texts[ids.codes[i]])} "
                f"has two {role}s, {shown(here)} here and {shown(before)} in row "
                f"{self.table.cells.index[first]}. Correct one, or give each sequence its own id; "
                "id_column can list several columns."
            )
        if self.table.in_memory:  # these have types of their own
            return self.table.column(self.position).iloc[firsts].tolist()
        return [self.texts[code] for code in self.codes[firsts]]
