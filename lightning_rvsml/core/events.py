"""Labelled stretches of a continuous recording."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Span = tuple[int, int, Any]  # the first frame, the one after the last, and the label


def runs(codes: np.ndarray) -> list[Span]:
    """Each stretch of equal values, with that value."""
    starts = np.flatnonzero(np.r_[len(codes) > 0, codes[1:] != codes[:-1]][: len(codes)])
    stops = [*starts[1:].tolist(), len(codes)][: len(starts)]
    return list(zip(starts.tolist(), stops, codes[starts].tolist(), strict=True))


def frame_classes(spans: Sequence[Span], frames: int) -> np.ndarray:
    """The class index of each frame, or -1 for the background."""
    classes = np.full(frames, -1)
    for start, stop, label in spans:
        classes[start:stop] = label
    return classes


def border_times(times: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """The times of frames, of which one may be that after the last: a typical step later."""
    steps = np.sort(np.diff(times[-1000:]))
    steps = steps[steps.astype(bool)]
    end = times[-1] + steps[len(steps) // 2] if len(steps) else times[-1]
    return np.where(frames < len(times), times[np.minimum(frames, len(times) - 1)], end)
