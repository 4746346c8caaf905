"""Class scores from fixed random descriptors."""

import math
from collections.abc import Callable
from copy import copy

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

_FRAMES_AT_ONCE = 32_768
_FRAMES_PER_SEQUENCE = 128  # that take as long as the work that a sequence of any length needs
_QUANTILES_PER_KERNEL = 8  # at each level, for each kernel of one group
_ROWS_AT_ONCE = 32
_SAMPLED_FRAMES = 32_768  # on which the convolutions are drawn


class RocketEncoder(Encoder):
    """Encodes a sequence as one frame: a linear map of its descriptors, with a score a class."""

    gives_scores = True
    frames_at_once = 16 * _FRAMES_AT_ONCE  # it cuts them into blocks itself, for its threads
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
        return self.mapped(sequences, self.scores)

    def scores(self, centered: Tensor) -> Tensor:
        """Map (sequences, size) descriptors, less their `center`, to (sequences, classes)."""
        return centered @ self.weight.to(centered) + self.bias

    def mapped(self, sequences: Sequences, function: Callable[[Tensor], Tensor]) -> Sequences:
        """Encode each sequence as one frame: what `function` makes of its centred descriptors."""

        def rows(block: Sequences) -> Tensor:
            descriptors = torch.cat([part.flatten(1) for part in self.describe(block)], 1)
            with torch.autocast(descriptors.device.type, enabled=False):
                return function(descriptors.sub_(self.center))

        if tracing.active:
            return Sequences.from_frames(rows(sequences), [1])
        parts = [sequences[block] for block in described_blocks(sequences.lengths)]
        with workers_for(self.bias.device) as workers:
            frames = torch.cat(list(workers.map(rows, parts)))
        return Sequences.from_frames(frames, [1] * len(sequences))

    def with_map(self, weight: Tensor, bias: Tensor) -> "RocketEncoder":
        """Make a twin that shares the descriptors, and maps them to other scores."""
        twin = copy(self)
        vars(twin)["_buffers"] = vars(self)["_buffers"] | {"weight": weight, "bias": bias}
        return twin

    def _placed(self, sequences: Sequences) -> Sequences:
        return sequences.to(self.bias.device, torch.promote_types(self.bias.dtype, torch.float32))


def described_blocks(lengths: Tensor) -> list[slice]:
    """Cut sequences into blocks that take about as long as each other to describe."""
    work = lengths.numpy() + _FRAMES_PER_SEQUENCE
    if not len(work):
        return []
    # A power of two, or else a multiple of four, keeps the usual numbers of threads equally busy.
    count = math.ceil(work.sum() / _FRAMES_AT_ONCE)
    count = 4 * math.ceil(count / 4) if count > 2 else 1 + (work.sum() > _FRAMES_AT_ONCE / 4)
    return threads.cut(work, math.ceil(work.sum() / count))


def standardize(part: Tensor, shape: torch.Size) -> tuple[Tensor, Tensor]:
    """Centre a part's descriptors in place, and scale them to a similar variance and a norm near 1.

    Args:
        part: (sequences, values) of one part of `RocketEncoder.describe`.
        shape: Its (rows, values of one kind) before it was flattened.

    Returns:
        The (values,) means that were subtracted, and the factors that were then applied.
    """
    center = part.mean(0)
    squares = [rows.sub_(center).square().sum(0) for rows in part.split(_ROWS_AT_ONCE)]
    deviations = (torch.stack(squares).sum(0) / len(part)).sqrt().view(shape)
    # The floor keeps a descriptor that barely varies in training from exploding later.
    gains = 1 / (deviations + 0.05 * deviations.mean(1, keepdim=True) + 1e-3)
    gains = (gains / (gains * deviations).norm().clamp_min(1.0)).flatten()
    part.mul_(gains)
    return center, gains
