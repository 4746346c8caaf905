"""An encoder that keeps what it finds at every temporal scale. Not in the paper."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, relu

from lightning_rvsml.core.devices import sent
from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder, FrameNorm
from lightning_rvsml.encoders.temporal import ContextBlock, halvings, stem_lags, with_differences
from lightning_rvsml.encoders.timeline import Timeline, timeline_of

_NARROWEST = 32  # channels
_CHANNELS_PER_FEATURE = 8  # at least, so that wide frames pass no bottleneck
POSITION_WAVES = (math.pi, 2 * math.pi)
ORDINARY_SIZES = (0.5, 2.0)  # root mean squares of a standardised sequence


class PyramidEncoder(Encoder):
    """Convolutions at every halving of time, all of which reach the last layers.

    A halving keeps the higher of two frames, so that a brief event survives it. The fine scales
    are narrow, which makes long sequences cheap. Each encoded frame also knows how far into its
    sequence it lies. As with `TemporalEncoder`, a typical sequence is encoded to 12 to 24 frames.

    Args:
        width: Channels in the widest layers.
        depth: Dilated blocks after the last halving.
    """

    def __init__(self, *, width: int = 128, depth: int = 3) -> None:
        super().__init__()
        check_count("width", width)
        check_count("depth", depth, minimum=0)
        self.width, self.depth = width, depth

    def build(self, features: int, dimension: int) -> None:
        self._halvings, self._lags = halvings(self.typical_length), stem_lags(features)
        least = min(self.width, max(_NARROWEST, _CHANNELS_PER_FEATURE * features))
        widths = [max(least, self.width >> i) for i in reversed(range(max(1, self._halvings)))]
        inputs = features * (1 + len(self._lags))
        self.stem = nn.Sequential(
            FrameNorm(inputs), nn.Linear(inputs, widths[0]), FrameNorm(widths[0]), nn.ReLU()
        )
        self.scales = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * finer, coarser, bias=False), FrameNorm(coarser), nn.ReLU())
            for finer, coarser in pairwise(widths)
        )
        self.merge = nn.Linear(sum(widths) + 2 * len(POSITION_WAVES), self.width)
        self.blocks = nn.ModuleList(ContextBlock(self.width, 2**i) for i in range(self.depth))
        self.head = nn.Sequential(
            FrameNorm(self.width), nn.ReLU(), nn.Linear(self.width, dimension)
        )

    def forward(self, sequences: Sequences, *, with_inner: bool = False) -> Sequences:
        """Encode. `with_inner` puts the first block's `width` outputs before each frame's own."""
        timeline = timeline_of(sequences)
        frames = _leveled(sequences.frames, timeline)
        frames = self.stem(with_differences(frames, timeline, self._lags))
        finer: list[Tensor] = []
        for level in range(self._halvings):
            finer = [timeline.pairs(one).mean(0) for one in finer]
            first, second = timeline.pairs(frames)
            frames, timeline = first + relu(second - first), timeline.halved()
            if level < len(self.scales):
                finer.append(frames)
                frames = self.scales[level](timeline.around(frames, (-1, 0, 1)))
        waves = sent(torch.tensor(POSITION_WAVES, dtype=frames.dtype), frames.device)
        phases = timeline.progress(frames) * waves
        frames = self.merge(torch.cat([frames, *finer, phases.cos(), phases.sin()], 1))
        inner = frames
        for block in self.blocks:
            frames = block(frames, timeline)
            inner = frames if block is self.blocks[0] else inner
        frames = normalize(self.head(frames), dim=1)
        if with_inner:
            frames = torch.cat([normalize(inner, dim=1), frames], 1)
        return Sequences.from_frames(frames, timeline.lengths)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return -(-lengths // 2**self._halvings)


def _leveled(frames: Tensor, timeline: Timeline) -> Tensor:
    """Scale very loud or quiet sequences towards an ordinary size, keeping their order."""
    sizes = (timeline.means(frames.square().mean(1, True)) + 1e-6).sqrt()
    return frames / timeline.spread((sizes / sizes.clamp(*ORDINARY_SIZES)) ** 0.75)
