"""An encoder for continuous recordings, which sees a bounded stretch of them. Not in the paper."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, relu

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder, FrameNorm
from lightning_rvsml.encoders.timeline import Timeline

_STEPS_PER_EVENT = 16  # about so many, in a typical one
_STEPS_AHEAD = 6
_LAGS = (1, 4)  # in steps, of the differences that the first layer reads
_RECENT = range(0, 33, 4)  # the steps back whose mean is a frame's surroundings
_DROPOUT = 0.2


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
        halvings = max(0, round(math.log2(self.typical_length / _STEPS_PER_EVENT)))
        self.step = self.stride or 2**halvings
        allowed = _STEPS_AHEAD if self.lookahead is None else self.lookahead // self.step
        inputs = (2 + len(_LAGS)) * features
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
        frames, pace = sequences.frames, self.step
        timeline = Timeline(sequences.lengths.numpy(), frames.device)
        if pace > 1:  # halves the work of the first layer
            frames, timeline, pace = timeline.pairs(frames).mean(0), timeline.halved(), pace // 2
        # How a frame differs from earlier ones depends less on the person than its level does.
        recent = timeline.around(frames, [-pace * lag for lag in _RECENT])
        earlier = [timeline.around(frames, [-pace * lag]) for lag in _LAGS]
        earlier.append(recent.unflatten(1, (len(_RECENT), -1)).mean(1))
        frames = self.stem(torch.cat([frames, *(frames - other for other in earlier)], 1))
        for _ in range(pace.bit_length() - 1):
            frames, timeline = timeline.pairs(frames).mean(0), timeline.halved()
        for block in self.blocks:
            frames = block(frames, timeline)
        return Sequences.from_frames(self.head(frames), timeline.lengths)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return -(-lengths // self.step)


class _Block(nn.Module):
    def __init__(self, width: int, taps: tuple[int, ...]) -> None:
        super().__init__()
        self.taps, self.norm = taps, FrameNorm(width)
        self.convolution = nn.Linear(len(taps) * width, width)

    def forward(self, frames: Tensor, timeline: Timeline) -> Tensor:
        active = dropout(relu(self.norm(frames)), _DROPOUT, self.training)
        return frames + self.convolution(timeline.around(active, self.taps))
