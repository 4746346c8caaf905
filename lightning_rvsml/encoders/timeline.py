"""Neighbours in time for stacked frames, where no sequence may see another."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from lightning_rvsml.core.devices import sent
from lightning_rvsml.core.sequences import Sequences, tracing


class Timeline:
    """Where each stacked frame's own sequence starts and ends.

    Rows are worked out in NumPy, which is several times quicker than torch on a small batch.

    Args:
        lengths: The length of each sequence, (sequences,).
        device: Where the frames are. The methods take them as (total frames, features).
    """

    def __init__(self, lengths: np.ndarray, device: torch.device) -> None:
        self.lengths, self._device = lengths, device
        stops = lengths.cumsum()
        self._first = (stops - lengths).repeat(lengths)[:, None]
        self._last = (stops - 1).repeat(lengths)[:, None]
        self._rows = np.arange(len(self._first))[:, None]
        self._owners = self._tensor(np.arange(len(lengths)).repeat(lengths))
        self._counts = self._tensor(lengths[:, None])

    def around(self, frames: Tensor, lags: Sequence[int]) -> Tensor:
        """Gather each frame's neighbours, (total frames, lags x features). Edge frames repeat."""
        rows = np.maximum(np.minimum(self._rows + lags, self._last), self._first)
        return frames.index_select(0, self._tensor(rows.ravel())).view(len(rows), -1)

    def means(self, frames: Tensor) -> Tensor:
        """Average the frames of each sequence, giving (sequences, features)."""
        if frames.element_size() < 4:  # bf16 sums stall
            return self.means(frames.float()).to(frames.dtype)
        sums = frames.new_zeros(len(self.lengths), frames.shape[1])
        return sums.index_add(0, self._owners, frames) / self._counts

    def lengths_like(self, like: Tensor) -> Tensor:
        """Give the lengths as (sequences, 1), in the type of `like`."""
        return self._counts.to(like.dtype)

    def spread(self, rows: Tensor) -> Tensor:
        """Repeat each sequence's row for each of its frames, giving (total frames, features)."""
        return rows.index_select(0, self._owners)

    def progress(self, like: Tensor) -> Tensor:
        """Tell how far into its sequence each frame lies, from 0 to 1, as (total frames, 1)."""
        shares = (self._rows - self._first + 0.5) / (self._last - self._first + 1)
        return sent(torch.from_numpy(shares), self._device, like.dtype)

    def pairs(self, frames: Tensor) -> Tensor:
        """Pair adjacent frames, as (2, pairs, features). An odd last frame pairs with itself."""
        return frames.index_select(0, self._pair_rows).view(2, -1, frames.shape[1])

    def halved(self) -> "Timeline":
        """Make the timeline that has one frame for each of the `pairs`."""
        return Timeline((self.lengths + 1) // 2, self._device)

    @cached_property
    def _pair_rows(self) -> Tensor:
        even = (self._rows - self._first) % 2 == 0
        seconds = np.minimum(self._rows + 1, self._last)
        return self._tensor(np.concatenate([self._rows[even], seconds[even]]))

    def _tensor(self, values: np.ndarray) -> Tensor:
        return sent(torch.from_numpy(values), self._device)


class _TracedTimeline(Timeline):
    """The timeline of the one sequence that is being traced for export, in torch alone."""

    def __init__(self, length: int) -> None:
        self._length, self._steps = length, torch.arange(length).unsqueeze(1)
        self.lengths = np.array([length], object)

    def around(self, frames: Tensor, lags: Sequence[int]) -> Tensor:
        return frames[self._clamped(self._steps + torch.tensor(lags))].flatten(1)

    def means(self, frames: Tensor) -> Tensor:
        return frames.mean(0, keepdim=True)

    def lengths_like(self, like: Tensor) -> Tensor:
        return torch.ones_like(like[:, :1]).sum(0, keepdim=True)

    def spread(self, rows: Tensor) -> Tensor:
        return rows.expand(self._length, -1)

    def progress(self, like: Tensor) -> Tensor:
        return (self._steps.to(like.dtype) + 0.5) / self._length

    def pairs(self, frames: Tensor) -> Tensor:
        return frames[self._pair_rows]

    def halved(self) -> Timeline:
        return _TracedTimeline(self._pair_rows.shape[1])

    @cached_property
    def _pair_rows(self) -> Tensor:
        return self._clamped(torch.arange(0, self._length, 2) + torch.tensor([[0], [1]]))

    def _clamped(self, rows: Tensor) -> Tensor:
        return rows.clamp(0, self._length - 1)


def timeline_of(sequences: Sequences) -> Timeline:
    """Make the timeline of `sequences`. An encoder that gets it here can be exported."""
    if tracing.active:
        return _TracedTimeline(sequences.frames.shape[0])
    return Timeline(sequences.lengths.numpy(), sequences.frames.device)


def resampled(sequences: Sequences, length: int) -> Tensor:
    """Stretch each sequence linearly to `length` frames, giving (sequences, length, features)."""
    frames, first, last = (
        sequences.frames,
        sequences.offsets[:-1, None],
        sequences.offsets[1:, None] - 1,
    )
    places = (last - first) * torch.arange(length)  # in whole numbers, which do not round
    steps = places // (length - 1)
    shares = (places - steps * (length - 1)).to(frames)[..., None] / (length - 1)
    before = embedding((first + steps).to(frames.device), frames)
    after = embedding((first + steps + 1).minimum(last).to(frames.device), frames)
    return before + shares * (after - before)


def halvings_to(most: int, length: int) -> int:
    """Count how often `length` must be halved to be no more than `most`."""
    return (-(-length // most) - 1).bit_length()


def shortened(sequences: Sequences, typical_length: int, most: int) -> Sequences:
    """Average pairs of adjacent frames, until `typical_length` frames are at most `most`."""
    for _ in range(halvings_to(most, typical_length)):
        timeline = timeline_of(sequences)
        frames = timeline.pairs(sequences.frames).mean(0)
        sequences = Sequences.from_frames(frames, timeline.halved().lengths)
    return sequences
