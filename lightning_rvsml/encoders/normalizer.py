"""Centring and scaling of the input, fitted on the training set and stored in the model."""

from collections.abc import Callable, Iterable
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from lightning_rvsml.core.devices import widest
from lightning_rvsml.core.outliers import GAP, check_scale, tamed
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.sequences import Sequences

Normalization = Literal["none", "center", "rescale", "standardize"]


class Normalizer(nn.Module):
    center: Tensor
    scale: Tensor
    usual: Tensor | None  # the range into which outliers are moved, unless frames stay as they are
    gap: float = GAP  # in widths of that range, from which a value is an outlier

    def __init__(self, features: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(features, dtype=dtype))
        self.register_buffer("scale", torch.ones(features, dtype=dtype))
        self.register_buffer("usual", None)

    def fit(
        self,
        kind: Normalization,
        chunks: Iterable[Tensor],
        usual: Tensor,
        origin: Tensor,
        ranks: Ranks,
    ) -> None:
        """Gather the statistics in one pass, each rank over its own chunks of frames.

        Summing around `origin`, any one frame, keeps a large offset from cancelling the variance.
        Counting in powers of two near the `usual` range keeps squares finite, and rounds nothing.
        """
        if kind in ("none", "center"):
            check_scale(usual)
        if kind == "none":
            return
        width = (usual[1] - usual[0]).double()
        width = width if kind == "standardize" else width.max()
        origin, unit = tamed(origin, usual), width.where(width > 0, 1.0).log2().floor().exp2()
        sums = torch.zeros(3, len(origin), dtype=torch.float64)
        for frames in chunks:
            shifted = (tamed(frames, usual).double() - origin).div_(unit)
            sums[0] += len(frames)
            sums[1] += shifted.sum(0)
            sums[2] += shifted.square_().sum(0)
        count, total, squares = ranks.sum(sums)
        mean = origin + total / count * unit
        variance = (squares / count - (total / count).square()).clamp_min(0)
        self.center.copy_(mean)
        self.usual = usual.to(self.center)
        if kind != "center":
            deviation = (variance if kind == "standardize" else variance.mean()).sqrt() * unit
            rounding = torch.finfo(origin.dtype).eps * mean.abs()
            varies = deviation > (rounding if kind == "standardize" else 0)
            self.scale.copy_(deviation.where(varies, 1.0))

    def set_range(self, usual: Tensor) -> None:
        """Change the range, (2, features), into which outliers are moved."""
        if self.usual is None or not self.usual.equal(usual.to(self.usual)):
            with torch.inference_mode(False):
                self.usual = usual.to(self.center, copy=True)

    def forward(self, sequences: Sequences) -> Sequences:
        """Tame outliers, centre and scale, in the wider of the frames' dtype and its own."""
        frames = sequences.frames
        if self.usual is not None:
            frames = tamed(frames, self.usual, self.gap)
        return sequences.with_frames(
            (frames - self.center.to(frames.device)).div_(self.scale.to(frames.device))
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Rather than lose float64 on the way to a device, stay: large offsets need it."""
        probe = fn(self.center[:0])
        rounds = probe.device != self.center.device and probe.dtype != self.center.dtype
        return (
            self
            if rounds and widest(torch.float64, probe.device) != torch.float64
            else super()._apply(fn, recurse)
        )

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        if (stored := state_dict.get(prefix + "usual")) is not None:
            self.usual = stored.to(self.center.device, copy=True)
        elif self.usual is not None:  # the entry is optional
            state_dict[prefix + "usual"] = self.usual
        super()._load_from_state_dict(state_dict, prefix, *args)
