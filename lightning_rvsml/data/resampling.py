"""Bringing the sequences of a set that have times to one sampling step."""

from dataclasses import replace

import numpy as np
import torch

from lightning_rvsml.core.errors import warn
from lightning_rvsml.core.events import Span, Times
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.core.timing import Clock, Piece, Step, check_unit, common_step

_FEWEST_FRAMES = 10


class Timed:
    """A set as it was read, with the clocks of its members. Messages call it `name`."""

    def __init__(self, found: SequenceSet, name: str) -> None:
        self._found, self._name = found, name
        self._clocks = [None if times is None else Clock(times) for times in found.times or ()]

    def step(self) -> Step | None:
        """Give the step that most members have. A few frames each are visits, and no samples."""
        if self._found.lengths.median() < _FEWEST_FRAMES:
            return None
        return common_step(filter(None, self._clocks))

    def as_sequences(self, step: Step | None) -> SequenceSet:
        """Resample the members to a `step`, and close their gaps. Of the times, spans are kept."""
        if not self._clocks:
            return self._found
        stated = self._found.spans
        found = replace(self._found, times=None, spans=self._spans() if stated is None else stated)
        if step is None or not self._changes(pieces := self._pieces(step), step, "are closed"):
            return found
        pairs = zip(found.sequences(), pieces, strict=True)
        frames = [np.concatenate([one.frames_of(x.numpy()) for one in own]) for x, own in pairs]
        return _with_frames(found, frames)

    def as_recordings(self, step: Step | None) -> SequenceSet:
        """Resample continuous recordings and their events, and make a member of each piece."""
        if not self._clocks:
            return self._found
        found = replace(self._found, spans=self._spans())
        if not self._changes(
            pieces := self._pieces(step), step, "part them, so no event spans one"
        ):
            return found
        assert found.times is not None and found.spans is not None
        owners, source = np.arange(len(found)).repeat(list(map(len, pieces))), found.sequences()
        parts = list(zip(owners.tolist(), (one for own in pieces for one in own), strict=True))
        return replace(
            _with_frames(found, [one.frames_of(source[i].numpy()) for i, one in parts]),
            labels=found.labels[owners],
            ids=[found.ids[i] for i in owners],
            groups=None if found.groups is None else found.groups[owners],
            events=found.events and [_events_in(one, found.events[i]) for i, one in parts],
            times=[_times_in(one, found.times[i]) for i, one in parts],
            spans=np.array([_span(self._clocks[i], one.first, one.stop) for i, one in parts]),
        )

    def _spans(self) -> np.ndarray:
        return np.array([_span(clock, 0, 0) for clock in self._clocks])

    def _pieces(self, step: Step | None) -> list[list[Piece]]:
        clocks = list(filter(None, self._clocks))
        if step is not None:
            check_unit(clocks, step, self._name)
            if strays := [clock for clock in clocks if not clock.suits(step)]:
                warn(
                    f"{len(strays):,} of the sequences of {self._name} have a step such as "
                    f"{common_step(strays)}, far from the training step of {step}. That may be "
                    "another unit of time, so they are not resampled."
                )
        members = zip(self._clocks, self._found.ids, self._found.lengths.tolist(), strict=True)
        return [
            clock.pieces(step, f"Sequence {name!r} of {self._name}") if clock else [Piece(0, size)]
            for clock, name, size in members
        ]

    def _changes(self, pieces: list[list[Piece]], step: Step | None, about_gaps: str) -> bool:
        """Tell whether any member changes, and say how."""
        changed = [
            clock
            for clock, own in zip(self._clocks, pieces, strict=True)
            if clock and any(one.positions is not None for one in own)
        ]
        parted = sum(len(own) > 1 for own in pieces)
        among = f"of the {len(pieces):,} sequences of {self._name}"
        if changed:
            say_resampled(f"{len(changed):,} {among}", common_step(changed), step)
        if parted:
            warn(f"The times of {parted:,} {among} have long gaps. These {about_gaps}.")
        return bool(changed or parted)


def pieces_of(times: Times, step: Step | None, name: str) -> list[Piece]:
    """Plan the pieces of one continuous recording, and say if they differ from it."""
    clock = Clock(times)
    if step is not None:
        check_unit([clock], step, name)
    pieces = clock.pieces(step, name)
    if any(one.positions is not None for one in pieces):
        say_resampled(name, clock.step, step)
    if len(pieces) > 1:
        warn(f"The times of {name} have long gaps. These part it, so no event spans one.")
    return pieces


def say_resampled(what: str, own: Step | None, step: Step | None) -> None:
    """Say in one line that frames were resampled from their `own` step to the training `step`."""
    same = own is None or step is None or abs(own.value / step.value - 1) < 0.04
    cause = "uneven steps" if same else f"a step of {own}"
    warn(f"Resampled {what} from {cause} to the training step of {step} between frames.")


def _with_frames(found: SequenceSet, frames: list[np.ndarray]) -> SequenceSet:
    source = Sequences.from_frames(np.concatenate(frames), list(map(len, frames)))
    return replace(found, source=source, rows=torch.arange(len(frames)))


def _span(clock: Clock | None, first: int, stop: int) -> np.ndarray:
    return np.full(2, np.nan) if clock is None else clock.span(first, stop)


def _events_in(piece: Piece, events: list[Span]) -> list[Span]:
    borders = piece.new_borders(np.array([span[:2] for span in events], int).reshape(-1, 2))
    return [(a, b, c) for (a, b), (*_, c) in zip(borders.tolist(), events, strict=True) if a < b]


def _times_in(piece: Piece, times: Times | None) -> Times | None:
    if times is None:
        return None
    own = times[piece.first : piece.stop]
    return own if piece.positions is None else own[piece.positions.round().astype(int)]
