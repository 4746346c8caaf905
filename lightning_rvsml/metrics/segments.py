"""Scores of the events found in continuous recordings."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.events import runs


class FrameAccuracy(Metric):
    """The share of frames that have the right class, where the background counts as one.

    Examples:
        >>> FrameAccuracy()([0, 0, -1, 1], [0, -1, -1, 1])
        tensor(0.7500)
    """

    higher_is_better, is_differentiable, full_state_update = True, False, False
    right_frames: Tensor
    frames: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name in ("right_frames", "frames"):
            self.add_state(name, torch.tensor(0), dist_reduce_fx="sum")

    def update(self, preds: Any, target: Any) -> None:
        """Add one recording: the class index of each of its frames, found and true."""
        found, true = _integers(preds), _integers(target)
        if found.ndim != 1 or found.shape != true.shape:
            raise InputError(
                f"preds and target must each have one class for each frame, but have the shapes "
                f"{found.shape} and {true.shape}."
            )
        self.right_frames += int((found == true).sum())
        self.frames += len(true)

    def compute(self) -> Tensor:
        return self.right_frames / self.frames.clamp_min(1)


class SegmentF1(Metric):
    """The F1 score of events, over all recordings together.

    A found event is right if a true one has its class, and their overlap is at least `overlap` of
    their union. Each true event counts for one found event at most. The background is not counted.

    Args:
        overlap: From 0.5 to 1.
        background: The class index of the background.

    Examples:
        >>> SegmentF1()([0, 0, -1, 1, -1, -1], [0, -1, -1, 1, 1, 1])
        tensor(0.5000)
    """

    higher_is_better, is_differentiable, full_state_update = True, False, False
    matches: Tensor
    events: Tensor

    def __init__(self, overlap: float = 0.5, background: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0.5 <= overlap <= 1:  # below that, which events to pair would be a choice
            raise InputError(f"overlap must be from 0.5 to 1, not {overlap!r}.")
        self.overlap, self.background = overlap, background
        for name in ("matches", "events"):
            self.add_state(name, torch.tensor(0), dist_reduce_fx="sum")

    def update(self, preds: Any, target: Any) -> None:
        """Add one recording: the class index of each frame, or rows of start, stop and class.

        Only rows can keep apart two events of one class that touch. Stops are exclusive.
        """
        found, true = self._events(preds), self._events(target)
        # A true event that matches a found one holds its middle, or ends there.
        middles, taken = (found[:, 0] + found[:, 1]) / 2, set[int]()
        for (start, stop, label), after in zip(
            found.tolist(), np.searchsorted(true[:, 0], middles, "right").tolist(), strict=True
        ):
            for i in range(max(after - 2, 0), after):
                first, last, own = true[i].tolist()
                shared, union = (
                    min(stop, last) - max(start, first),
                    max(stop, last) - min(start, first),
                )
                if own == label and shared >= self.overlap * union and i not in taken:
                    taken.add(i)
                    break
        self.matches += len(taken)
        self.events += len(found) + len(true)

    def compute(self) -> Tensor:
        return 2 * self.matches / self.events.clamp_min(1)

    def _events(self, given: Any) -> np.ndarray:
        rows = _integers(given)
        rows = np.array(runs(rows), int).reshape(-1, 3) if rows.ndim == 1 else rows
        if rows.shape[1:] != (3,):
            raise InputError(f"Give (frames,) classes or (events, 3) rows, not {rows.shape}.")
        rows = rows[rows[:, 0].argsort()]
        if (rows[:, 1] <= rows[:, 0]).any() or (rows[1:, 0] < rows[:-1, 1]).any():
            raise InputError("Each event must stop after it starts, and overlap no other.")
        return rows[rows[:, 2] != self.background]


def _integers(values: Any) -> np.ndarray:
    array = values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"Frames and class indices are integers, not {array.dtype}.")
    return array.astype(np.int64)
