"""Cutting a table into sequences, whether it came from a file or from a user's DataFrame."""

from functools import partial
from typing import Any

import numpy as np

from lightning_rvsml.core.arrays import warn_if_rounded
from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.data.readers.cells import NumberParser
from lightning_rvsml.data.readers.clocks import LEFT_OUT, ORDERS
from lightning_rvsml.data.readers.groups import possible_groups, set_aside
from lightning_rvsml.data.readers.keys import Keys, sequence_ids
from lightning_rvsml.data.readers.names import counted_in, names_a_clock
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    Table,
    clean,
    fill_gaps,
    integers_or_texts,
    listed,
    name_key,
    without_padding,
)
from lightning_rvsml.data.readers.roles import Roles, long_roles, named_roles
from lightning_rvsml.data.readers.times import (
    column_times,
    dated_spans,
    frame_order,
    implied_times,
    typed,
)
from lightning_rvsml.data.readers.wide import wide_columns

_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")
_NOT_A_FEATURE = (
    "Correct the cell or, if this column is not a feature, name it as id_column, label_column, "
    "time_column or group_column, or list it in ignore_columns (--data.ignore_columns)."
)


def cut(table: Table, options: Options) -> Recordings:
    """Cut a table with a frame or a whole sequence in each row into its sequences."""
    roles, numbers = named_roles(table, options), NumberParser(options.decimal, table.separator)
    if not len(table.cells):
        raise InputError(f"{table.name} has a header but no rows. Check that it is complete.")
    wide = wide_columns(table, set_aside(table, roles, options, None), options)
    ids = sequence_ids(table, roles, options, by_row=bool(wide))
    roles, names = wide or (long_roles(table, set_aside(table, roles, options, ids), options), None)
    values = _values(table, roles.others, numbers)
    possible = possible_groups(table, roles, ids, options)
    continuous = options.continuous and not wide
    labels = None if continuous else _per_sequence(table, roles, "label", ids, options)
    groups = _per_sequence(table, roles, "group", ids, options)
    times = None if wide else _times(table, roles, ids, numbers, options)
    numbers.finish()
    along: dict[str, Any] = {}
    if wide:
        features = len(names) if names else options.features_per_frame or 1
        sequences = _from_rows(table, roles, values, features, options)
        _refuse_totals(table, labels or [""])
    else:
        where = partial(table.place, roles.used.get("time", [0])[0])
        order = frame_order(times, ids.codes, ids.texts, where, table.cells.index)
        sequences = _from_frames(table, roles, values, ids, times, order, options)
        along = _along_the_frames(table, roles, ids, times, order, options)
        names = [clean(table.names[i]) for i in roles.others] if table.named else None
    numbered = not table.parts and (wide or "id" in roles.used)  # else ids are names of files
    return Recordings(
        sequences=sequences,
        ids=integers_or_texts(ids.texts) if numbered else ids.texts,
        labels=labels,
        groups=groups,
        possible_groups=possible,
        feature_names=names,
        columns={clean(n): roles.described.get(i, "not used") for i, n in enumerate(table.names)},
        origins=[table.parts[i] for i in table.owners()[ids.starts]] if table.parts else None,
        reading={"layout": "wide"} if wide else {},
        **along,
    )


def _along_the_frames(
    table: Table,
    roles: Roles,
    ids: Keys,
    times: np.ndarray | None,
    order: np.ndarray,
    options: Options,
) -> dict[str, Any]:
    """Return each sequence's times and, for continuous recordings, its events."""
    found: dict[str, Any] = {}
    spans = _spans(ids)
    if options.continuous and "label" in roles.used:
        labels = Keys.of(table, roles.used["label"])
        found["events"] = [labels.runs_in(order[span]) for span in spans]
    if times is not None:
        stamps = typed(times, table.column(roles.used["time"][0]), options)
    else:
        stamps = implied_times(table, roles.clocks, ids.codes, options)
    if stamps is not None:
        stamps = stamps[order]
        found["times"] = [stamps[span] for span in spans]
    if not options.continuous and options.time_column is not None:
        # A date beside a time that starts from 0 still shows the sessions.
        others = [i for i in roles.clocks if i not in roles.used.get("time", ())]
        found["spans"] = dated_spans(table, others, ids.codes, options)
    if options.events is not None:
        found["counters"] = [_counters(table, roles, order[span]) for span in spans]
    return found


def _counters(table: Table, roles: Roles, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Find the columns that number a recording's `rows`, by what they count."""
    found: dict[str, np.ndarray] = {}
    for position, name in enumerate(table.names):
        kind = None if roles.described.get(position) == "ignored" else counted_in(name)
        if kind and table.column(position).dtype.kind in "iuf":
            numbers = table.column(position).iloc[rows].to_numpy(np.float64, na_value=np.nan)
            if (np.diff(numbers) >= 0).all() and numbers[-1] > numbers[0]:
                found.setdefault(kind, numbers)
    return found


def _refuse_totals(table: Table, captions: list[Any]) -> None:
    """Refuse a last row that is the only one with a caption such as "Total"."""
    if name_key(str(captions[-1])) in _TOTALS and captions.count(captions[-1]) == 1:
        raise InputError(
            f"{table.name}, row {table.cells.index[-1]}: the last row, {captions[-1]!r}, may sum "
            "up the others. Delete it or, if it is a sequence of that class, move it up."
        )


def _spans(ids: Keys) -> list[slice]:
    """List where each sequence lies once the rows are in order."""
    stops = np.bincount(ids.codes).cumsum().tolist()
    return list(map(slice, [0, *stops[:-1]], stops))


def _per_sequence(table: Table, roles: Roles, role: str, ids: Keys, options: Options) -> Any:
    if role not in roles.used:
        return None
    keys = Keys.of(table, roles.used[role])
    awaits_predictions = role == "label" and keys.texts == [""] and options.features is not None
    return None if awaits_predictions else keys.per_sequence(role, ids)


def _from_rows(
    table: Table, roles: Roles, values: np.ndarray, features: int, options: Options
) -> list[np.ndarray]:
    def place(row: int, frame: int, feature: int) -> str:
        return table.place(roles.others[frame * features + feature], row)

    sequences = [without_padding(row.reshape(-1, features)) for row in values]
    for row, frames in enumerate(sequences):
        if not len(frames):
            raise InputError(f"{place(row, 0, 0)}: this row has only missing values. Delete it.")
        fill_gaps(frames, partial(place, row), interpolate=options.interpolate)
    return sequences


def _from_frames(
    table: Table,
    roles: Roles,
    values: np.ndarray,
    ids: Keys,
    times: np.ndarray | None,
    order: np.ndarray,
    options: Options,
) -> list[np.ndarray]:
    def place(start: int, frame: int, feature: int) -> str:
        return table.place(roles.others[feature], order[start + frame])

    values, spans = values[order], _spans(ids)
    for span in spans if not np.isfinite(values).all() else ():
        axis = None if times is None else times[order[span]]
        fill_gaps(
            values[span], partial(place, span.start), interpolate=options.interpolate, times=axis
        )
    if len(spans) == len(values) > 2 and not (options.layout or options.features or table.parts):
        problem = (
            f"{table.name}: no id repeats, so every sequence has one frame. If each row holds a "
            "sequence over time, set layout='wide' (--data.layout, or an option of read); 'long' "
            "confirms single frames. If the id only numbers the rows, drop that column."
        )
        if values.shape[1] > 2:  # enough values for a row to be a sequence
            raise InputError(problem)
        warn(problem)
    lengths = np.bincount(ids.codes)
    strays = np.flatnonzero(lengths <= min(2, np.median(lengths) / 8))
    if len(strays) and not table.parts:
        warn(
            f"{table.name}, row {table.cells.index[ids.starts[strays[0]]]}: the id "
            f"{listed([ids.texts[i] for i in strays])} has only one or two frames, where most have "
            f"{np.median(lengths):.0f}. If that is a stray row or a mistyped id, correct it."
        )
    return [values[span] for span in spans]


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
    table: Table, roles: Roles, ids: Keys, numbers: NumberParser, options: Options
) -> np.ndarray | None:
    if "time" not in roles.used:
        return None
    [position] = roles.used["time"]
    where = partial(table.place, position)
    try:
        times = column_times(table, position, ids.codes, numbers, options)
    except InputError as error:
        if roles.described[position] != ORDERS:
            raise
        _refuse_totals(table, table.texts(position))
        roles.described[position] = LEFT_OUT  # nobody asked for this clock
        warn(f"{error} Until then, the frames have no times and keep the order of the rows.")
        return None
    order = np.argsort(ids.codes, kind="stable")
    falls = (times[order][1:] < times[order][:-1])[np.diff(ids.codes[order]) == 0]
    if roles.described[position] == ORDERS and 0 < 5 * falls.sum() <= len(falls):
        frame_order(times, ids.codes, ids.texts, where, table.cells.index)  # refuses a restart
        roles.described[position] = LEFT_OUT
        warn(
            f"{table.name}: {table.names[position]!r} falls here and there, so the rows keep their "
            "order. To sort by it, name it as time_column."
        )
        return None
    return times
