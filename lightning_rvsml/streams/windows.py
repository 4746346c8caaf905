"""The random windows of recordings with labelled events, from which a stream model learns."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_rvsml.core.events import Span
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.embedder import Embedder

STEPS_PER_WINDOW, WINDOWS_PER_BATCH = 64, 16
# Deviations of a window's random changes; the first two are of logarithms.
_PACE, _GAIN, _OFFSET = 0.1, 0.2, 0.3
# The chance that a window's feature is flattened to its mean grows with the number of features:
# towards the first number, and to half of it at the second.
_MOST_FLATTENED, _HALFWAY_FEATURES = 0.4, 15


class Windows:
    """Draws windows with the state of each step: a stage of a class, or the background, last.

    Args:
        split: The recordings.
        events: Those of each recording, with class indices as labels. Stages are equal parts.
        classes: How many there are.
        stages: The stages of a class.
        step: The frames in a step.
        weights: How much a frame of each recording counts, (recordings,). By default all alike.
        strength: A factor on the random changes of gains and levels.
    """

    def __init__(
        self,
        split: SequenceSet,
        events: Sequence[Sequence[Span]],
        classes: int,
        stages: int,
        step: int,
        *,
        weights: Tensor | None = None,
        strength: float = 1.0,
    ) -> None:
        self._split, self._step, self._strength = split, step, strength
        self._firsts = split.lengths.cumsum(0) - split.lengths
        self._weights = torch.ones(len(split)).double() if weights is None else weights.double()
        self._stops = (split.lengths * self._weights).cumsum(0)
        self.states = classes * stages + 1
        self._states = torch.full([int(split.lengths.sum())], self.states - 1, dtype=torch.int32)
        for first, own in zip(self._firsts.tolist(), events, strict=True):
            for start, stop, label in own:
                stage = torch.arange(stop - start) * stages // (stop - start)
                self._states[first + start : first + stop] = label * stages + stage

    def draw(self, embedder: Embedder, places: Tensor) -> tuple[Sequences, Tensor]:
        """Cut a window at each of `places`, which run from 0 to 1 through all frames.

        Returns:
            The normalised and augmented windows, and the state of each step, or -1 outside.
        """
        frames, states = self._windows(places)
        windows = embedder.normalize(
            Sequences.from_frames(frames.flatten(0, 1), [frames.shape[1]] * len(frames))
        )
        changed = _augmented(windows.frames.view_as(frames), self._strength).flatten(0, 1)
        return windows.with_frames(changed), states.flatten().to(changed.device)

    def _windows(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Cut (windows, frames, features) at random paces, with each step's state; -1 outside."""
        split, length = self._split, STEPS_PER_WINDOW * self._step
        along = places * self._stops[-1]
        members = torch.searchsorted(self._stops, along, right=True).clamp_max(len(split) - 1)
        sizes, firsts = split.lengths[members, None], self._firsts[members, None]
        centers = sizes - ((self._stops[members] - along) / self._weights[members]).ceil()[:, None]
        paces = (_PACE * torch.randn(len(places), 1, dtype=torch.float64)).exp()
        middle = self._step // 2  # of a step, where its state is read
        times = centers + paces * (torch.arange(length) - length // 2 - middle)
        inside = (times > -0.5) & (times < sizes - 0.5)
        times = times.clamp_min(0).minimum(sizes - 1)
        rows, frames = split.source.offsets[split.rows[members], None], split.source.frames
        before, after = (frames[rows + whole.long()] for whole in (times.floor(), times.ceil()))
        states = self._states[firsts + times.round().long()].where(inside, -1).long()
        windows = before.lerp(after, times.frac().to(frames)[..., None])
        return windows, states[:, middle :: self._step]


def _augmented(windows: Tensor, strength: float) -> Tensor:
    """Change gains and levels at random, as if the windows came from other people."""
    level, each = windows.mean(1, keepdim=True), windows[:, :1, :1]
    gain = (strength * _GAIN * (torch.randn_like(level) + torch.randn_like(each))).exp()
    shift = torch.randn_like(each) * (level.roll(1, 0) - level.roll(2, 0))
    moved = (
        (windows - level) * gain + level + strength * (shift + _OFFSET * torch.randn_like(level))
    )
    flattened = _MOST_FLATTENED * windows.shape[2] / (windows.shape[2] + _HALFWAY_FEATURES)
    return moved.where(torch.rand_like(level) >= strength * flattened, level)
