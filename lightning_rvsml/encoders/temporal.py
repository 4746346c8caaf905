"""An encoder that sees each frame's neighbours and its whole sequence. Not in the paper."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, relu

from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences, per_frame, positions
from lightning_rvsml.encoders.base import Encoder, FrameNorm

_ENCODED_LENGTH = 24  # a typical sequence is halved until it is no longer than this
_LAGS = (1, -1, 2, -2, 4, -4, 8, -8)
_STEM_INPUTS = 64  # narrow frames take more lags, up to about this many values


class TemporalEncoder(Encoder):
    """Residual convolutions on ragged frames, with the sequence's mean as context.

    Time is halved until a typical training sequence has 12 to 24 frames, so the receptive field
    follows the data and encoded sequences are short. A convolution repeats the edge frames of
    its own sequence: nothing is padded, and no sequence sees another.

    Args:
        width: Channels in each layer.
        depth: Dilated blocks after the last halving.
    """

    def __init__(self, *, width: int = 128, depth: int = 3) -> None:
        super().__init__()
        check_count("width", width)
        check_count("depth", depth, minimum=0)
        self.width, self.depth = width, depth

    def build(self, features: int, dimension: int) -> None:
        self._halvings = max(0, math.ceil(math.log2(self.typical_length / _ENCODED_LENGTH)))
        self._lags = _LAGS[: max(1, _STEM_INPUTS // features)]
        inputs = features * (1 + len(self._lags))
        self.stem = nn.Sequential(
            FrameNorm(inputs), nn.Linear(inputs, self.width), FrameNorm(self.width), nn.ReLU()
        )
        dilations = [1] * max(0, self._halvings - 1) + [2**i for i in range(self.depth)]
        self.blocks = nn.ModuleList(_Block(self.width, d) for d in dilations)
        self.head = nn.Sequential(
            FrameNorm(self.width), nn.ReLU(), nn.Linear(self.width, dimension)
        )

    def forward(self, sequences: Sequences) -> Sequences:
        frames, timeline = sequences.frames, _Timeline(sequences)
        differences = [timeline.shifted(frames, lag) - frames for lag in self._lags]
        frames = self.stem(torch.cat([frames, *differences], 1))
        for level in range(max(self._halvings, len(self.blocks))):
            if level < self._halvings:
                frames, timeline = timeline.halved(frames)
            if level < len(self.blocks):
                frames = self.blocks[level](frames, timeline)
        return Sequences.from_frames(normalize(self.head(frames), dim=1), timeline.lengths)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return -(-lengths // 2**self._halvings)


class _Timeline:
    """Where each stacked frame's own sequence starts and ends."""

    def __init__(self, sequences: Sequences) -> None:
        device, self.lengths = sequences.frames.device, sequences.lengths
        self._owners = per_frame(torch.arange(len(sequences)), self.lengths).to(device)
        offsets = sequences.offsets.to(device)
        self._first, self._last = offsets[self._owners], offsets[self._owners + 1] - 1
        self._rows = torch.arange(len(self._owners), device=device)
        self._even = (positions(self.lengths) % 2 == 0).nonzero()[:, 0].to(device)

    def shifted(self, frames: Tensor, lag: int) -> Tensor:
        return frames.index_select(0, (self._rows + lag).clamp(self._first, self._last))

    def means(self, frames: Tensor) -> Tensor:
        """One row per sequence."""
        exact = frames.to(torch.promote_types(frames.dtype, torch.float32))  # bf16 sums stall
        sums = exact.new_zeros(len(self.lengths), frames.shape[1]).index_add(0, self._owners, exact)
        return (sums / self.lengths.to(exact)[:, None]).to(frames.dtype)

    def spread(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self._owners)

    def halved(self, frames: Tensor) -> tuple[Tensor, "_Timeline"]:
        """The means of pairs of frames; an odd last frame stays as it is."""
        partners = torch.minimum(self._even + 1, self._last[self._even])
        pooled = (frames.index_select(0, self._even) + frames.index_select(0, partners)) / 2
        return pooled, _Timeline(Sequences.from_frames(pooled, (self.lengths + 1) // 2))


class _Block(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = FrameNorm(width)
        self.convolution = nn.Linear(3 * width, width)
        self.context = nn.Linear(width, width, bias=False)

    def forward(self, frames: Tensor, timeline: _Timeline) -> Tensor:
        active = relu(self.norm(frames))
        context = self.context(timeline.means(active))
        taps = [
            timeline.shifted(active, -self.dilation),
            active,
            timeline.shifted(active, self.dilation),
        ]
        return frames + self.convolution(torch.cat(taps, 1)) + timeline.spread(context)
