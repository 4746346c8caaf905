"""Labelled stretches of a continuous recording."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Span = tuple[int, int, Any]  # the first frame, the one after the last, and the label
Times = Any  # a pandas Index of numbers, dates or durations, with one for each frame
Recording = tuple[np.ndarray, list[Span]]  # (frames, features), and its events in order


def gaps_between(events: Sequence[Span], frames: int) -> list[tuple[int, int]]:
    """List the start and the exclusive stop of each stretch of background."""
    borders = [0, *(border for span in events for border in span[:2]), frames]
    return [(a, b) for a, b in zip(borders[::2], borders[1::2], strict=True) if a < b]


def runs(codes: np.ndarray) -> list[Span]:
    """List the start, exclusive stop and value of each run of equal `codes`, (frames,)."""
    starts = np.flatnonzero(np.r_[len(codes) > 0, codes[1:] != codes[:-1]][: len(codes)])
    stops = [*starts[1:].tolist(), len(codes)][: len(starts)]
    return list(zip(starts.tolist(), stops, codes[starts].tolist(), strict=True))


def frame_classes(spans: Sequence[Span], frames: int) -> np.ndarray:
    """Turn spans with class indices into a (frames,) array, with -1 for the background."""
    classes = np.full(frames, -1)
    for start, stop, label in spans:
        classes[start:stop] = label
    return classes


def typical_step(times: Times) -> Any:
    """Return the median time between the last 1,000 frames, leaving out repeated stamps."""
    steps = (times[-1000:][1:] - times[-1000:][:-1]).sort_values()
    none = times[0] - times[0]
    steps = steps[steps > none]
    return steps[len(steps) // 2] if len(steps) else none


def border_times(times: Times, frames: np.ndarray) -> Times:
    """Look up the times of frame numbers. The frame after the last is a typical step later."""
    own = times[np.minimum(frames, len(times) - 1)]
    return own.where(frames < len(times), times[-1] + typical_step(times))
