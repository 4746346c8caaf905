"""A linear map that shrinks the directions in which aligned frames of one class differ."""

import torch
from torch import Tensor

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.timeline import shortened, timeline_of


class Whitening(Encoder):
    """Maps and smooths the frames, and scales each sequence so that their mean square is 1.

    Args:
        dimension: The most values in an encoded frame.
        shorten_to: Pairs of frames are averaged until a typical sequence has at most so many.
    """

    weight: Tensor

    def __init__(self, dimension: int, shorten_to: int) -> None:
        super().__init__()
        self.dimension, self.shorten_to = dimension, shorten_to

    def build(self, features: int, dimension: int) -> None:
        self.register_buffer("weight", torch.eye(features, min(features, self.dimension)))

    def with_weight(self, weight: Tensor) -> "Whitening":
        """Make a twin with another (features, dimension) map."""
        twin = Whitening(self.dimension, self.shorten_to)
        twin.typical_length = self.typical_length
        twin.register_buffer("weight", weight.to(self.weight))
        return twin

    def forward(self, sequences: Sequences) -> Sequences:
        frames = sequences.frames.to(self.weight.dtype) @ self.weight
        frames = timeline_of(sequences).around(frames, [-1, 0, 1]).unflatten(1, (3, -1)).sum(1)
        sequences = shortened(sequences.with_frames(frames), self.typical_length, self.shorten_to)
        timeline, frames = timeline_of(sequences), sequences.frames
        sizes = timeline.means(frames.square().sum(1, keepdim=True)) + 1e-12
        return sequences.with_frames(frames / timeline.spread(sizes.sqrt()))
