"""Plans and their exact gradients for any solver, without waiting for the GPU."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from lightning_rvsml.measures.gpu.matrices import Matrices
from lightning_rvsml.measures.gpu.transport import new_history, transport_gradient, transport_plans
from lightning_rvsml.measures.gpu.warp import plan_gradient, warp_plans, warp_values
from lightning_rvsml.measures.kernels.solver import Kind, Solver


def stacked_plans(
    solver: Solver, costs: Tensor, offsets: Tensor, columns: Tensor
) -> tuple[Any, Any]:
    """Give stacked plans and (pairs,) values as from `SmoothPlans`, without gradients."""
    matrices = Matrices.of(costs, offsets[:-1], offsets.diff(), columns)
    solve = transport_plans if solver.kind == Kind.TRANSPORT else warp_plans
    return solve(solver, matrices)[:2]


def distances_of(solver: Solver, matrices: Matrices) -> Tensor:
    """Compute <T, D> for pairs that each have the same room."""
    if solver.kind == Kind.WARP:
        return warp_values(solver, matrices)
    if solver.kind == Kind.TRANSPORT:
        return transport_plans(solver, matrices)[2]
    terms = (warp_plans(solver, matrices)[0] * matrices.costs).view(len(matrices), -1)
    return terms.sum(1, dtype=torch.float64).to(terms.dtype)  # so that equal sequences tie


class PaddedPlans(torch.autograd.Function):
    """Maps (pairs, rows, columns) costs to plans and to values as from `SmoothPlans`."""

    @staticmethod
    def forward(
        ctx: Any, costs: Tensor, rows: Tensor, columns: Tensor, solver: Solver
    ) -> tuple[Tensor, Tensor]:
        starts = torch.arange(len(costs)) * costs.shape[1]
        matrices = Matrices.of(costs.flatten(0, 1), starts, rows, columns)
        if solver.kind == Kind.TRANSPORT:
            notes = new_history(solver, matrices)
            plans, values, _ = transport_plans(solver, matrices, notes)
        else:
            plans, values, notes = warp_plans(solver, matrices)
        plans = plans.view(costs.shape)
        ctx.save_for_backward(matrices.costs, matrices.layout, notes, plans)
        ctx.set_materialize_grads(False)
        ctx.solver = solver
        return plans, values

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_plans: Tensor | None, of_values: Tensor | None) -> Any:
        (costs, layout, notes, plans), solver = ctx.saved_tensors, ctx.solver
        weights = plans.new_zeros(len(plans)) if of_values is None else of_values
        matrices = Matrices(costs, layout)
        stacked = None if of_plans is None else of_plans.flatten(0, 1)
        if solver.kind == Kind.TRANSPORT:
            gradient = transport_gradient(solver, matrices, notes, stacked, weights)
        else:
            gradient = (weights[:, None, None] * plans).flatten(0, 1)
            if stacked is not None and solver.kind == Kind.SOFT_WARP:
                gradient += plan_gradient(solver, matrices, notes, plans.flatten(0, 1), stacked)
        return gradient.view(plans.shape), None, None, None
