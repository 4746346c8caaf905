"""The frames that the events of a table cover."""

import re
from collections import defaultdict

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.events import Span
from lightning_rvsml.data.readers.axis import Axis
from lightning_rvsml.data.readers.clocks import LEFT_OUT
from lightning_rvsml.data.readers.event_clocks import Conversion, conversion
from lightning_rvsml.data.readers.event_tables import ListedEvents, listed_events
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import Recordings, Table, shown

_UNITS = (
    "Start and stop are in the recording's own time, which time_column names. As start_frame and "
    "stop_frame they are the numbers in its column frame, if it has one. As start_row and "
    "stop_row they count from 0."
)
_SLIGHT_OVERLAP = 0.05  # of the shorter event


def spans_of(
    found: Recordings, members: list[int], table: Table, options: Options
) -> list[list[Span]]:
    """List the events of each of the recordings at `members`, for which the table is."""
    times = [found.times[i] if found.times else None for i in members]
    timed = all(own is not None for own in times)
    events = listed_events(table, [found.ids[i] for i in members], options, timed=timed)
    spans: list[list[Span]] = [[] for _ in members]
    if events is None:
        return spans
    alike: dict[object, dict[int, Axis]] = defaultdict(dict)
    for owner in np.unique(events.owners).tolist():
        if times[owner] is None or events.counts:
            alike[None][owner] = _frame_numbers(found, members[owner], events)
        else:
            axis = Axis.of(times[owner])
            alike[axis.kind, axis.unit][owner] = axis
    points = np.zeros(len(events.owners), bool)
    for clock, axes in alike.items():
        chosen = conversion(events, axes) if clock else Conversion()
        for owner, axis in axes.items():
            rows = np.flatnonzero(events.owners == owner)
            borders = chosen.offsets(events, rows, axis)
            frames = _frames(events, rows, borders, axis)
            points[rows], kept = frames[0] == frames[1], frames[0] < frames[1]
            spans[owner] = _apart(events, rows[kept], borders[:, kept], frames[:, kept], axis.step)
    _report_points(events, points, options)
    return spans


def _frame_numbers(found: Recordings, member: int, events: ListedEvents) -> Axis:
    """Return the numbers by which the events name a recording's frames."""
    import pandas as pd

    name, rows = events.table.names[events.position], np.arange(len(found.sequences[member]))
    counters = (found.counters and found.counters[member]) or {}
    numbers, starts = counters.get(events.counts or "frame", rows), events.starts
    whole = starts.kind == "number" and not (np.r_[starts.values, events.lengths] % 1).any()
    # A plain "start" may mean a clock that was left out, or the rows rather than their numbers.
    unknown_clock = not counters and LEFT_OUT in found.columns.values()
    timed = starts.unit or re.search(r"time|\(", name, re.IGNORECASE) or unknown_clock
    timed = timed or events.in_seconds
    if not whole or (not events.counts and (timed or (numbers != rows).any())):
        raise InputError(
            f"{events.table.name}: {shown(name)} may not count frames, but {found.ids[member]} has "
            f"no time. {_UNITS}"
        )
    return Axis.of(pd.Index(numbers, name="frame"))


def _frames(events: ListedEvents, rows: np.ndarray, borders: np.ndarray, axis: Axis) -> np.ndarray:
    """Return each event's first frame and the frame after its last, (2, rows)."""
    (starts, stops), slack = borders, axis.step / 1000  # for rounding
    outside = (starts - slack > axis.span + axis.step) | (stops < 0)
    beyond = (stops > axis.span + axis.margin) | (starts < -axis.margin)
    problems = {
        "ends before it starts. Correct it, or name the column duration": stops < starts,
        "there is no frame": outside & (starts < stops),
        "reaches far beyond its recording. Correct the unit, or shorten the event": beyond,
    }
    for problem, wrong in problems.items():
        if wrong.any():
            event = rows[wrong.argmax()]
            raise InputError(
                f"{events.place(event)}: {events.written[event]} {problem}; the recording runs "
                f"from {axis.ends[0]} to {axis.ends[1]}. {_UNITS}"
            )
    return np.searchsorted(axis.values - axis.values[0], borders - slack)


def _apart(
    events: ListedEvents, rows: np.ndarray, borders: np.ndarray, frames: np.ndarray, step: float
) -> list[Span]:
    """Put events in order. Drop repeated ones, and end one where the next overlaps it slightly."""
    (starts, stops), (first, last) = borders, frames
    spans, before = list[Span](), 0
    for i in first.argsort(kind="stable").tolist():
        span = int(first[i]), int(last[i]), events.labels[rows[i]]
        if spans and span == spans[-1]:
            continue
        if spans and span[0] < spans[-1][1]:
            shorter = min(stops[i] - starts[i], stops[before] - starts[before])
            slight = max(_SLIGHT_OVERLAP * shorter, min(0.99 * step, shorter / 2))
            if stops[before] - starts[i] > slight or span[0] == spans[-1][0]:
                one, other = events.table.cells.index[rows[[before, i]]]
                raise InputError(
                    f"{events.table.name}: the events in rows {one} and {other} overlap, but a "
                    "frame has one label. Shorten one."
                )
            spans[-1] = spans[-1][0], span[0], spans[-1][2]
        spans.append(span)
        before = i
    return spans


def _report_points(events: ListedEvents, points: np.ndarray, options: Options) -> None:
    if not points.any():
        return
    place, label = events.place(int(points.argmax())), events.labels[points.argmax()]
    problem = f"{place}: there is no frame in the event {shown(label)}, as in a point in time"
    if points.all() and "*" not in str(options.events):
        raise InputError(f"{problem}, nor in any other. Give the events a length. {_UNITS}")
    warn(f"{problem}. Such events are skipped: {points.sum():,} of {len(points):,}.")
