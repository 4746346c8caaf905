"""An encoder that sees each frame's neighbours and its whole sequence. Not in the paper."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, relu

from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder, FrameNorm
from lightning_rvsml.encoders.timeline import Timeline, halvings_to, timeline_of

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
        self._halvings, self._lags = halvings(self.typical_length), stem_lags(features)
        inputs = features * (1 + len(self._lags))
        self.stem = nn.Sequential(
            FrameNorm(inputs), nn.Linear(inputs, self.width), FrameNorm(self.width), nn.ReLU()
        )
        dilations = [1] * max(0, self._halvings - 1) + [2**i for i in range(self.depth)]
        self.blocks = nn.ModuleList(ContextBlock(self.width, d) for d in dilations)
        self.head = nn.Sequential(
            FrameNorm(self.width), nn.ReLU(), nn.Linear(self.width, dimension)
        )

    def forward(self, sequences: Sequences) -> Sequences:
        timeline = timeline_of(sequences)
        frames = self.stem(with_differences(sequences.frames, timeline, self._lags))
        for level in range(max(self._halvings, len(self.blocks))):
            if level < self._halvings:
                frames, timeline = timeline.pairs(frames).mean(0), timeline.halved()
            if level < len(self.blocks):
                frames = self.blocks[level](frames, timeline)
        return Sequences.from_frames(normalize(self.head(frames), dim=1), timeline.lengths)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return -(-lengths // 2**self._halvings)


def halvings(typical_length: int) -> int:
    """Count how often the encoders halve time, for sequences of `typical_length` frames."""
    return halvings_to(_ENCODED_LENGTH, typical_length)


def stem_lags(features: int) -> tuple[int, ...]:
    """Choose the lags of the differences that the first layer reads; wide frames take fewer."""
    return _LAGS[: max(1, _STEM_INPUTS // features)]


def with_differences(frames: Tensor, timeline: Timeline, lags: tuple[int, ...]) -> Tensor:
    """Append the differences to the neighbours, giving (total frames, (1 + lags) x features)."""
    return torch.cat([frames, timeline.around(frames, lags) - frames.repeat(1, len(lags))], 1)


class ContextBlock(nn.Module):
    """A residual convolution that also sees the mean of its own sequence."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = FrameNorm(width)
        self.convolution = nn.Linear(3 * width, width)
        self.context = nn.Linear(width, width, bias=False)

    def forward(self, frames: Tensor, timeline: Timeline) -> Tensor:
        active = relu(self.norm(frames))
        context = self.context(timeline.means(active))
        taps = timeline.around(active, (-self.dilation, 0, self.dilation))
        return frames + self.convolution(taps) + timeline.spread(context)
