"""Centring and scaling of the input, fitted on the training set and stored in the model."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn

from lightning_rvsml.sequences import Sequences

Normalization = Literal["none", "center", "rescale", "standardize"]


class Normalizer(nn.Module):
    center: Tensor
    scale: Tensor

    def __init__(self, features: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(features, dtype=dtype))
        self.register_buffer("scale", torch.ones(features, dtype=dtype))

    def fit(self, kind: Normalization, chunks: Iterable[Tensor]) -> None:
        """Gather the statistics in one pass over chunks of frames."""
        if kind == "none":
            return
        count, origin, total, squares = 0, None, torch.tensor(0.0), torch.tensor(0.0)
        for frames in chunks:
            # Summing around one real frame keeps a large offset from cancelling the variance.
            origin = frames[0].double() if origin is None else origin
            shifted = frames.double() - origin
            count += len(frames)
            total, squares = total + shifted.sum(0), squares + shifted.square().sum(0)
        mean = origin + total / count
        variance = (squares / count - (total / count).square()).clamp_min(0)
        self.center.copy_(mean)
        if kind != "center":
            deviation = (variance if kind == "standardize" else variance.mean()).sqrt()
            rounding = torch.finfo(frames.dtype).eps * mean.abs()
            varies = deviation > (rounding if kind == "standardize" else 0)
            self.scale.copy_(deviation.where(varies, 1.0))

    def forward(self, sequences: Sequences) -> Sequences:
        frames = sequences.frames
        return sequences.with_frames(
            (frames - self.center.to(frames.device)).div_(self.scale.to(frames.device))
        )
