"""Squared Euclidean distances between frames."""

from typing import Any

import torch
from torch import Tensor

from lightning_rvsml.measures.kernels.memory import check_memory

_DIFFERENCES_AT_ONCE = 1 << 20


class _SquaredDistances(torch.autograd.Function):
    """Exact like the kernels, without keeping (rows, columns, features) differences."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        ctx.save_for_backward(x, y)
        costs = x.new_empty(len(x), len(y))
        step = max(1, _DIFFERENCES_AT_ONCE // y.numel())
        for rows, out in zip(x.split(step), costs.split(step), strict=True):
            torch.sum((rows[:, None] - y).square_(), 2, out=out)
        return costs

    @staticmethod
    def backward(ctx: Any, weights: Tensor) -> tuple[Tensor, Tensor]:
        x, y = ctx.saved_tensors
        center = y.mean(0)
        x, y = x - center, y - center
        return (
            2 * (x * weights.sum(1, keepdim=True) - weights @ y),
            2 * (y * weights.sum(0)[:, None] - weights.T @ x),
        )


def squared_distances(x: Tensor, y: Tensor) -> Tensor:
    """Compute the (frames of x, frames of y) costs between two (frames, features) tensors."""
    # The costs, the plan and the solver's table are all this large.
    check_memory(3 * len(x) * len(y) * x.element_size(), len(x), len(y))
    with torch.autocast(x.device.type, enabled=False):
        return _SquaredDistances.apply(x, y)
