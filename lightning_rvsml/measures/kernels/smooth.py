"""Soft-DTW and transport on a padded batch of matrices, with exact gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_rvsml.measures.kernels import threads, variants
from lightning_rvsml.measures.kernels.memory import check_memory
from lightning_rvsml.measures.kernels.solver import Kind, Solver

_FEWEST_FOR_LANES = 3  # matrices
_MOST_BYTES_IN_LANES = 2**28  # of one thread's tables


class SmoothPlans(torch.autograd.Function):
    """Maps (pairs, rows, columns) matrices on the CPU to plans T, a value each, and their error.

    For soft-DTW the matrices are costs, and the value is its own. For transport they are log
    kernels with -inf as padding, and the value is the sum of T (log T - log K). Its gradients
    go back through the iterations, so they are exact whether or not those have converged.
    """

    @staticmethod
    def forward(
        ctx: Any, matrices: Tensor, rows: Tensor, columns: Tensor, solver: Solver
    ) -> tuple[Tensor, Tensor, float]:
        plans, values, error = _run(solver, matrices, rows, columns)
        ctx.save_for_backward(matrices, rows, columns, plans)
        ctx.set_materialize_grads(False)
        ctx.solver = solver
        return plans, values, error

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_plans: Tensor | None, of_values: Tensor | None, _: None) -> Any:
        *problem, plans = ctx.saved_tensors
        weights = plans.new_zeros(len(plans)) if of_values is None else of_values
        if ctx.solver.kind == Kind.TRANSPORT:
            gradient = _run(ctx.solver, *problem, of_plans=of_plans, weights=weights)[0]
        else:
            gradient = weights[:, None, None] * plans
            if of_plans is not None:
                gradient += _run(ctx.solver, *problem, of_plans=of_plans, weights=weights)[0]
        return gradient, None, None, None


def _run(
    solver: Solver, *problem: Tensor, of_plans: Tensor | None = None, weights: Tensor | None = None
) -> tuple[Tensor, Tensor, float]:
    """Give the plans or, with the `weights` of the values, the gradient of the matrices."""
    given = [
        t if t is None else t.detach().contiguous().numpy() for t in (*problem, of_plans, weights)
    ]
    matrices: Any = given[0]
    (count, *shape), settings = matrices.shape, vars(solver)
    variant = variants.load(variants.widest(), matrices.dtype)
    large = variant.smooth_bytes(settings, *shape) > _MOST_BYTES_IN_LANES
    if large or solver.tol or count < _FEWEST_FOR_LANES:  # with `tol`, each pair stops by itself
        variant = variants.load("scalar", matrices.dtype)
    check_memory(variant.smooth_bytes(settings, *shape), *shape)
    out, values = np.empty_like(matrices), np.empty(count, matrices.dtype)

    def compute(blocks: slice, cancelled: np.ndarray) -> float:
        own = slice(blocks.start * variant.lanes, blocks.stop * variant.lanes)
        arrays = [one if one is None else one[own] for one in (*given, out, values)]
        return variant.smooth(settings, *arrays, cancelled)

    work = np.full(-(-count // variant.lanes), float(matrices[0].size * solver.cell_work))
    chunks = threads.cut(work, threads.chunk_work(work.sum()))
    error = threads.run(compute, chunks, work.sum())
    return torch.from_numpy(out), torch.from_numpy(values), error
