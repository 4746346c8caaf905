"""How the times in a table of events convert to those of its recordings."""

import re
from dataclasses import dataclass

import numpy as np

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.time_units import unix_unit
from lightning_rvsml.data.readers.axis import Axis
from lightning_rvsml.data.readers.event_tables import ListedEvents
from lightning_rvsml.data.readers.recordings import shown

_DAY = 86_400 * 10**9  # nanoseconds
# Events in seconds on a clock in milliseconds end within its first thousandth.
_SQUEEZED = 1 / 500
_OWN, _FIRST_FRAME, _MIDNIGHT = "", " from the first frame", " of the day"
_UNIT_NAMES = {1e-9: "nanoseconds", 1e-6: "microseconds", 1e-3: "milliseconds", 1.0: "seconds"}
_UNIT_NAMES |= {60.0: "minutes", 3600.0: "hours", 86400.0: "days"}


@dataclass(frozen=True)
class Conversion:
    """A factor from the events' unit to the recordings', and what the events count from."""

    scale: float = 1.0
    origin: str = _OWN
    spelled: str = ""  # for messages

    def offsets(self, events: ListedEvents, rows: np.ndarray, axis: Axis) -> np.ndarray:
        """Return the starts and stops of `rows`, (2, rows), from the first frame of `axis`."""
        values = events.starts.values[rows]
        starts = values if self.scale == 1 else values * self.scale
        if self.origin == _OWN:
            starts = starts - axis.values[0]
        elif self.origin == _MIDNIGHT:  # an earlier time of day is on the next day
            starts = (starts - axis.values[0] % _DAY + axis.margin) % _DAY - axis.margin
        return np.stack([starts, starts + events.lengths[rows] * self.scale])


def conversion(events: ListedEvents, axes: dict[int, Axis]) -> Conversion:
    """Choose the conversion that puts the events inside their recordings.

    A unit that a name does not state is the other side's, or else seconds, or that of a Unix time.
    `axes` holds the times of some recordings by their position, all of one kind and unit.
    """
    axis, starts = next(iter(axes.values())), events.starts
    rows = {owner: np.flatnonzero(events.owners == owner) for owner in axes}
    choices = _choices(events, axis)
    if not choices:
        raise InputError(
            f"{events.place(0)}: the start is another kind of time, or of time zone, than the "
            f"recording's, which runs from {axis.ends[0]} to {axis.ends[1]}. Write both alike."
        )

    def is_squeezed(choice: Conversion) -> bool:
        stops = ((choice.offsets(events, rows[i], one)[1], one) for i, one in axes.items())
        is_guess = starts.unit is None or axis.unit is None
        return is_guess and all(0 < own.max() < _SQUEEZED * one.span for own, one in stops)

    def fits(choice: Conversion) -> bool:
        lengths = events.lengths[np.concatenate(list(rows.values()))] * choice.scale
        if not lengths.any() or np.median(lengths[lengths != 0]) < axis.step / 2:
            return False
        return all(_lies_inside(choice, events, rows[i], one) for i, one in axes.items())

    fitting = [choice for choice in choices if fits(choice) and not is_squeezed(choice)]
    name = f"{events.table.name}: {shown(events.table.names[events.position])}"
    if not fitting and is_squeezed(choices[0]):
        raise InputError(
            f"{name} may have another unit than the recording's {shown(axis.name)}, since all "
            "events lie at its very start. State the unit in both names, as in start_s and time_ms."
        )
    if len(fitting) > 1 and starts.unit is not None:
        raise InputError(
            f"{name} may be {fitting[0].spelled} or {fitting[1].spelled}. Write numbers, and state "
            "the unit in the names of both tables, as in start_s and time_s; or write whole dates."
        )
    chosen = (fitting or choices)[0]
    if fitting and (chosen.scale != choices[0].scale or chosen.origin == _FIRST_FRAME):
        if _may_count_frames(events, axes):
            raise InputError(
                f"{name} may be {chosen.spelled}, or count frames. Say which in the names, as in "
                "start_s and stop_s, or start_frame and stop_frame."
            )
        warn(f"{name} is read as {chosen.spelled}, since only that fits the recordings.")
    return chosen


def _may_count_frames(events: ListedEvents, axes: dict[int, Axis]) -> bool:
    """Tell whether the starts are integers that fit as frames, under a name that allows it."""
    starts = events.starts
    timed = starts.unit or re.search("time|onset", starts.name, re.IGNORECASE)
    if timed or starts.values.dtype.kind == "f":
        return False
    stops = starts.values + events.lengths
    return all(stops[events.owners == i].max() <= len(axis.values) for i, axis in axes.items())


def _lies_inside(choice: Conversion, events: ListedEvents, rows: np.ndarray, axis: Axis) -> bool:
    starts, stops = choice.offsets(events, rows, axis)
    # Events that reach into the recording's own numbers are meant in those.
    if choice.origin == _FIRST_FRAME and not axis.is_date and stops.max() > axis.values[0]:
        return False
    return bool(starts.min() >= -axis.margin and 0 < stops.max() <= axis.span + axis.margin)


def _choices(events: ListedEvents, axis: Axis) -> list[Conversion]:
    """List the possible conversions, the plainest first."""
    starts, kinds = events.starts, {events.starts.kind, axis.kind}
    # A Unix time says nothing about a date whose zone is unknown.
    origins = [_OWN] if len(kinds) == 1 or "date" not in kinds else []
    origins += [_MIDNIGHT] if (starts.kind, axis.kind) == ("duration", "date") else []
    origins += [] if starts.is_date else [_FIRST_FRAME]
    units = [(unit, _UNIT_NAMES[unit]) for unit in _units(starts, axis)]
    if starts.kind != "number":
        units = [(1e-9, "a time")]
        if all(re.fullmatch(r"\d+:\d\d", t.strip()) for t in events.table.texts(events.position)):
            units = [(1e-9, "minutes:seconds"), (60e-9, "hours:minutes")]
    found: dict[tuple[float, str], Conversion] = {}
    for origin in origins:
        for own in _units(axis, starts):
            assumed = "" if axis.unit else f" on a clock in {_UNIT_NAMES[own]}"
            for unit, spelled in units:
                choice = Conversion(unit / own, origin, spelled + origin + assumed)
                found.setdefault((choice.scale, origin), choice)
    return list(found.values())


def _units(own: Axis, other: Axis) -> list[float]:
    if own.unit:
        return [own.unit]
    borrowed = other.unit if other.kind == "number" else None
    return list(filter(None, [borrowed, 1.0, unix_unit(float(own.values[0]))]))
