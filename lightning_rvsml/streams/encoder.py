"""An encoder for continuous recordings, which sees a bounded stretch of them. Not in the paper."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, relu

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder, FrameNorm
from lightning_rvsml.encoders.timeline import Timeline, timeline_of

_STEPS_PER_EVENT = 16  # about so many, in a typical one
_STEPS_AHEAD = 6
_LAGS = (1, 4)  # in steps, of the differences that the first layer reads
_RECENT = range(0, 33, 4)  # the steps back whose mean is a frame's surroundings
_DROPOUT = 0.2
# What `describe` sees, in steps from the latest: three moments, each a mean, and the level.
_MOMENTS, _SMOOTHED, _LEVEL = (-12, -6, 0), (-2, -1, 0), range(-20, 1, 2)
_MOST_PLAIN_FEATURES = 96  # that it also gives as they are


class StreamEncoder(Encoder):
    """Pools the frames into steps, and then applies dilated convolutions that look mostly back.

    Args:
        width: Channels in each layer.
        depth: Dilated blocks. Each one more doubles how far back it sees.
        stride: Frames in a step, as a power of 2. By default a typical event has about 16 steps.
        lookahead: The most frames after a step that it sees, which delays an online result. By
            default 6 steps.
    """

    def __init__(
        self,
        *,
        width: int = 64,
        depth: int = 5,
        stride: int | None = None,
        lookahead: int | None = None,
    ) -> None:
        super().__init__()
        check_count("width", width)
        check_count("depth", depth, minimum=0)
        if stride is not None:
            check_count("stride", stride)
            if stride & (stride - 1):
                raise InputError(f"stride must be a power of 2, such as 4 or 8, not {stride}.")
        if lookahead is not None:
            check_count("lookahead", lookahead, minimum=0)
        self.width, self.depth, self.stride, self.lookahead = width, depth, stride, lookahead

    def build(self, features: int, dimension: int) -> None:
        """Build the layers, and set `step` in frames, and `behind` and `ahead` in steps."""
        self.step = self.stride or step_for(self.typical_length)
        allowed = _STEPS_AHEAD if self.lookahead is None else self.lookahead // self.step
        self.dimension, inputs = dimension, (2 + len(_LAGS)) * features
        self.stem = nn.Sequential(FrameNorm(inputs), nn.Linear(inputs, self.width), nn.ReLU())
        self.blocks, self.behind, self.ahead = nn.ModuleList(), _RECENT[-1], 0
        for dilation in (2**i for i in range(self.depth)):
            ahead = min(dilation, allowed - self.ahead)
            taps = (-dilation, 0, ahead) if ahead else (-2 * dilation, -dilation, 0)
            self.blocks.append(_Block(self.width, taps))
            self.behind, self.ahead = self.behind - taps[0], self.ahead + ahead
        self.head = nn.Sequential(
            FrameNorm(self.width), nn.ReLU(), nn.Linear(self.width, dimension)
        )

    def forward(self, sequences: Sequences) -> Sequences:
        _, hidden, timeline = self._layers(sequences)
        return Sequences.from_frames(self.head[-1](hidden), timeline.lengths)

    @property
    def described_behind(self) -> int:
        """The steps before each step that `describe` sees."""
        return max(self.behind, _RECENT[-1] - _MOMENTS[0] - _SMOOTHED[0])

    def describe(self, sequences: Sequences) -> tuple[Sequences, Tensor]:
        """Give the encoding, and (steps, features) that also tell events apart which are new.

        The last layer keeps little but the trained classes, so the first one and the input join it.
        """
        stem, hidden, timeline = self._layers(sequences)
        latest = min(self.ahead, _STEPS_AHEAD)

        def mean(frames: Tensor, lags: Sequence[int]) -> Tensor:
            return timeline.around(frames, lags).unflatten(1, (len(lags), -1)).mean(1)

        def moments(frames: Tensor) -> list[Tensor]:
            return [mean(frames, [latest + at + lag for lag in _SMOOTHED]) for at in _MOMENTS]

        parts = [hidden, *moments(stem)]
        if sequences.features <= _MOST_PLAIN_FEATURES:
            plain, _ = _pooled(sequences.frames, timeline_of(sequences), self.step)
            level = mean(plain, [latest + lag for lag in _LEVEL])
            parts += [one - level for one in moments(plain)]
        return Sequences.from_frames(self.head[-1](hidden), timeline.lengths), torch.cat(parts, 1)

    def _layers(self, sequences: Sequences) -> tuple[Tensor, Tensor, Timeline]:
        """Give the first and the last hidden layer, each (steps, width)."""
        first = min(self.step, 2)  # pooling before the first layer halves its work
        frames, timeline = _pooled(sequences.frames, timeline_of(sequences), first)
        pace = self.step // first
        # How a frame differs from earlier ones depends less on the person than its level does.
        recent = timeline.around(frames, [-pace * lag for lag in _RECENT])
        earlier = [timeline.around(frames, [-pace * lag]) for lag in _LAGS]
        earlier.append(recent.unflatten(1, (len(_RECENT), -1)).mean(1))
        frames = self.stem(torch.cat([frames, *(frames - other for other in earlier)], 1))
        stem, timeline = _pooled(frames, timeline, pace)
        frames = stem
        for block in self.blocks:
            frames = block(frames, timeline)
        return stem, relu(self.head[0](frames)), timeline

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return -(-lengths // self.step)


def step_for(length: float) -> int:
    """Choose the frames in a step, for events of a typical `length`."""
    return 2 ** max(0, round(math.log2(length / _STEPS_PER_EVENT)))


def _pooled(frames: Tensor, timeline: Timeline, size: int) -> tuple[Tensor, Timeline]:
    """Average each `size` frames, which is a power of 2."""
    for _ in range(size.bit_length() - 1):
        frames, timeline = timeline.pairs(frames).mean(0), timeline.halved()
    return frames, timeline


class _Block(nn.Module):
    def __init__(self, width: int, taps: tuple[int, ...]) -> None:
        super().__init__()
        self.taps, self.norm = taps, FrameNorm(width)
        self.convolution = nn.Linear(len(taps) * width, width)

    def forward(self, frames: Tensor, timeline: Timeline) -> Tensor:
        active = dropout(relu(self.norm(frames)), _DROPOUT, self.training)
        return frames + self.convolution(timeline.around(active, self.taps))
