"""False alarms against misses, and the price that keeps the false alarms to a given rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.events import Span
from lightning_rvsml.core.front import SAMPLE_RATE
from lightning_rvsml.core.timing import Step

PRICES = (0.0, *(6 * 2 ** (i / 5) for i in range(-12, 33)), 1e3, 1e4, 1e9)
_RISK = 0.1  # that the true rate is above the one that the counted alarms are taken to show
_FRAMES = 100_000  # that stand in for an hour whose frames are unknown
_SECONDS = 1e-3, 0.5  # a step between these, of times that state no unit, is in seconds


@dataclass(frozen=True)
class Errors:
    """What goes wrong at each of some prices, on one recording or on several.

    A false alarm is a found event whose middle lies in the background. A true event is missed
    unless one of its class was found whose middle it holds, or which holds its own.
    """

    alarms: np.ndarray
    misses: np.ndarray
    events: int
    background: int  # frames

    @classmethod
    def of(cls, true: Sequence[Span], found: Sequence[Sequence[Span]], frames: int) -> Self:
        """Count them on a recording of so many `frames`, with the events `found` at each price."""
        alarms, misses = [], []
        for own in found:
            own = [(start, min(stop, frames), label) for start, stop, label in own]
            holders = _holders(own, true)
            hit = {
                i for i, one in zip(holders, own, strict=True) if i >= 0 and true[i][2] == one[2]
            }
            hit |= {
                i for i, j in enumerate(_holders(true, own)) if j >= 0 and own[j][2] == true[i][2]
            }
            alarms.append(holders.count(-1))
            misses.append(len(true) - len(hit))
        inside = sum(stop - start for start, stop, _ in true)
        return cls(np.array(alarms), np.array(misses), len(true), frames - inside)

    @classmethod
    def total(cls, parts: Sequence["Errors"]) -> Self:
        """Add up those of one or more recordings."""
        sums: Any = {name: sum(vars(one)[name] for one in parts) for name in vars(parts[0])}
        return cls(**sums)

    def rates(self, frames_per_hour: float | None) -> tuple[np.ndarray, str]:
        """Give the false alarms for each unit of background, and name the unit."""
        unit = "hour" if frames_per_hour else f"{_FRAMES:,} frames"
        return self.alarms * (frames_per_hour or _FRAMES) / self.background, unit


def frames_per_hour(sound: bool, step: Step | None, frame_rate: float | None) -> float | None:
    """Give the raw frames in an hour, if the user or the training data's `step` tell."""
    if rate := SAMPLE_RATE if sound else frame_rate:
        return 3600 * rate
    if step is None or not (step.in_seconds or _SECONDS[0] <= step.value <= _SECONDS[1]):
        return None
    return 3600 / step.value


def hours_needed(wanted: float) -> float:
    """Give the hours without an alarm that show a rate of at most `wanted` an hour."""
    return -math.log(_RISK) / wanted


def check_enough(frames: float, per_hour: float | None, wanted: float, remedy: str) -> float:
    """Refuse background that is too short to show a rate, and else give its hours.

    Args:
        frames: The raw frames of background that are not learned from.
        per_hour: From `frames_per_hour`.
        wanted: The false alarms per hour.
        remedy: What to do, with `{}` for the time that is lacking.
    """
    if per_hour is None:
        raise InputError(
            "false_alarms_per_hour needs to know how long a frame lasts, and the training data has "
            "no times in seconds. Set frame_rate (--model.frame_rate) to the frames in a second."
        )
    if (hours := frames / per_hour) < (needed := hours_needed(wanted)):
        raise InputError(
            f"To show {wanted:g} false alarms per hour, the model needs {duration(needed)} of "
            f"background that it has not learned from, and has {duration(hours)}. "
            + remedy.format(duration(needed - hours))
        )
    return hours


def price_for(errors: Errors, hours: float, wanted: float, least: float) -> float:
    """Find the lowest price from `least` on at which, and above which, the rate is kept.

    `errors` are those at `least` and then at `PRICES`. A rate is kept if a Poisson process of that
    rate would seldom give so few alarms.
    """
    counts, price = torch.from_numpy(errors.alarms).double(), PRICES[-1]
    chances = torch.special.gammaincc(counts + 1, counts.new_tensor(wanted * hours)).tolist()
    for one, chance in sorted(zip((least, *PRICES), chances, strict=True), reverse=True):
        if one < least or chance > _RISK:
            break
        price = one
    if price > max(100, least):
        warn(
            f"To keep to {wanted:g} false alarms per hour, the price is {price:.3g}, and most "
            "events will be missed. Check that the background holds none, or learn from more of it."
        )
    return max(price, least)


def duration(hours: float) -> str:
    """Write a time in the unit that suits it."""
    if hours >= 2:
        return f"{hours:,.1f} hours"
    return f"{60 * hours:.1f} minutes" if hours >= 1 / 30 else f"{3600 * hours:.1f} seconds"


def _holders(events: Sequence[Span], others: Sequence[Span]) -> list[int]:
    """Give the position among `others` that holds each event's middle frame, or -1."""
    if not events or not others:
        return [-1] * len(events)
    middles = np.array([(start + stop - 1) // 2 for start, stop, _ in events])
    starts, stops = np.array([span[:2] for span in others]).T
    places = np.searchsorted(starts, middles, "right") - 1
    return np.where(middles < stops[places], places, -1).tolist()
