"""Class scores from fixed random descriptors."""

import math

import torch
from torch import Tensor

from lightning_rvsml.core.sequences import Sequences, blocks, tracing
from lightning_rvsml.core.workers import workers_for
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.pooled_convolutions import GROUPS, group_width
from lightning_rvsml.encoders.quantiles import LEVELS, IntervalQuantiles
from lightning_rvsml.encoders.random_convolutions import RandomConvolutions, RandomShapes
from lightning_rvsml.measures.kernels import threads
from lightning_rvsml.measures.kernels.convolutions import POOLINGS

_FRAMES_AT_ONCE = 8192
_FRAMES_PER_SEQUENCE = 128  # that take as long as the work that a sequence of any length needs
_QUANTILES_PER_KERNEL = 8  # at each level, for each kernel of one group
_SAMPLED_FRAMES = 32_768  # on which the convolutions are drawn


class RocketEncoder(Encoder):
    """Encodes a sequence as one frame: a linear map of its descriptors, with a score a class."""

    gives_scores = True
    center: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, kernels: int, stages: int) -> None:
        super().__init__()
        self.kernels, self.stages = kernels, stages

    @property
    def size(self) -> int:
        """How many numbers describe a sequence."""
        width = group_width(self.kernels)
        pooled = (1 + self.stages) * width + group_width(GROUPS * width // 2)
        return POOLINGS * GROUPS * pooled + LEVELS * _QUANTILES_PER_KERNEL * width

    def build(self, features: int, dimension: int) -> None:
        length, width = self.typical_length, group_width(self.kernels)
        self.convolutions = RandomConvolutions(features, length, self.kernels, self.stages)
        self.shapes = RandomShapes(features, length, GROUPS * width // 2)
        self.quantiles = IntervalQuantiles(features, length, _QUANTILES_PER_KERNEL * width)
        self.register_buffer("center", torch.zeros(self.size))
        self.register_buffer("weight", torch.zeros(self.size, dimension))
        self.register_buffer("bias", torch.zeros(dimension))

    def draw(self, sample: Sequences, random: torch.Generator) -> None:
        """Draw new descriptors that suit `sample`: normalised sequences in a random order."""
        few = sample[next(blocks(sample.lengths, _SAMPLED_FRAMES))]
        self.convolutions.draw(few, random)
        self.shapes.draw(few, random)
        self.quantiles.draw(self._placed(sample), random)

    def describe(self, sequences: Sequences) -> list[Tensor]:
        """Give the parts of the descriptors, each (sequences, rows, values of one kind).

        They are the convolutions over the whole sequence and over its stages, the shapes, and the
        quantiles.
        """
        sequences = self._placed(sequences)
        with torch.autocast(sequences.frames.device.type, enabled=False):
            return [
                *self.convolutions(sequences),
                self.shapes(sequences),
                self.quantiles(sequences),
            ]

    def forward(self, sequences: Sequences) -> Sequences:
        cuts = [] if tracing.active else described_blocks(sequences.lengths)
        if len(cuts) < 2:
            scores = self._scores(sequences)
        else:
            parts = [sequences[block] for block in cuts]
            with workers_for(self.bias.device) as workers:
                scores = torch.cat(list(workers.map(self._scores, parts)))
        return Sequences.from_frames(scores, [1] * len(sequences))

    def _placed(self, sequences: Sequences) -> Sequences:
        return sequences.to(self.bias.device, torch.promote_types(self.bias.dtype, torch.float32))

    def _scores(self, sequences: Sequences) -> Tensor:
        descriptors = torch.cat([part.flatten(1) for part in self.describe(sequences)], 1)
        with torch.autocast(descriptors.device.type, enabled=False):
            return descriptors.sub_(self.center) @ self.weight.to(descriptors) + self.bias


def described_blocks(lengths: Tensor) -> list[slice]:
    """Cut sequences into blocks that take about as long as each other to describe."""
    work = lengths.numpy() + _FRAMES_PER_SEQUENCE
    if not len(work):
        return []
    return threads.cut(work, math.ceil(work.sum() / math.ceil(work.sum() / _FRAMES_AT_ONCE)))
