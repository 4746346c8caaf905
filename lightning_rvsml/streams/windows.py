"""What a stream model minimises, on random windows of recordings with labelled events."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_rvsml.core.events import Span
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.embedder import Embedder, check_encoded
from lightning_rvsml.streams.segmenter import state_logits

_STEPS = 64  # in a window
# Deviations of a window's random changes; the first two are of logarithms.
_PACE, _GAIN, _OFFSET = 0.1, 0.2, 0.3
# The chance that a window's feature is flattened to its mean grows with the number of features:
# towards the first number, and to half of it at the second.
_MOST_FLATTENED, _HALFWAY_FEATURES = 0.4, 15


class WindowLoss:
    """A softmax loss that brings each step nearest to the virtual element of its stage.

    An event's stages are equal parts of it. `events` have class indices as their labels.
    """

    def __init__(
        self,
        split: SequenceSet,
        events: Sequence[Sequence[Span]],
        classes: int,
        stages: int,
        step: int,
    ) -> None:
        self._split, self._step, self._stops = split, step, split.lengths.cumsum(0)
        self._states = torch.full([int(self._stops[-1])], classes * stages, dtype=torch.int32)
        for first, own in zip((self._stops - split.lengths).tolist(), events, strict=True):
            for start, stop, label in own:
                stage = torch.arange(stop - start) * stages // (stop - start)
                self._states[first + start : first + stop] = label * stages + stage

    def __call__(self, embedder: Embedder, places: Tensor) -> Tensor:
        """Compute the loss on one window at each of `places`, from 0 to 1 through all frames."""
        frames, states = self._windows(places)
        windows = embedder.normalize(
            Sequences.from_frames(frames.flatten(0, 1), [frames.shape[1]] * len(frames))
        )
        changed = _augmented(windows.frames.view_as(frames)).flatten(0, 1)
        encoded = check_encoded(
            embedder.embed(windows.with_frames(changed)), torch.arange(len(frames))
        )
        logits = state_logits(encoded.frames)
        return cross_entropy(logits, states.flatten().to(logits.device), ignore_index=-1)

    def _windows(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Cut (windows, frames, features) at random paces, with each step's state; -1 outside."""
        split, length = self._split, _STEPS * self._step
        centers = (places * self._stops[-1]).long().clamp_max(self._stops[-1] - 1)
        members = torch.searchsorted(self._stops, centers, right=True)
        sizes = split.lengths[members, None]
        firsts = self._stops[members, None] - sizes
        paces = (_PACE * torch.randn(len(places), 1, dtype=torch.float64)).exp()
        middle = self._step // 2  # of a step, where its state is read
        times = centers[:, None] - firsts + paces * (torch.arange(length) - length // 2 - middle)
        inside = (times > -0.5) & (times < sizes - 0.5)
        times = times.clamp_min(0).minimum(sizes - 1)
        rows, frames = split.source.offsets[split.rows[members], None], split.source.frames
        before, after = (frames[rows + whole.long()] for whole in (times.floor(), times.ceil()))
        states = self._states[firsts + times.round().long()].where(inside, -1).long()
        windows = before.lerp(after, times.frac().to(frames)[..., None])
        return windows, states[:, middle :: self._step]


def _augmented(windows: Tensor) -> Tensor:
    """Change gains and levels at random, as if the windows came from other people."""
    level, each = windows.mean(1, keepdim=True), windows[:, :1, :1]
    gain = (_GAIN * (torch.randn_like(level) + torch.randn_like(each))).exp()
    shift = torch.randn_like(each) * (level.roll(1, 0) - level.roll(2, 0))
    moved = (windows - level) * gain + level + shift + _OFFSET * torch.randn_like(level)
    flattened = _MOST_FLATTENED * windows.shape[2] / (windows.shape[2] + _HALFWAY_FEATURES)
    return moved.where(torch.rand_like(level) >= flattened, level)
