"""The events of continuous recordings: from a table beside them, and cut out as sequences."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePosixPath

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.events import Span
from lightning_rvsml.io.cells import NumberParser
from lightning_rvsml.io.keys import Keys
from lightning_rvsml.io.options import Options, UnsuitedOption
from lightning_rvsml.io.recordings import Recordings, Table, listed, name_key, shown
from lightning_rvsml.io.times import column_times, typed

RECORDING_COLUMNS = ("id", "file", "filename", "recording")
_BORDERS = {"start": "start|begin|onset", "stop": "stop|end|offset"}
_QUALIFIERS = r"[ _-]?(time|frame)? ?(\(.*\))?"
_SUFFIX = re.compile(r"\.[a-z]\w*(\.gz)?$")
_UNITS = "Start and stop are in the recording's own time or, if it has none, count frames from 0."


def with_events(found: Recordings, table: Table, options: Options) -> Recordings:
    """With the events that the table lists in place of any others."""
    numbers = NumberParser(options.decimal, table.separator)
    owners, rows = _owners(found, table), np.arange(len(table.cells))
    borders = (_column(table, role, f"({names}){_QUALIFIERS}") for role, names in _BORDERS.items())
    starts, stops = (
        typed(column_times(table, i, rows, numbers, options), table.column(i), options)
        for i in borders
    )
    numbers.finish()
    labels = Keys.of(table, [_column(table, "label", re.escape(name_key(options.label_column)))])
    spans: list[list[tuple[Span, int]]] = [[] for _ in found.ids]
    for row in np.flatnonzero(owners >= 0).tolist():
        owner, place = owners[row], f"{table.name}, row {table.cells.index[row]}"
        times = found.times[owner] if found.times else None
        times = np.arange(len(found.sequences[owner])) if times is None else times
        if label := labels.texts[labels.codes[row]]:
            spans[owner].append(((*_frames(times, starts[row], stops[row], place), label), row))
    for own in spans:
        own.sort(key=lambda pair: pair[0][0])
        for (before, first), (after, second) in pairwise(own):
            if after[0] < before[1]:
                raise InputError(
                    f"{table.name}: the events in rows {table.cells.index[first]} and "
                    f"{table.cells.index[second]} overlap, but a frame has one label. Shorten one."
                )
    return replace(found, events=[[span for span, _ in own] for own in spans])


def as_wanted(found: Recordings, options: Options, source: str) -> Recordings:
    """Continuous recordings, whole or cut."""
    if not options.wants_labels:
        return found
    if found.events is None:
        raise UnsuitedOption(
            f"{source} has no labels for its frames. Give them in the column "
            f"{options.label_column!r} (--data.label_column names another), or name a table of "
            "start, stop and label as events (--data.events).",
            "cut_events",
        )
    found = without_background(found, options.background)
    return found if options.wants_stream else _cut_out(found, source)


def without_background(found: Recordings, background: str | None) -> Recordings:
    if background is None or found.events is None:
        return found
    key = name_key(str(background))
    return replace(
        found, events=[[s for s in own if name_key(str(s[2])) != key] for own in found.events]
    )


def _cut_out(found: Recordings, source: str) -> Recordings:
    """Each event as a sequence, whose id is that of its recording and its first frame."""
    spans = [(i, *span) for i, own in enumerate(found.events or ()) for span in own]
    if not spans:
        raise InputError(f"{source} has no labelled frame, so there is nothing to cut out.")
    whole = all(b - a == len(found.sequences[i]) for i, a, b, _ in spans)
    return replace(
        found,
        sequences=[found.sequences[i][a:b] for i, a, b, _ in spans],
        ids=[found.ids[i] if whole else f"{found.ids[i]}:{a}" for i, a, _, _ in spans],
        labels=[label for *_, label in spans],
        groups=found.groups and [found.groups[i] for i, *_ in spans],
        origins=None,
        events=None,
        times=None,
    )


def _column(table: Table, role: str, pattern: str) -> int:
    matches = [i for i, name in enumerate(table.names) if re.fullmatch(pattern, name_key(name))]
    if len(matches) != 1:
        raise InputError(
            f"{table.name} must have one column {role!r}, but has {listed(table.names)}. A table "
            "of events has start, stop and label, and id if there are several recordings."
        )
    return matches[0]


def _owners(found: Recordings, table: Table) -> np.ndarray:
    """The recording of each row, or -1. A file may be named without its folder or its suffix."""
    if len(found.ids) == 1 and not {*map(name_key, table.names)} & {*RECORDING_COLUMNS}:
        return np.zeros(len(table.cells), int)
    keys = Keys.of(table, [_column(table, "id", "|".join(RECORDING_COLUMNS))])
    spellings = [_spellings(str(one)) for one in found.ids]
    uses = Counter(spelling for own in spellings for spelling in own)
    places = {spelling: i for i, own in enumerate(spellings) for spelling in own}
    places |= {name_key(str(one)): i for i, one in enumerate(found.ids)}
    owners, exact = [], {name_key(str(one)) for one in found.ids}
    for text in keys.texts:
        key = name_key(text).replace("\\", "/")
        key = key if key in places else _SUFFIX.sub("", key)
        if uses[key] > 1 and key not in exact:
            raise InputError(f"{table.name}: {shown(text)} fits several files. Add its folder.")
        owners.append(places.get(key, -1))
    if absent := [text for text, owner in zip(keys.texts, owners, strict=True) if owner < 0]:
        problem = f"{table.name} lists {listed(absent)}, but the recordings are"
        problem += f" {listed(list(map(str, found.ids)))}."
        if len(absent) == len(owners):
            raise InputError(f"{problem} Name them alike.")
        warn(f"{problem} Those rows are left out.")
    return np.array(owners)[keys.codes]


def _spellings(name: str) -> set[str]:
    whole = name_key(name)
    paths = {whole, _SUFFIX.sub("", whole)}
    return paths | {PurePosixPath(path).name for path in paths}


def _frames(times: np.ndarray, start: np.generic, stop: np.generic, place: str) -> tuple[int, int]:
    """Those from `start` up to, but not including, `stop`."""
    if len({one.dtype.kind if one.dtype.kind in "mM" else "" for one in (times, start, stop)}) > 1:
        raise InputError(
            f"{place}: {start} is not a time like the recording's {times[0]}. {_UNITS}"
        )
    first, last = np.searchsorted(times, [start, stop]).tolist()
    if first >= last:
        raise InputError(
            f"{place}: no frame lies from {start} to before {stop}; the recording runs from "
            f"{times[0]} to {times[-1]}. {_UNITS}"
        )
    return first, last
