"""The projection of the linear models."""

import torch
from torch import Tensor, nn

from lightning_rvsml.core.devices import widest
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder


class LinearMap(Encoder):
    """Multiplies each frame by `weight`, (features, dimension), a parameter or else a buffer."""

    frame_wise = keeps_precision = True
    weight: Tensor

    def __init__(self, *, as_parameter: bool) -> None:
        super().__init__()
        self.as_parameter = as_parameter

    def build(self, features: int, dimension: int) -> None:
        if self.as_parameter:
            self.weight = nn.Parameter(torch.zeros(features, dimension))
        else:
            self.register_buffer("weight", torch.zeros(features, dimension))

    def forward(self, sequences: Sequences) -> Sequences:
        return project(sequences, self.weight)


def project(sequences: Sequences, weight: Tensor) -> Sequences:
    """Multiply by a (features, dimension) weight, on its device and in the wider precision."""
    dtype = widest(torch.promote_types(sequences.frames.dtype, weight.dtype), weight.device)
    with torch.autocast(weight.device.type, enabled=False):
        return sequences.with_frames(sequences.frames.to(weight.device, dtype) @ weight.to(dtype))
