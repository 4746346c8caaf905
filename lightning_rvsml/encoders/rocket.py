"""Class scores from pooled random convolutions."""

import torch
from torch import Tensor

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.random_convolutions import RandomConvolutions

_SCORED_AT_ONCE = 256  # sequences


class RocketEncoder(Encoder):
    """Encodes a sequence as one frame: a linear map of its descriptors, with a score a class."""

    gives_scores = True
    center: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, kernels: int, stages: int) -> None:
        super().__init__()
        self.kernels, self.stages = kernels, stages

    def build(self, features: int, dimension: int) -> None:
        size = RandomConvolutions.size(self.kernels, self.stages)
        self.convolutions = RandomConvolutions(
            features, self.typical_length, self.kernels, self.stages
        )
        self.register_buffer("center", torch.zeros(size))
        self.register_buffer("weight", torch.zeros(size, dimension))
        self.register_buffer("bias", torch.zeros(dimension))

    def forward(self, sequences: Sequences) -> Sequences:
        if len(sequences) <= _SCORED_AT_ONCE:
            scores = self._scores(sequences)
        else:
            starts = range(0, len(sequences), _SCORED_AT_ONCE)
            scores = torch.cat([self._scores(sequences[i : i + _SCORED_AT_ONCE]) for i in starts])
        return Sequences.from_frames(scores, [1] * len(sequences))

    def _scores(self, sequences: Sequences) -> Tensor:
        descriptors = self.convolutions(sequences).flatten(1)
        with torch.autocast(descriptors.device.type, enabled=False):
            return (descriptors - self.center) @ self.weight.to(descriptors) + self.bias
