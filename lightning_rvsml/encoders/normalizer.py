"""Centring and scaling of the input, fitted on the training set and stored in the model."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn

from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.sequences import Sequences

Normalization = Literal["none", "center", "rescale", "standardize"]


class Normalizer(nn.Module):
    center: Tensor
    scale: Tensor

    def __init__(self, features: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(features, dtype=dtype))
        self.register_buffer("scale", torch.ones(features, dtype=dtype))

    def fit(
        self, kind: Normalization, chunks: Iterable[Tensor], origin: Tensor, ranks: Ranks
    ) -> None:
        """Gather the statistics in one pass, each rank over its own chunks of frames.

        Summing around `origin`, any one frame, keeps a large offset from cancelling the variance.
        """
        if kind == "none":
            return
        sums = torch.zeros(3, len(origin), dtype=torch.float64)
        for frames in chunks:
            shifted = frames.double() - origin
            sums[0] += len(frames)
            sums[1] += shifted.sum(0)
            sums[2] += shifted.square_().sum(0)
        count, total, squares = ranks.sum(sums)
        mean = origin + total / count
        variance = (squares / count - (total / count).square()).clamp_min(0)
        self.center.copy_(mean)
        if kind != "center":
            deviation = (variance if kind == "standardize" else variance.mean()).sqrt()
            rounding = torch.finfo(origin.dtype).eps * mean.abs()
            varies = deviation > (rounding if kind == "standardize" else 0)
            self.scale.copy_(deviation.where(varies, 1.0))

    def forward(self, sequences: Sequences) -> Sequences:
        frames = sequences.frames
        return sequences.with_frames(
            (frames - self.center.to(frames.device)).div_(self.scale.to(frames.device))
        )
