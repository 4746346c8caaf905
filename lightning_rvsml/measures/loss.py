"""A measure's objective between paired sequences, as a loss."""

from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from lightning_rvsml.core.devices import sent
from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.core.sequences import all_finite, as_sequences
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.exact_ot import ExactOT
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.measures.soft_dtw import SoftDTW

Reduction = Literal["mean", "sum", "none"]
Cost = Literal["squared", "cosine"]

_Padded = tuple[Tensor, Tensor]  # (sequences, frames, features), and the lengths on the CPU


class AlignmentLoss(nn.Module):
    """The objective of aligning `x[n]` with `y[n]`, with its exact gradient for both.

    Args:
        measure: How sequences are aligned.
        cost: Between two frames: their "squared" distance, or 1 less their "cosine".
        divergence: Subtract half the objective of each side with itself. Soft-DTW and Sinkhorn are
            then 0 for equal sequences, and no longer reward shrinking both.
        reduction: The "mean" or the "sum" over the pairs, or "none" for a value each.

    Examples:
        >>> x, y = torch.tensor([[[0.0], [1], [9]]]), torch.tensor([[[0.0], [0], [3]]])
        >>> AlignmentLoss(DTW(), reduction="none")(x, y, x_lengths=[2])
        tensor([4.])
    """

    def __init__(
        self,
        measure: Measure = SoftDTW(),
        *,
        cost: Cost = "squared",
        divergence: bool = False,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        if not isinstance(measure, Measure):
            raise InputError(f"measure must be a Measure, such as SoftDTW(), not {measure!r}.")
        check_choice("cost", cost, get_args(Cost))
        check_choice("divergence", divergence, (False, True))
        check_choice("reduction", reduction, get_args(Reduction))
        self.measure, self.cost = measure, cost
        self.divergence, self.reduction = divergence, reduction
        self._warned = False

    def forward(self, x: Any, y: Any, x_lengths: Any = None, y_lengths: Any = None) -> Tensor:
        """Compute the loss, in at least float32.

        Args:
            x: (pairs, frames, features), padded with anything; or a list, a `PackedSequence` or
                `Sequences`, which know their lengths.
            y: Likewise, with any number of frames.
            x_lengths: (pairs,) real frames. By default a tensor has no padding.
            y_lengths: Likewise.
        """
        (x, rows), (y, columns) = _padded(x, x_lengths, "x"), _padded(y, y_lengths, "y")
        if (len(x), x.shape[2]) != (len(y), y.shape[2]):
            raise InputError(
                f"x and y must have the same numbers of sequences and of features, but have the "
                f"shapes {tuple(x.shape)} and {tuple(y.shape)}. The batch comes first."
            )
        dtype = torch.promote_types(torch.promote_types(x.dtype, y.dtype), torch.float32)
        with torch.autocast(x.device.type, enabled=False):
            first, second = (x.to(dtype), rows), (y.to(dtype), columns)
            losses = self._objectives(first, second)
            if self.divergence:
                own = self._objectives(first, first) + self._objectives(second, second)
                losses = losses - own / 2
        return reduced(losses, self.reduction)

    def _objectives(self, first: _Padded, second: _Padded) -> Tensor:
        (x, rows), (y, columns) = first, second
        if self.cost == "cosine":
            costs = 1 - _directions(x) @ _directions(y).mT
        else:
            costs = _SquaredCosts.apply(x, y, columns)
        if not self.measure.solves_in_place(costs) and not all_finite(costs.detach()):
            raise InputError("x or y has NaN, inf or huge values. Give the lengths of any padding.")
        _, objectives, error = self.measure.solve(costs, rows, columns)
        self._warned = self._warned or self.measure.warn_if_unconverged(error)
        return objectives


class _SquaredCosts(torch.autograd.Function):
    """Squared distances by one matrix product, around the mean of y so that they do not cancel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor, columns: Tensor) -> Tensor:
        center = y.sum(1, keepdim=True) / sent(columns, y.device, y.dtype)[:, None, None]
        ctx.save_for_backward(x := x - center, y := y - center)
        norms = torch.linalg.vecdot(x, x)[:, :, None] + torch.linalg.vecdot(y, y)[:, None]
        return norms.baddbmm_(x, y.mT, alpha=-2).clamp_min_(0)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor | None, ...]:
        x, y = ctx.saved_tensors
        sides = (x, weights, y), (y, weights.mT, x)
        gradients = [
            (own * shares.sum(2, keepdim=True)).baddbmm_(shares, other, beta=2, alpha=-2)
            if needed
            else None
            for needed, (own, shares, other) in zip(ctx.needs_input_grad, sides, strict=False)
        ]
        return *gradients, None


def _directions(frames: Tensor) -> Tensor:
    """Scale frames to length 1. Torch's `normalize` would give one of zeros a gradient of 1e12."""
    norms = torch.linalg.vector_norm(frames, dim=2, keepdim=True)
    return frames / norms.where(norms > 0, 1)


def reduced(losses: Tensor, reduction: Reduction, count: int | None = None) -> Tensor:
    """Reduce (sequences,) losses. A mean is over `count` of them, by default over all."""
    if reduction == "none":
        return losses
    return losses.sum() / (1 if reduction == "sum" else max(count or len(losses), 1))


def _padded(batch: Any, lengths: Any, name: str) -> _Padded:
    """Check a batch, and give it with zeros as padding."""
    if not isinstance(batch, Tensor):
        if lengths is not None:
            raise InputError(f"{name}_lengths goes with a padded tensor. Leave it out.")
        sequences = as_sequences(batch, name=name)
        return sequences.padded(), sequences.lengths
    if batch.ndim != 3 or not batch.numel():
        raise InputError(f"{name} must be (sequences, frames, features), not {tuple(batch.shape)}.")
    count, longest = batch.shape[:2]
    sizes = torch.as_tensor([longest] * count if lengths is None else lengths, device="cpu")
    if sizes.shape != (count,) or not ((sizes % 1 == 0) & (sizes > 0) & (sizes <= longest)).all():
        raise InputError(
            f"{name}_lengths must be {count} whole numbers from 1 to {longest}, not {lengths!r}."
        )
    if (sizes < longest).any():
        real = torch.arange(longest) < sizes[:, None]
        batch = batch.where(sent(real[:, :, None], batch.device), 0)[:, : int(sizes.max())]
    return batch, sizes.long()


# So that a module which keeps a loss among its hyperparameters loads weights-only.
torch.serialization.add_safe_globals([AlignmentLoss, DTW, ExactOT, OPW, Sinkhorn, SoftDTW, set])
