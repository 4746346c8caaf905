"""Which column of a table is what."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.data.readers.cells import FRACTION
from lightning_rvsml.data.readers.clocks import LEFT_OUT, ORDERS
from lightning_rvsml.data.readers.names import (
    names_a_clock,
    names_a_time,
    names_an_identifier,
    names_the_time,
)
from lightning_rvsml.data.readers.options import CONTINUOUS_ADVICE, ROLES, Options, UnsuitedOption
from lightning_rvsml.data.readers.recordings import (
    Table,
    find_features,
    fits_any,
    listed,
    name_key,
    shown,
)

_PANDAS_INDEX = re.compile(r"unnamed: \d+(\.\d+)?|__index_level_\d+__")
_LIKE_AN_ID = re.compile(
    r"(.*[\W_])?id|(seq|sequence|series|recording|trial|sample)_?id|seq|sequence|series|recording|trial"
)
_STAMP = re.compile(r"\d{1,4}([-./])\d\d?\1\d{1,4}(?![\d,])|\d+:\d\d")
_NUMBER = re.compile(r"[-+\u2212]?[\d\s]*([.,]\d*)?([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Roles:
    """Positions of columns. `others` have no role yet; `described` says what the rest are."""

    used: dict[str, list[int]]
    others: list[int]
    described: dict[int, str]
    clocks: tuple[int, ...] = ()  # may give the times, though they do not order the frames
    aside: tuple[int, ...] = ()  # name a person or a session


def named_roles(table: Table, options: Options) -> Roles:
    """Find the id, label, time and group columns that the options name and the caller wants."""
    keys = [name_key(name) for name in table.names]
    wanted = {
        "id": True,
        "label": options.wants_labels and options.events is None,
        "time": True,
        "group": options.wants_groups,
    }
    ignored = _ignored(table, options)
    used, described = dict[str, list[int]](), dict.fromkeys(ignored, "ignored")
    features = {name_key(str(name)) for name in options.features or ()}
    single = {role: options.columns(role)[0] for role in ROLES if len(options.columns(role)) == 1}
    for role in ROLES:
        taken = {name_key(name) for other, name in single.items() if other != role}
        insists = options.insists_on(role)
        if not insists and (role in taken or (table.in_memory and role in features)):
            continue  # label_column="group" leaves no group column.
        # With a table of events, label_column is about that table.
        own = [role] * (role == "label" and options.events is not None)
        for name in [*options.columns(role), *own] or [role]:
            if name_key(name) in keys:
                [position] = find_features(table.name, keys, [name_key(name)])
                in_use = wanted[role] and options.columns(role) and position not in ignored
                used |= {role: [*used.get(role, []), position]} if in_use else {}
                described[position] = role if in_use else described.get(position, "not used")
            elif (
                wanted[role]
                and insists
                and table.named
                and not (table.parts and role in ("id", "label"))
            ):
                raise no_column(table, role, name)
    others = [i for i, key in enumerate(keys) if i not in described and (key or i)]
    return Roles(used, [i for i in others if not _PANDAS_INDEX.fullmatch(keys[i])], described)


def _ignored(table: Table, options: Options) -> set[int]:
    """Find the columns to ignore. Of two names that differ only in case, "X_*" takes one."""
    found: set[int] = set()
    for pattern in options.ignore_columns or ():
        fitting = {i: name for i, name in enumerate(table.names) if fits_any(name, [pattern])}
        exact = {i for i, name in fitting.items() if fnmatchcase(name, pattern) or name == pattern}
        taken = {name_key(fitting[i]) for i in exact}
        found |= exact | {i for i, name in fitting.items() if name_key(name) not in taken}
        if not fitting and options.features is None:
            warn(f"ignore_columns lists {shown(pattern)}, which is no column.")
    return found


def long_roles(table: Table, roles: Roles, options: Options) -> Roles:
    """Give clocks their roles in a table with a frame in each row. `others` are the features."""
    names, used, described = table.names, dict(roles.used), dict(roles.described)
    chosen = None
    spelled = {names[i] for i in roles.others}  # without a header, as "1", "2" and so on
    if options.features is not None and (table.named or spelled >= set(options.features)):
        chosen = find_features(table.name, names, options.features)
    if table.in_memory and "time" in used and not options.insists_on("time"):
        _check_no_duration(table, used["time"][0], used.get("id", []))
    spare = [i for i in roles.others if i not in (chosen or ())]
    stamps = [] if table.named else [i for i in spare if _STAMP.match(_first_cell(table, i))]
    # Beside a column of dates, the one with the time of day orders the frames.
    for i in sorted(spare, key=lambda i: i in stamps and ":" not in _first_cell(table, i)):
        timed = names_the_time(names[i]) and not _wanders(table, i, used.get("id", []))
        timed = timed or i in stamps
        if timed and "time" not in used and options.time_column is not None:
            used["time"], described[i] = [i], ORDERS
        elif timed or (names_a_clock(names[i]) and _is_no_number(table, i)):
            described[i] = LEFT_OUT
    clocks = tuple(i for i in spare if names_a_time(names[i]))
    spare = [i for i in spare if i not in described]
    if "id" not in used and not table.parts:
        _check_one_sequence(table, used, [*roles.aside, *spare], options)
    if chosen is None:
        if not spare:
            raise InputError(f"{table.name} has no feature columns, only {listed(names)}. Add one.")
        if unnamed := [position + 1 for position in spare if not names[position].strip()]:
            raise InputError(f"{table.name}: column {unnamed[0]} has no name. Name or delete it.")
        chosen = find_features(table.name, names, [names[position] for position in spare])
    return Roles(used, chosen, described | dict.fromkeys(chosen, "feature"), clocks, roles.aside)


def no_column(table: Table, role: str, name: str, advice: str = "") -> InputError:
    return UnsuitedOption(
        f"{table.name} has no {role} column {shown(name)}. Its columns are {listed(table.names)}. "
        f"Add it, or name another as {role}_column (--data.{role}_column).{advice}",
        f"{role}_column",
    )


def _check_one_sequence(
    table: Table, used: dict[str, list[int]], spare: list[int], options: Options
) -> None:
    """Refuse a table without an id column that seems to hold several sequences."""
    keys = [name_key(name) for name in table.names]
    ids = [i for i in spare if _LIKE_AN_ID.fullmatch(keys[i])]
    label = [i for i, key in enumerate(keys) if key == name_key(options.label_column)]
    label, labelled = ([], []) if options.continuous else (label, used.get("label", []))
    unused = spare + label if options.features is not None and table.named else []
    counts = {i: len(set(table.texts(i))) for i in {*ids, *labelled, *unused}}
    if any(counts[i] > 1 for i in [*ids, *labelled]):
        advice = (
            " A list, as in [subject,trial], makes an id of several columns. If each row is a "
            "whole sequence, set layout='wide' (--data.layout)."
        )
        advice += CONTINUOUS_ADVICE * any(counts[i] > 1 for i in labelled)
        raise no_column(table, "id", options.columns("id")[0], advice)
    ignored = options.ignore_columns or ()
    repeating = [
        i
        for i in unused
        if 1 < counts[i] <= len(table.cells) // 2
        and not fits_any(table.names[i], ignored)
        and not _is_measured(table, i, counts[i])
    ]
    parting = [table.names[i] for i in repeating if _parts_the_rows(table, i, counts[i])]
    if parting and not options.continuous:
        raise InputError(
            f"{table.name} has no id column, but {listed(parting)} may tell sequences apart. Name "
            "it as id_column (--data.id_column) or, if the table is one sequence, set "
            f"ignore_columns={[*ignored, *parting]} (--data.ignore_columns)."
        )
    if repeating:
        warn(
            f"{table.name} has no id column, so it is read as one sequence. If "
            f"{listed([table.names[i] for i in repeating])} tells sequences apart, name it as "
            "id_column (--data.id_column)."
        )


def _is_measured(table: Table, position: int, values: int) -> bool:
    """Tell whether a column's numbers have fractions, or come neither in runs nor in turns."""
    if names_an_identifier(table.names[position]) or _is_no_number(table, position):
        return False
    texts = table.texts(position)
    in_runs = sum(1 for _ in groupby(texts)) == values
    in_turns = texts[:values] == texts[values : 2 * values]
    return any(map(FRACTION.fullmatch, set(texts))) or not (in_runs or in_turns)


def _parts_the_rows(table: Table, position: int, values: int) -> bool:
    """Tell whether a column is named like an id, or has one unbroken run for each of its texts."""
    if names_an_identifier(table.names[position]):
        return True
    runs = [text for text, _ in groupby(table.texts(position))]
    return len(runs) == values and "" not in runs and _is_no_number(table, position)


def _check_no_duration(table: Table, position: int, ids: list[int]) -> None:
    """Refuse to sort by numbers that go up and down, unless they are an even clock's, shuffled."""
    if not _wanders(table, position, ids):
        return
    times = table.column(position).to_numpy(float, na_value=np.nan)
    steps = _steps(table, position, ids, np.argsort(times))
    if ((steps - steps.median()).abs() < steps.median() / 2).mean() < 0.8:
        raise InputError(
            f"{table.name}: {table.names[position]!r} goes up and down in uneven steps. If it is a "
            "feature, such as a duration, rename it. If it is the time, sort the rows by it."
        )


def _wanders(table: Table, position: int, ids: list[int]) -> bool:
    """Tell whether numbers go up and down within sequences, as durations do. Stamps never do."""
    column = table.column(position)
    if column.dtype.kind not in "iuf" or "stamp" in name_key(table.names[position]):
        return False
    steps = _steps(table, position, ids, slice(None))
    return 5 * min((steps > 0).sum(), (steps < 0).sum()) > len(steps)


def _steps(table: Table, position: int, ids: list[int], order: np.ndarray | slice) -> Any:
    """Return a column's differences within each sequence, with the rows taken in this order."""
    owners = [table.owners()[order], *(table.column(i).to_numpy()[order] for i in ids)]
    column = table.column(position).astype(float).iloc[order]
    return column.groupby(owners, sort=False).diff().dropna()


def _is_no_number(table: Table, position: int) -> bool:
    numeric = table.column(position).dtype.kind in "biuf"
    return not numeric and not _NUMBER.fullmatch(_first_cell(table, position))


def _first_cell(table: Table, position: int) -> str:
    return str(table.cells.iat[0, position]).strip()
