"""What belongs together in a labelled set, and the splits that keep it together."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.holdout import assign_folds, hold_out
from lightning_rvsml.core.overlaps import overlapping, pauses_between
from lightning_rvsml.core.time_units import unix_unit

Unit = Literal["groups", "sessions", "recordings", "stretches", "sequences"]
Masks = tuple[np.ndarray, np.ndarray]  # of the members to learn from, and of those held out

_BREAK = 10  # times the usual wait from one sequence to the next; a longer pause ends a session
_LONGER_BREAK = 4  # times the next shorter one; such breaks make a coarser kind of session
_STRETCHES = 4  # of each class, where one unit at a time is left out
_MOSTLY = 0.9  # of the sequences follow each other without overlap, if they are on one clock
_LEAST_ELSEWHERE = 0.1  # of a class, outside its largest session or recording


@dataclass(frozen=True, eq=False)
class Division:
    """The units that a split holds out whole: the first of these kinds that most classes span.

    - "groups", such as people.
    - "sessions", between which the clock shows a long pause.
    - "recordings": sequences that share frames, with each other sequence on its own.
    - "stretches" of each class's recordings, in their order.
    - "sequences", if nothing belongs together, or nothing else can be held out.

    Attributes:
        unit: The kind.
        numbers: (members,) the unit of each, from 0. With stretches, copies have one number.
        parted: The coarser kinds that the data has, but that cannot be held out.
        labels: (members,) class indices.
        lines: Lists of (members, 2) spans, which overlap where members share frames: those of
            `find_places` and, before them, the times if those show windows.
    """

    unit: Unit
    numbers: np.ndarray
    parted: tuple[Unit, ...]
    labels: np.ndarray
    lines: tuple[np.ndarray, ...]

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        places: np.ndarray,
        groups: np.ndarray | None,
        spans: np.ndarray | None,
    ) -> "Division":
        """Choose the units. `spans` are the (members, 2) times of the first and the last frame."""
        parted: dict[Unit, None] = {}
        lines = (spans, places) if spans is not None and are_windows(spans) else (places,)
        for unit, numbers in _candidates(lines, groups, spans):
            least = _LEAST_ELSEWHERE if unit in ("sessions", "recordings") else 0
            if most_classes_span(labels, numbers, least):
                parted.pop(unit, None)
                # Different people may well be recorded at the same time.
                return cls(
                    unit, numbers, tuple(parted), labels, lines[-1:] if unit == "groups" else lines
                )
            parted[unit] = None
        return cls("sequences", np.arange(len(labels)), tuple(parted), labels, ())

    def split(self, fraction: float, seed: int) -> Masks:
        """Hold out about `fraction` of each class."""
        if self.unit == "stretches":
            return self._apart(self._along() >= 1 - fraction - 1e-9)
        if (firsts := self._stand_ins()) is not None:
            return self._apart(hold_out(self.labels[firsts], fraction, seed)[self.numbers])
        held = hold_out(self.labels, fraction, seed, self.numbers)
        if not held.any():  # each unit has a class of its own
            held = self._folds(max(round(1 / fraction), 2), seed) == 0
        return self._apart(held)

    def folds(self, count: int, seed: int) -> list[Masks]:
        """Hold out each of `count` folds in turn, or of fewer if there are fewer units."""
        if not 2 <= count <= len(self.labels):
            raise InputError(
                f"folds must be from 2 to the number of sequences, {len(self.labels)}, not {count}."
            )
        folds = self._folds(count, seed)
        pairs = (self._apart(folds == fold) for fold in range(count))
        return [(rest, held) for rest, held in pairs if held.any()]

    def units(self) -> np.ndarray:
        """Number the members so that those which are left out together are alike."""
        if self.unit == "stretches":
            return np.unique(
                self.labels * _STRETCHES + self._folds(_STRETCHES, 0), return_inverse=True
            )[1]
        return self.numbers

    def clusters(self) -> np.ndarray:
        """Number the members so that a score may take different numbers for independent."""
        if self.unit == "stretches":
            line = self.lines[0]
            return ((line[:, 0] - line.min()) // np.median(np.diff(line))).astype(int)
        return self.numbers

    def _folds(self, count: int, seed: int) -> np.ndarray:
        if self.unit == "stretches":
            return (self._along() * count + 1e-9).astype(np.int64)
        count = min(count, int(self.numbers.max()) + 1)
        if (firsts := self._stand_ins()) is not None:
            return assign_folds(self.labels[firsts], count, seed)[self.numbers]
        return assign_folds(self.labels, count, seed, self.numbers)

    def _stand_ins(self) -> np.ndarray | None:
        """Give a member of each unit, if most units are single sequences that can be dealt out."""
        _, firsts, sizes = np.unique(self.numbers, return_index=True, return_counts=True)
        return firsts if self.unit in ("recordings", "sequences") and np.median(sizes) < 2 else None

    def _along(self) -> np.ndarray:
        """Give the share of each member's class that starts before it."""
        keys = self.labels * len(self.labels) + self.numbers
        ordered = np.sort(keys)
        before = np.searchsorted(ordered, keys) - np.searchsorted(ordered, keys - self.numbers)
        return before / np.bincount(self.labels)[self.labels]

    def _apart(self, held: np.ndarray) -> Masks:
        """Learn from nothing that shares frames with the held-out part, yet from every class."""
        while True:
            rest = ~held & ~self._sharing_with(held)
            lost = ~np.isin(self.labels, self.labels[rest])
            if not lost.any():
                return rest, held
            held = held & ~lost & ~self._sharing_with(lost & ~held)

    def _sharing_with(self, members: np.ndarray) -> np.ndarray:
        return np.any([members, *(overlapping(line, line[members]) for line in self.lines)], 0)


def on_one_clock(spans: np.ndarray) -> bool:
    """Tell whether (members, 2) times go on from one member to the next, and do not start anew."""
    return len(spans) > 1 and bool((pauses_between(spans)[1] >= 0).mean() >= _MOSTLY)


def are_windows(spans: np.ndarray) -> bool:
    """Tell whether (members, 2) times overlap because they are of one recording, not by chance."""
    if len(spans) < 3 or np.isnan(spans).any():
        return False
    order, pauses = pauses_between(spans)
    strides = np.diff(spans[order, 0])
    regular = np.isclose(strides, np.median(strides), rtol=0.01).mean() >= 0.75
    is_dated = unix_unit(spans.min()) is not None
    return bool((pauses < 0).any() and (strides > 0).mean() >= _MOSTLY and (regular or is_dated))


def sessions(spans: np.ndarray) -> Iterator[np.ndarray]:
    """Yield each (members,) numbering of sessions that (members, 2) times show, coarsest first.

    Members without a time, whose spans are NaN, count as one further session.
    """
    timed = np.flatnonzero(~np.isnan(spans[:, 0]))
    if len(timed) < 2:
        return
    order, pauses = pauses_between(spans[timed])
    waits, durations = np.diff(spans[timed[order], 0]), np.diff(spans[timed])
    usual = max(np.quantile(waits, 0.5, method="lower"), np.median(durations))
    breaks = np.sort(pauses[pauses > _BREAK * usual])[::-1]
    for shortest in breaks[breaks > _LONGER_BREAK * np.append(breaks[1:], 0)]:
        numbers = np.full(len(spans), (pauses >= shortest).sum() + 1)
        numbers[timed[order]] = np.r_[0, pauses >= shortest].cumsum()
        yield numbers


def _candidates(
    lines: tuple[np.ndarray, ...], groups: np.ndarray | None, spans: np.ndarray | None
) -> Iterator[tuple[Unit, np.ndarray]]:
    if groups is not None:
        # An enrolled sequence has an empty name, and is a group of its own.
        named = np.unique(groups, return_inverse=True)[1]
        named = np.where(groups.astype(str) == "", len(groups) + np.arange(len(groups)), named)
        yield "groups", np.unique(named, return_inverse=True)[1]
    if spans is not None:
        yield from (("sessions", numbers) for numbers in sessions(spans))
    chains = []
    for line in lines:
        order, pauses = pauses_between(line)
        chains.append(np.r_[0, pauses >= 0].cumsum()[order.argsort()])
    # Whatever links the chosen units in the other way is left out of training.
    recordings = min(chains, key=np.max)
    if recordings.max() < len(recordings) - 1:
        yield "recordings", recordings
        yield "stretches", np.unique(lines[0][:, 0], return_inverse=True)[1]


def most_classes_span(labels: np.ndarray, numbers: np.ndarray, least: float = 0) -> bool:
    """Tell whether most classes have more than the share `least` outside their largest unit."""
    pairs, counts = np.unique(labels * len(labels) + numbers, return_counts=True)
    sizes = np.bincount(labels)
    largest = np.zeros_like(sizes)
    np.maximum.at(largest, pairs // len(labels), counts)
    return bool(2 * (sizes - largest > least * sizes).sum() > (sizes > 1).sum())
