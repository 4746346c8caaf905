"""Resampling a stream to a model's step as its chunks arrive."""

from bisect import bisect_left
from typing import Any

import numpy as np

from lightning_rvsml.core.events import Times
from lightning_rvsml.core.timing import GAP, Clock, Step, check_unit, interpolated
from lightning_rvsml.data.resampling import say_resampled

_PLAY = 2  # steps by which stamps may run ahead or behind, as jitter, before frames are changed
_OPENING = 256  # frames, by which the stream's own step is judged
_MOST_HELD = 4096  # frames that wait for the clock to move on
_MOST_MARKS = 8192


class Pacer:
    """Gives a stream's frames at a `step`, whatever the size of the chunks.

    Each time the clock has moved on by about a step, the frames since then are given: as they
    are while they keep up with the clock, and else resampled.
    """

    def __init__(self, step: Step | None) -> None:
        self._step, self._value = step, step.value if step else 1.0
        self._opening: Times | None = None
        self._own_step: Step | None = None
        self._latest: Any = None  # the last time, where there is no step to go by
        self._held: list[np.ndarray] = []  # the last frame that was given, and those after it
        self._time, self._lag = 0.0, 0.0  # of that frame; steps by which the clock is ahead
        self._pushed = self._given = 0
        self._marks = [(-1, -1)]  # pairs of a given frame's number and the pushed one's
        self._checked = self._said = False

    def check(self, times: Times | None) -> None:
        """Refuse times in another unit than the model's, before anything is changed."""
        if times is None or self._step is None or self._checked:
            return
        if self._opening is not None and times[0] >= self._opening[-1]:
            times = self._opening.append(times)
        opening = times[:_OPENING]
        clock = Clock(opening)
        if len(opening) == _OPENING:  # fewer frames may all be of one packet
            check_unit([clock], self._step, "The stream")
        self._value, self._own_step = clock.in_own_terms(self._step), clock.step
        self._opening, self._checked = opening, len(opening) == _OPENING

    def finish(self) -> list[np.ndarray]:
        """End the stream, and give the frames that still wait."""
        if self._step and self._opening is not None and not self._checked:
            self._checked = True
            check_unit([Clock(self._opening)], self._step, "The stream")
        return self._flush()

    def push(self, frames: np.ndarray, times: Times | None) -> list[np.ndarray]:
        """Give the (frames, features) that are ready, in pieces parted by gaps and restarts."""
        if times is None or self._step is None:
            ready = self._flush()
            self._pushed += len(frames)
            self._count(len(frames), self._pushed - 1)
            restarts = times is not None and self._latest is not None and times[0] < self._latest
            self._latest = None if times is None else times[-1]
            return [frames[:0]] * restarts + [np.concatenate([*ready, frames]) if ready else frames]
        clock, pieces = Clock(times), [[frames[:0]]]
        for frame, time in zip(frames, (clock.start + clock.elapsed).tolist(), strict=True):
            steps = (time - self._time) / self._value
            if self._held and not (0 <= steps <= GAP + len(self._held) <= _MOST_HELD):
                pieces[-1] += self._flush()
                pieces += [[]] * (not -_PLAY <= steps <= GAP)
            self._held.append(frame)
            self._pushed += 1
            if len(self._held) == 1 or steps > 0.9:
                pieces[-1].append(self._give(steps))
                self._time = time
        return [np.concatenate(piece) for piece in pieces]

    def _flush(self) -> list[np.ndarray]:
        """Give the frames that still wait, as they are."""
        waiting, self._held, self._lag = self._held[1:], [], 0.0
        self._count(len(waiting), self._pushed - 1)
        return [np.stack(waiting)] if waiting else []

    def pushed_frame(self, given: int) -> int:
        """Convert a border between the frames that were given to one between those pushed."""
        after = bisect_left(self._marks, (given, -1))
        if after == len(self._marks):
            return self._marks[-1][1] + given - self._marks[-1][0]
        (before, first), (mark, last) = self._marks[after - 1 : after + 1]
        return round(first + (last - first) * (given - before) / (mark - before))

    def _give(self, steps: float) -> np.ndarray:
        """Give the frames up to the last held one, which the clock puts `steps` after the first."""
        held, self._held = np.stack(self._held), self._held[-1:]
        arrived = len(held) - 1
        if not arrived:
            self._count(1, self._pushed - 1)
            return held
        lag = self._lag + steps - arrived
        count = max(round(arrived + lag - min(max(lag, -_PLAY), _PLAY)), 1)
        self._lag = lag + arrived - count
        self._count(count, self._pushed - 1)
        if count == arrived:
            return held[1:]
        if not self._said:
            self._said = True
            say_resampled("the stream", self._own_step, self._step)
        return interpolated(held, np.arange(1, count + 1) * arrived / count)

    def _count(self, frames: int, last: int) -> None:
        """Note that so many `frames` were given, of which the last is pushed frame `last`."""
        if not frames:
            return
        self._given += frames
        marks = self._marks
        marks.append((self._given - 1, last))
        if len(marks) > 2 and len({given - pushed for given, pushed in marks[-3:]}) == 1:
            del marks[-2]  # it lies on the line between its neighbours
        if len(marks) > _MOST_MARKS:  # only the start of a very long event lies so far back
            del marks[1 : _MOST_MARKS // 2 : 2]
