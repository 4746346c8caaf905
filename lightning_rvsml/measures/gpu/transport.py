"""Sinkhorn's scaling for OPW and entropic transport, with one program for each pair.

Only the columns' potentials g are kept: the rows of a plan are softmaxes of the log kernel plus g.
Each iteration is then one pass over the matrix. Its column sums cannot underflow, because a column
that had the right mass keeps at least 1 / rows of it.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from lightning_rvsml.measures.gpu.launch import BLOCKS, launch
from lightning_rvsml.measures.gpu.matrices import Matrices
from lightning_rvsml.measures.kernels.solver import Solver


def transport_plans(
    solver: Solver, matrices: Matrices, history: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Give the stacked plans T, the (pairs,) sums of T (log T - log K), and the distances.

    Any `history` from `new_history` gets what `transport_gradient` needs.
    """
    plans, sums = torch.zeros_like(matrices.costs), matrices.costs.new_empty(len(matrices), 2)
    _run(_scale, solver, matrices, plans, sums, history)
    return plans, sums[:, 0], sums[:, 1]


def new_history(solver: Solver, matrices: Matrices) -> Tensor:
    """Make room for the columns' maxima, and for their potentials in each iteration."""
    return matrices.costs.new_empty(len(matrices), 1 + solver.max_iter, matrices.lanes)


def transport_gradient(
    solver: Solver, matrices: Matrices, history: Tensor, of_plans: Tensor | None, weights: Tensor
) -> Tensor:
    """Carry the gradients of the plans and the (pairs,) sums back through the iterations."""
    gradient = torch.zeros_like(matrices.costs)
    of_plans = None if of_plans is None else of_plans.contiguous()
    _run(_unscale, solver, matrices, history, of_plans, weights.contiguous(), gradient)
    return gradient * -matrices.numbers(solver.cost_weight)


def _run(kernel: object, solver: Solver, matrices: Matrices, *args: Tensor | None) -> None:
    lanes, costs = matrices.lanes, matrices.costs
    lowest = -torch.finfo(costs.dtype).max / 4
    weights = solver.cost_weight, solver.moment_weight, solver.prior_weight
    settings = matrices.numbers(*weights, lowest)
    problem = matrices.layout, matrices.width, settings, int(solver.max_iter)
    rows = max(BLOCKS.transport_cells * 4 // costs.element_size() // lanes, 1)
    shape = {"ROWS": rows, "LANES": lanes, "num_warps": 8 if lanes > 512 else 4}
    shape["maxnreg"] = 255  # or the compiler would rather spill than use more than 128
    # Without fusion, every pass rounds the log kernel alike, so that its maxima cancel exactly.
    launch(kernel, (len(matrices),), costs, *problem, *args, enable_fp_fusion=False, **shape)


@triton.jit
def _own_pair(layout: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, ...]:
    """Give this program's pair, its first cell and its size."""
    pair = tl.program_id(0).to(tl.int64)
    n, m = tl.load(layout + 3 * pair + 1), tl.load(layout + 3 * pair + 2)
    return pair, tl.load(layout + 3 * pair) * width, n.to(tl.int32), m.to(tl.int32)


@triton.jit
def _log_kernel(
    cost: tl.tensor, settings: tl.tensor, i: tl.tensor, j: tl.tensor, n: tl.tensor, m: tl.tensor
) -> tl.tensor:
    """Compute the log K that `Solver` states, which is finite."""
    height, length = n.to(cost.dtype), m.to(cost.dtype)
    gap = (i + 1).to(cost.dtype) / height - (j + 1).to(cost.dtype) / length
    gap *= gap
    prior = tl.load(settings + 2) / (1 / (height * height) + 1 / (length * length))
    exponent = gap * (prior + tl.load(settings + 1) / (gap + 1)) + tl.load(settings) * cost
    return tl.maximum(-exponent, tl.load(settings + 3))


@triton.jit
def _levelled(logs: tl.tensor, real_columns: tl.tensor) -> tl.tensor:
    """Make each row's largest entry 0, and the padding -inf."""
    logs = tl.where(real_columns, logs, float("-inf"))
    return logs - tl.max(logs, 1, keep_dims=True)


@triton.jit
def _rows_of(logs: tl.tensor, real_rows: tl.tensor, n: tl.tensor) -> tl.tensor:
    """Exponentiate, and give each row the mass 1 / n."""
    kernel = tl.exp(logs - tl.max(logs, 1, keep_dims=True))
    return kernel * tl.where(real_rows, 1 / (n * tl.sum(kernel, 1, keep_dims=True)), 0.0)


@triton.jit(do_not_specialize=["width", "iterations"])
def _scale(
    costs: tl.tensor,
    layout: tl.tensor,
    width: tl.tensor,
    settings: tl.tensor,
    iterations: tl.tensor,
    plans: tl.tensor,
    sums: tl.tensor,
    history: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    pair, first, n, m = _own_pair(layout, width)
    rows, j = tl.arange(0, ROWS)[:, None], tl.arange(0, LANES)[None, :]
    zeros = tl.zeros([ROWS, LANES], costs.dtype.element_ty)
    costs += first
    plans += first

    # Subtracting the maxima once keeps the potentials small, however large the costs are.
    highest = zeros - float("inf")
    for start in range(0, n, ROWS):
        i = tl.minimum(start + rows, n - 1)
        cost = tl.load(costs + i * width + j, j < m, 0.0)
        highest = tl.maximum(highest, _log_kernel(cost, settings, i, j, n, m))
    top, masses = tl.max(highest, 0, keep_dims=True), zeros
    for start in range(0, n, ROWS):
        i = start + rows
        inside = (i < n) & (j < m)
        logs = _log_kernel(tl.load(costs + i * width + j, inside, 0.0), settings, i, j, n, m) - top
        masses += tl.where(inside, tl.exp(logs), 0.0)
        tl.store(plans + i * width + j, _levelled(logs, j < m), inside)
    tl.debug_barrier()
    g = tl.where(j < m, -tl.log(m * tl.sum(masses, 0, keep_dims=True)), float("-inf"))
    if history is not None:
        history += pair * (1 + iterations) * LANES
        tl.store(history + j, top)
        tl.store(history + LANES + j, g)

    for iteration in range(2, iterations + 1):
        masses = zeros
        for start in range(0, n, ROWS):
            i = start + rows
            logs = tl.load(plans + i * width + j, (i < n) & (j < m), 0.0)
            masses += _rows_of(logs + g, i < n, n)
        g -= tl.log(tl.where(j < m, m * tl.sum(masses, 0, keep_dims=True), 1.0))
        if history is not None:
            tl.store(history + iteration * LANES + j, g)

    value, distance = zeros, zeros
    for start in range(0, n, ROWS):
        i = start + rows
        inside = (i < n) & (j < m)
        plan = _rows_of(tl.load(plans + i * width + j, inside, 0.0) + g, i < n, n)
        cost = tl.load(costs + i * width + j, inside, 0.0)
        tl.debug_barrier()  # the plan overwrites the log kernel
        tl.store(plans + i * width + j, plan, inside)
        surplus = tl.log(tl.where(plan > 0, plan, 1.0)) - _log_kernel(cost, settings, i, j, n, m)
        value += plan * surplus + 0 * cost  # a cost that is not finite must show
        distance += plan * cost
    tl.store(sums + 2 * pair, tl.sum(value))
    tl.store(sums + 2 * pair + 1, tl.sum(distance))


@triton.jit(do_not_specialize=["width", "iterations"])
def _unscale(
    costs: tl.tensor,
    layout: tl.tensor,
    width: tl.tensor,
    settings: tl.tensor,
    iterations: tl.tensor,
    history: tl.tensor,
    of_plans: tl.tensor,
    weights: tl.tensor,
    gradient: tl.tensor,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Write the gradient of the log kernel. `pending` is that of the next potentials."""
    pair, first, n, m = _own_pair(layout, width)
    rows, j = tl.arange(0, ROWS)[:, None], tl.arange(0, LANES)[None, :]
    zeros = tl.zeros([ROWS, LANES], costs.dtype.element_ty)
    costs += first
    gradient += first
    history += pair * (1 + iterations) * LANES
    top, weight = tl.load(history + j), tl.load(weights + pair)

    # log T - log K is the sum of two potentials, and the rows' has no gradient.
    g, flows = tl.load(history + iterations * LANES + j), zeros
    of_columns = tl.where(j < m, weight * (g - top), 0.0)
    for start in range(0, n, ROWS):
        i = start + rows
        inside = (i < n) & (j < m)
        logs = _log_kernel(tl.load(costs + i * width + j, inside, 0.0), settings, i, j, n, m) - top
        plan, outer = _rows_of(_levelled(logs, j < m) + g, i < n, n), zeros + of_columns
        if of_plans is not None:
            outer += tl.load(of_plans + first + i * width + j, inside, 0.0)
        flow = plan * (outer - n * tl.sum(plan * outer, 1, keep_dims=True))
        tl.store(gradient + i * width + j, flow - weight * plan, inside)
        flows += flow
    pending = tl.sum(flows, 0, keep_dims=True)

    for iteration in range(iterations - 1, 0, -1):
        tl.debug_barrier()
        earlier = tl.load(history + iteration * LANES + j)
        by_mass = tl.where(j < m, pending * m * tl.exp(g - earlier), 0.0)
        g, flows = earlier, zeros
        for start in range(0, n, ROWS):
            i = start + rows
            inside, cell = (i < n) & (j < m), i * width + j
            logs = _log_kernel(tl.load(costs + cell, inside, 0.0), settings, i, j, n, m) - top
            plan = _rows_of(_levelled(logs, j < m) + g, i < n, n)
            by_columns = plan * by_mass
            flow = plan * (n * tl.sum(by_columns, 1, keep_dims=True))
            total = tl.load(gradient + cell, inside, 0.0) + flow - by_columns
            tl.store(gradient + cell, total, inside)
            flows += flow
        pending = tl.sum(flows, 0, keep_dims=True)

    tl.debug_barrier()
    for start in range(0, n, ROWS):
        i = start + rows
        inside, cell = (i < n) & (j < m), i * width + j
        logs = _log_kernel(tl.load(costs + cell, inside, 0.0), settings, i, j, n, m) - top
        total = tl.load(gradient + cell, inside, 0.0) - pending * m * tl.exp(logs + g)
        tl.store(gradient + cell, total, inside)
