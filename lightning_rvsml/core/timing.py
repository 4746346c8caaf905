"""The sampling step and the gaps of a recording, and where to sample it at another step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import Times
from lightning_rvsml.core.sequences import MAX_FRAMES
from lightning_rvsml.core.time_units import seconds_per_unit

GAP = 50  # usual steps; a longer wait parts a recording
_PACKET_WAIT = 8  # usual steps; a longer wait may part two packets
_FEWEST_PACKETS, _LARGEST_PACKET, _SLOWEST_PACKET = 5, 128, 2.5  # in frames, and in seconds
_BLOCK = 16  # frames, over whose median a stamp's jitter cancels
_DRIFT = 0.04  # by which a rate may differ, and count as the same
# The largest factors between two steps that are taken for another rate, and not for another unit.
_MOST_FINER, _MOST_FACTOR, _MOST_FROM_A_COUNTER = 500, 20, 5

_seconds_per_unit = lru_cache(256)(seconds_per_unit)


@dataclass(frozen=True)
class Step:
    """The time between two frames: in seconds, or in a unit that the data does not state."""

    value: float
    in_seconds: bool

    def __str__(self) -> str:
        return f"{self.value:.4g}" + " s" * self.in_seconds


COUNTING = Step(1, in_seconds=False)  # of times that may only number the frames


@dataclass(frozen=True)
class Piece:
    """A recording's frames from `first` to before `stop`, without a gap among them."""

    first: int
    stop: int
    positions: np.ndarray | None = None  # of the resampled frames, from `first`; None keeps them

    def frames_of(self, frames: np.ndarray) -> np.ndarray:
        """Cut the piece out of the recording's (frames, features), and resample it."""
        own = frames[self.first : self.stop]
        return own if self.positions is None else interpolated(own, self.positions)

    def raw_borders(self, borders: np.ndarray) -> np.ndarray:
        """Convert borders between the resampled frames to those between the piece's own."""
        if self.positions is None:
            return borders
        return np.append(self.positions.round(), self.stop - self.first)[borders].astype(int)

    def new_borders(self, borders: np.ndarray) -> np.ndarray:
        """Convert borders between the recording's frames to those between the resampled ones."""
        own = borders.clip(self.first, self.stop) - self.first
        return own if self.positions is None else np.searchsorted(self.positions, own - 0.5)


class Clock:
    """The times of one recording's frames, as numbers.

    Frames that arrive in packets, or whose stamps are too coarse to differ, are spread evenly
    between the packets.
    """

    def __init__(self, times: Times) -> None:
        values, self._unit = np.asarray(times.values), _seconds_per_unit(str(times.name))
        self.in_seconds = values.dtype.kind in "mM" or self._unit is not None
        if values.dtype.kind in "mM":
            self._unit = None
            self.start = float(values[:1].astype(f"{values.dtype.kind}8[us]").view(int)[0]) / 1e6
            self.elapsed = (values - values[0]) / np.timedelta64(1, "s")
        else:
            self.start = float(values[0]) * (self._unit or 1)
            self.elapsed = (values - values[0]).astype(float) * (self._unit or 1)

    @cached_property
    def step(self) -> Step | None:
        """The usual time between frames, without dropouts. None if the stamps do not tell."""
        parts = [times for *_, times in self._parts if times is not None]
        if not parts:
            return None
        steps = np.concatenate([np.diff(times) for times in parts])
        middle, mean = _middle(steps), steps.mean()
        # Rounded stamps have double steps too, but stay within a step of a line.
        rounded = all(np.ptp(one - mean * np.arange(len(one))) <= 2 * middle for one in parts)
        usual = mean if rounded else steps[steps < 1.75 * middle].mean()
        return Step(float(f"{usual:.6g}"), self.in_seconds)

    def span(self, first: int = 0, stop: int = 0) -> np.ndarray:
        """Give the times of the frame `first`, and of the one before `stop` or the end."""
        return self.start + self.elapsed[[first, stop - 1]]

    def in_own_terms(self, step: Step) -> float:
        """Express a model's step in the unit of `elapsed`."""
        if self.step is None or self._unit is None or step.in_seconds:
            return step.value
        own = self.step.value  # the model's data may have had this unit, without naming it
        return min(step.value, step.value * self._unit, key=lambda value: abs(np.log(value / own)))

    def suits(self, step: Step) -> bool:
        """Tell whether its own step may be another rate than a model's, and not another unit."""
        if (own := self.step) is None:
            return True
        finer = coarser = _MOST_FROM_A_COUNTER if COUNTING in (own, step) else _MOST_FACTOR
        if own.in_seconds and step.in_seconds:
            finer = _MOST_FINER
        return 1 / finer <= own.value / self.in_own_terms(step) <= coarser

    def pieces(self, step: Step | None, name: str) -> list[Piece]:
        """Part the recording at its gaps, and plan to resample it to a `step` that it suits."""
        value = self.in_own_terms(step) if step and self.suits(step) else None
        return [
            Piece(first, stop, None if value is None else _positions(times, value, name))
            for first, stop, times in self._parts
        ]

    @cached_property
    def _parts(self) -> list[tuple[int, int, np.ndarray | None]]:
        """The first frame, the stop and the spread times of each part between gaps."""
        waits = np.diff(self.elapsed)
        if not (ticks := waits > 0).any():
            return [(0, len(self.elapsed), None)]
        long = waits > _PACKET_WAIT * _middle(waits[ticks])
        ticks = long if _part_packets(waits, long) else ticks
        gaps = np.flatnonzero(waits > GAP * _middle(waits[ticks])) + 1
        return [
            (a, b, _spread(self.elapsed[a:b], ticks[a : b - 1]))
            for a, b in pairwise([0, *gaps.tolist(), len(self.elapsed)])
        ]


def common_step(clocks: Iterable[Clock]) -> Step | None:
    """Give the median of the recordings' steps, or None if none has one."""
    steps = sorted((c.step for c in clocks if c.step is not None), key=lambda step: step.value)
    return steps[(len(steps) - 1) // 2] if steps else None


def check_unit(clocks: Sequence[Clock], step: Step, name: str) -> None:
    """Refuse recordings, called `name`, if the steps of most suggest another unit than `step`'s."""
    unsuited = [clock for clock in clocks if not clock.suits(step)]
    if 2 * len(unsuited) > sum(clock.step is not None for clock in clocks):
        raise InputError(
            f"{name} has a step of {common_step(unsuited)} between frames, but the training data "
            f"has {step}. So large a factor suggests another unit of time. Use the same unit, or "
            "name it in both headers, as in 'time (ms)'. To take the frames as they are, drop the "
            "times (--data.time_column null), or fit with resample=False."
        )


def interpolated(frames: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Sample (frames, features) linearly at fractional frame numbers, (positions,)."""
    before = positions.astype(int)
    share = (positions - before).astype(frames.dtype)[:, None]
    return (1 - share) * frames[before] + share * frames[np.minimum(before + 1, len(frames) - 1)]


def _middle(values: np.ndarray) -> float:
    """Give the lower median, which is one of the values."""
    middle = (len(values) - 1) // 2
    return float(np.partition(values, middle)[middle])


def _part_packets(waits: np.ndarray, long: np.ndarray) -> bool:
    """Tell whether the `long` waits take most of the time and are regular, as between packets."""
    if 2 * waits[long].sum() <= waits.sum():
        return False
    sizes = np.diff(np.flatnonzero(np.r_[True, long, True]))
    many = len(sizes) >= _FEWEST_PACKETS and sizes.max() <= _LARGEST_PACKET
    return sizes.max() <= 3 * np.median(sizes) and (many or waits.max() <= _SLOWEST_PACKET)


def _spread(times: np.ndarray, ticks: np.ndarray) -> np.ndarray | None:
    """Give each frame a time of its own. `ticks` marks the steps at which the clock moved on."""
    if ticks.all():
        return times if len(times) > 1 else None
    known, frames = np.flatnonzero(ticks) + 1, np.arange(len(times))
    if len(known) < 2:
        return None
    line = frames * (times[known[-1]] - times[known[0]]) / (known[-1] - known[0])
    return line + np.interp(frames, known, times[known] - line[known])


def _positions(times: np.ndarray | None, step: float, name: str) -> np.ndarray | None:
    """Give the fractional frame number at each multiple of `step`, or None if the frames suit."""
    if times is None:
        return None
    frames, steps = np.arange(len(times)), (times - times[0]) / step
    size = min(_BLOCK, max(len(times) // 4, 1))
    lags = np.sort((steps - frames)[: len(times) // size * size].reshape(-1, size))[:, size // 2]
    steady = np.abs(np.diff(lags)).max() < 1.25 + _DRIFT * size
    if steady and np.ptp(lags) < 1.25 + _DRIFT * (len(lags) - 1) * size:
        return None
    if steps[-1] >= MAX_FRAMES:
        raise InputError(
            f"Resampling would give {name} more than {MAX_FRAMES:,} frames. Cut it into shorter "
            "ones, or set resample=False (--data.resample false)."
        )
    positions = np.interp(np.arange(int(steps[-1] + 0.02) + 1), steps, frames)
    return np.where(np.abs(positions - positions.round()) < 0.02, positions.round(), positions)
