"""Tables with a whole sequence in each row, as in the UCR archive."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.data.readers.cells import FRACTION
from lightning_rvsml.data.readers.names import names_bookkeeping
from lightning_rvsml.data.readers.options import Options, UnsuitedOption
from lightning_rvsml.data.readers.recordings import Table, find_features, listed, name_key
from lightning_rvsml.data.readers.roles import Roles

_NUMBERED = re.compile(r"(.*?)[_. ]*?(-?\d+(?:\.\d+)?)[_. ]*(\D*)")
_STEP_NAMES = ("t", "time", "step", "timestep", "frame", "sample", "att")
_ARCHIVE_NAME = re.compile(r"_(TRAIN|TEST)\.\w+(\.gz)?$")


def wide_columns(
    table: Table, roles: Roles, options: Options
) -> tuple[Roles, list[str] | None] | None:
    """Find the value columns, frame by frame, and the feature names. None if a row is a frame."""
    keys = set(map(name_key, table.names))
    by_name = options.features and all(name_key(str(name)) in keys for name in options.features)
    if (
        options.layout == "long"
        or (options.continuous and not options.layout)
        or len(roles.others) < 2
    ):
        return None
    series = _series(table, roles.others) if table.named else {}
    if by_name and table.named:
        if options.layout and len(series) == 1 and len(options.features or ()) > 2:
            raise UnsuitedOption(
                "With layout='wide', features does not name the steps. Leave it out, and list "
                "other columns in ignore_columns.",
                "layout",
            )
        return None
    stated = options.layout or options.features_per_frame
    if not stated and not _looks_wide(table, roles, series, options):
        return None
    if options.features_per_frame and _repeats_a_name(table, roles.others, series):
        series = {}
    used, described, names = dict(roles.used), dict(roles.described), None
    values = [i for i in roles.others if not (table.named and names_bookkeeping(table.names[i]))]
    if (
        not table.named
        and 0 in values
        and not table.parts
        and "label" not in used
        and _starts_with_labels(table, options)
    ):
        used |= {"label": [0]} if options.wants_labels else {}
        values, described[0] = values[1:], "label"
    if len(series) > 1:
        if options.features_per_frame not in (None, len(series)):
            raise UnsuitedOption(
                f"{table.name} has the features {listed(list(series))} by its header. Leave out "
                "features_per_frame.",
                "features_per_frame",
            )
        names = list(series)
        names = [names[i] for i in find_features(table.name, names, options.features or names)]
    if series:
        columns = [series[name] for name in names or series]
        steps = list(columns[0])  # in the file's order, unless that is t1, t10, t2
        steps = steps if steps == sorted(steps, reverse=True) else sorted(steps)
        values = [column[step] for step in steps for column in columns]
    if not values:
        raise InputError(f"{table.name} has no columns of values, only {listed(table.names)}.")
    rest, stems = sorted({*roles.others} - {*values, *described}), set(map(name_key, series))
    if bare := [table.names[i] for i in rest if name_key(table.names[i]) in stems - {*_STEP_NAMES}]:
        raise InputError(  # pandas renames repeated columns to x, x.1, x.2
            f"{table.name}: the column {listed(bare)} is named like the steps beside it, but has "
            "no number. Number it, or list it in ignore_columns (--data.ignore_columns). If each "
            "frame has several columns, set features_per_frame (--data.features_per_frame)."
        )
    if options.features is None and rest:
        warn(
            f"{table.name}: left out as no part of a row's sequence: "
            f"{listed([table.names[i] for i in rest])}."
        )
    if options.features_per_frame and not names:
        if len(values) == options.features_per_frame:  # then a row is a frame
            return None
        values = _frame_by_frame(table, values, options.features_per_frame, options)
    if not stated and series and next(iter(series)).lower() not in ("", *_STEP_NAMES):
        warn(
            f"{table.name}: each row is read as one sequence. If it is a frame, set layout='long'."
        )
    described |= dict.fromkeys(values, "value")
    return replace(roles, used=used, others=values, described=described), names


def _repeats_a_name(table: Table, positions: list[int], series: dict[str, Any]) -> bool:
    """Tell whether names repeat the way pandas numbers them: x, y, x.1, y.1."""
    return any(table.names[i] in series for i in positions)


def _frame_by_frame(table: Table, values: list[int], features: int, options: Options) -> list[int]:
    """Order the columns of rows that have several `features` in each frame."""
    if len(values) % features:
        raise UnsuitedOption(
            f"{table.name} has {len(values)} columns of values, which make no whole frames of "
            f"{features}. Correct features_per_frame, name the label_column, or list others in "
            "ignore_columns.",
            "features_per_frame",
        )
    if not options.channels_first:
        return values
    return np.reshape(values, (features, -1)).T.ravel().tolist()


def _series(table: Table, positions: list[int]) -> dict[str, dict[float, int]]:
    """Find each feature's column at each step, if most are named like x0, x1, y0, y1."""
    series: dict[str, dict[float, int]] = {}
    matches = {i: m for i in positions if (m := _NUMBERED.fullmatch(table.names[i].strip()[:100]))}
    for position, match in matches.items():
        stem = "" if match[3] and match[1].lower() in _STEP_NAMES else match[1].strip("_. ")
        series.setdefault(stem + match[3], {})[float(match[2])] = position
    steps = {frozenset(columns) for columns in series.values()}
    complete = len(steps) == 1 and sum(map(len, series.values())) == len(matches)
    return series if complete and 2 * len(matches) > len(positions) else {}


def _starts_with_labels(table: Table, options: Options) -> bool:
    """Tell whether the first column holds labels. Among whole numbers, only repeats show it."""
    if not _is_discrete(table):
        return False
    whole = all(table.column(i).dtype.kind in "iu" for i in range(min(len(table.names), 4)))
    doubtful = whole and 2 * table.column(0).nunique() > len(table.cells) + 1 - (
        len(table.cells) == 1
    )
    if doubtful and not _ARCHIVE_NAME.search(table.name):
        if not options.wants_labels:
            return False
        warn(
            f"{table.name}: column '1' is taken as the label. If another is, "
            "name it as label_column."
        )
    return True


def _looks_wide(
    table: Table, roles: Roles, series: dict[str, dict[float, int]], options: Options
) -> bool:
    rows = len(table.cells)
    if table.parts or "time" in roles.used or len(roles.others) < 3:
        return False
    if table.named:
        if len(series) != 1 or len(next(iter(series.values()))) < 3:
            return False
        if "id" in roles.used:
            return len(set(zip(*map(table.texts, roles.used["id"]), strict=True))) == rows > 1
        labelled = any(name_key(name) == name_key(options.label_column) for name in table.names)
        return labelled and next(iter(series)).lower() in _STEP_NAMES and options.features is None
    if roles.used or options.features is not None or not _is_discrete(table):
        return False
    if _ARCHIVE_NAME.search(table.name):
        return True
    first, second = (table.column(position).to_numpy() for position in (0, 1))
    few = (
        first.dtype.kind in "if"
        and 1 < len(set(first)) <= (rows + 1) // 2
        and abs(first).max() < 1000
    )
    if few and second.dtype.kind == "f" and len(roles.others) > min(rows, 15):
        raise InputError(
            f"{table.name} may hold one sequence, or a label and then a sequence in each row, as "
            "in the UCR archive. Set layout='long' or 'wide' (--data.layout)."
        )
    return False


def _is_discrete(table: Table) -> bool:
    """Tell whether the first column can hold labels: whole numbers, or text."""
    first = table.column(0).to_numpy()
    if first.dtype.kind in "iuf":
        return bool(np.isfinite(first).all() and (first % 1 == 0).all())
    return not any(FRACTION.fullmatch(text.strip()) for text in table.texts(0))
