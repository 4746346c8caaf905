"""The events of continuous recordings: from a table beside them, and cut out as sequences."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.events import Span, Times, typical_step
from lightning_rvsml.data.readers.cells import MISSING, NumberParser
from lightning_rvsml.data.readers.clocks import LEFT_OUT
from lightning_rvsml.data.readers.keys import Keys
from lightning_rvsml.data.readers.options import Options, UnsuitedOption
from lightning_rvsml.data.readers.recordings import (
    Recordings,
    Table,
    as_integer,
    listed,
    name_key,
    shown,
    spelled_alike,
)
from lightning_rvsml.data.readers.times import column_times, typed

RECORDING_COLUMNS = ("file", "filename", "recording", "id")
_BORDERS = {"start": "start|begin|onset", "stop": "stop|end|offset"}
_QUALIFIERS = r"[ _-]?(time|frame)? ?(\(.*\))?"
_SUFFIX = re.compile(r"\.[a-z]\w*(\.gz)?$")
_UNITS = (
    "Start and stop are in the recording's own time, which time_column names. Without one, or as "
    "start_frame and stop_frame, they count frames from 0."
)


def events_path(recordings: str | Path, events: str) -> Path:
    """Locate a table of events. A bare name is looked for where the recordings are."""
    path, place = Path(events).expanduser(), Path(recordings).expanduser()
    return (place if place.is_dir() else place.parent) / path if path.name == events else path


def with_events(found: Recordings, table: Table, options: Options) -> Recordings:
    """Replace the recordings' events with the ones that the table lists."""
    numbers, rows = NumberParser(options.decimal, table.separator), np.arange(len(table.cells))
    borders = [_column(table, role, f"({names}){_QUALIFIERS}") for role, names in _BORDERS.items()]
    starts, stops = (
        typed(column_times(table, i, rows, numbers, options), table.column(i), options)
        for i in borders
    )
    numbers.finish()
    labels = Keys.of(table, [_column(table, "label", re.escape(name_key(options.label_column)))])
    owners, events = _owners(found, table, options), []
    labelled = (np.array(labels.texts) != "")[labels.codes]
    for owner in range(len(found.ids)):
        own = rows[(owners == owner) & labelled]
        axis = _axis(found, owner, table, borders[0], starts)
        first, last = _frames(axis, starts[own], stops[own], table, own)
        order = first.argsort(kind="stable")
        first, last, own = first[order], last[order], own[order]
        clashes = np.flatnonzero(first[1:] < last[:-1])
        if len(clashes):
            one, other = table.cells.index[own[clashes[0] :][:2]]
            raise InputError(
                f"{table.name}: the events in rows {one} and {other} overlap, but a frame has one "
                "label. Shorten one."
            )
        texts = [labels.texts[code] for code in labels.codes[own]]
        events.append(list(zip(first.tolist(), last.tolist(), texts, strict=True)))
    return replace(found, events=events)


def as_wanted(found: Recordings, options: Options, source: str) -> Recordings:
    """Drop the background of continuous recordings, and cut out their events if asked to."""
    if not options.wants_labels:
        return found
    if found.events is None:
        raise UnsuitedOption(
            f"{source} has no labels for its frames. Give them in the column "
            f"{options.label_column!r} (--data.label_column names another), or name a table of "
            "start, stop and label as events (--data.events).",
            "cut_events",
        )
    found = replace(found, events=without_background(found.events, options.background, source))
    if "{label}" in (options.path_pattern or ""):
        _check_labels_of_paths(found)
    return found if options.wants_stream else _cut_out(found, source)


def without_background(
    events: list[list[Span]], background: str | None, source: str
) -> list[list[Span]]:
    """Drop each recording's events whose label is `background` or spells a missing value."""

    def key(label: object) -> object:
        text = name_key(str(label))
        return text if (number := as_integer(text)) is None else number

    keys = {label: key(label) for own in events for *_, label in own}
    if background is not None and key(background) not in keys.values():
        warn(f"{source} has no label {background!r}, which background names.")
    dropped = {*MISSING, *([] if background is None else [key(background)])}
    return [[span for span in own if keys[span[2]] not in dropped] for own in events]


def _check_labels_of_paths(found: Recordings) -> None:
    for name, label, events in zip(found.ids, found.labels or (), found.events or (), strict=False):
        if others := [own for *_, own in events if not spelled_alike(label, str(own))]:
            raise InputError(
                f"{name} has an event {shown(str(others[0]))}, but its path says {shown(label)}. "
                "Correct one, or write * for {label} in path_pattern (--data.path_pattern)."
            )


def _cut_out(found: Recordings, source: str) -> Recordings:
    """Make each event a sequence, whose id joins its recording's and its first frame."""
    spans = [(i, *span) for i, own in enumerate(found.events or ()) for span in own]
    if not spans:
        raise UnsuitedOption(f"{source} has no labelled frame to cut out.", "cut_events")
    times: list[Any] = found.times or [None] * len(found.ids)
    whole = all(b - a == len(found.sequences[i]) for i, a, b, _ in spans)
    return replace(
        found,
        sequences=[found.sequences[i][a:b] for i, a, b, _ in spans],
        ids=[found.ids[i] if whole else f"{found.ids[i]}:{a}" for i, a, _, _ in spans],
        labels=[label for *_, label in spans],
        **found.groups_at([i for i, *_ in spans]),
        origins=None,
        events=None,
        times=[None if times[i] is None else times[i][a:b] for i, a, b, _ in spans],
    )


def _column(table: Table, role: str, pattern: str) -> int:
    matches = [i for i, name in enumerate(table.names) if re.fullmatch(pattern, name_key(name))]
    if len(matches) != 1:
        raise InputError(
            f"{table.name} must have one column {role!r}, but has {listed(table.names)}. A table "
            "of events has start, stop and label, and id if there are several recordings."
        )
    return matches[0]


def _owners(found: Recordings, table: Table, options: Options) -> np.ndarray:
    """Find each row's recording, or -1. A file may be named without its folder or its suffix."""
    names = list(map(name_key, table.names))
    choices = [list(map(name_key, options.columns("id")))] * options.insists_on("id")
    choices += [[name] for name in RECORDING_COLUMNS]
    if (columns := next((one for one in choices if {*one} <= {*names}), None)) is None:
        if len(found.ids) > 1 or options.wants_event_ids:
            raise InputError(
                f"{table.name} serves several recordings, so it needs a column id or file that "
                f"names them; it has {listed(table.names)}."
            )
        return np.zeros(len(table.cells), int)
    keys = Keys.of(table, [names.index(name) for name in columns])
    exact = {name_key(str(one)): i for i, one in enumerate(found.ids)}
    places = defaultdict(list)
    for name, i in exact.items():
        for spelling in _spellings(name):
            places[spelling].append(i)
    owners = []
    for text in keys.texts:
        key = name_key(text).replace("\\", "/")
        fits = [exact[key]] if key in exact else places.get(key) or places[_SUFFIX.sub("", key)]
        if len(fits) > 1:
            raise InputError(f"{table.name}: {shown(text)} fits several files. Add its folder.")
        owners.append(fits[0] if fits else -1)
    unlisted = [str(found.ids[i]) for i in sorted({*range(len(found.ids))} - {*owners})]
    if absent := [text for text, owner in zip(keys.texts, owners, strict=True) if owner < 0]:
        problem = f"{table.name} lists {listed(absent)}, but the recordings are"
        problem += f" {listed(list(map(str, found.ids)))}."
        if unlisted:  # a misspelt name would turn that recording's events into background
            raise InputError(
                f"{problem} Name them alike. If {listed(unlisted)} has no events, give it a row "
                "whose label is empty."
            )
        warn(f"{problem} Those rows are left out.")
    if unlisted:
        warn(f"{table.name} has no row for {listed(unlisted)}, so all of that is background.")
    return np.array(owners)[keys.codes]


def _spellings(name: str) -> set[str]:
    paths = {name, _SUFFIX.sub("", name)}
    names = {PurePosixPath(path).name for path in paths}
    return paths | names | {str(int(one)) for one in names if re.fullmatch("[0-9]{1,18}", one)}


def _axis(found: Recordings, owner: int, table: Table, position: int, starts: Times) -> Times:
    """Return what the events' starts count in: the recording's times, or its frames."""
    import pandas as pd

    name, times = name_key(table.names[position]), found.times[owner] if found.times else None
    if times is not None and "frame" not in name:
        return times
    whole = starts.dtype.kind in "iuf" and (starts % 1 == 0).all()
    timed = re.search(r"time|\(", name) or LEFT_OUT in found.columns.values()
    if not whole or (timed and "frame" not in name):
        raise InputError(
            f"{table.name}: {shown(table.names[position])} may not count frames, but "
            f"{found.ids[owner]} has no time. {_UNITS}"
        )
    return pd.RangeIndex(len(found.sequences[owner]))


def _frames(
    times: Times, starts: Times, stops: Times, table: Table, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert each event's start and stop to its first frame and the frame after its last."""

    def kind(one: Times) -> tuple[str, bool]:
        return one.dtype.kind if one.dtype.kind in "mM" else "", getattr(one, "tz", None) is None

    def place(i: Any) -> str:
        return f"{table.name}, row {table.cells.index[rows[i]]}: from {starts[i]} to {stops[i]}"

    span = f"the recording runs from {times[0]} to {times[-1]}. {_UNITS}"
    if not len(rows):
        return rows, rows
    if not kind(times) == kind(starts) == kind(stops):
        raise InputError(f"{place(0)} is another kind of time, or of time zone; {span}")
    step = typical_step(times)
    slack = step / 1000 if "f" in times.dtype.kind + starts.dtype.kind else step * 0  # rounding
    first, last = (times.searchsorted(borders - slack) for borders in (starts, stops))
    if (empty := first >= last).any():
        raise InputError(f"{place(empty.argmax())} there is no frame; {span}")
    margin = (times[-1] - times[0]) / 10 + 2 * step
    if (beyond := (stops > times[-1] + margin) | (starts < times[0] - margin)).any():
        raise InputError(
            f"{place(beyond.argmax())} reaches far beyond its recording. Correct the unit, or "
            f"shorten the event; {span}"
        )
    return first, last
