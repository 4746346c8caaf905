"""DTW and soft-DTW, one anti-diagonal at a time, with a lane for each column.

A path enters a cell from above, from the left or diagonally. The forward pass notes how likely
each entry is, which for DTW is 0 or 1. A plan is what flows back from the last cell along them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from lightning_rvsml.measures.gpu.launch import BLOCKS, launch
from lightning_rvsml.measures.gpu.matrices import Matrices
from lightning_rvsml.measures.kernels.solver import Kind, Solver

_STEPS = ((1, 0), (0, 1), (1, 1))  # rows and columns, in the order of the entries


def warp_values(solver: Solver, matrices: Matrices, entries: Tensor | None = None) -> Tensor:
    """Compute the (pairs,) values, and fill in any (rows, width, 3) `entries`."""
    values = matrices.costs.new_empty(len(matrices))
    settings = matrices.numbers(solver.gamma, 1 / solver.gamma)
    options = {"SOFT": solver.kind == Kind.SOFT_WARP, "STRICT": bool(solver.strict)}
    window = int(solver.window)  # Triton takes no NumPy numbers
    options["BANDED"] = window >= 0
    _run(_enter, matrices, matrices.costs, settings, values, entries, window, **options)
    return values


def warp_plans(solver: Solver, matrices: Matrices) -> tuple[Tensor, Tensor, Tensor]:
    """Give the stacked plans, the (pairs,) values, and the entries that `plan_gradient` takes."""
    entries = matrices.costs.new_zeros(*matrices.costs.shape, 3)
    values = warp_values(solver, matrices, entries)
    return _flowed(matrices, entries, None, back=True), values, entries


def plan_gradient(
    solver: Solver, matrices: Matrices, entries: Tensor, plans: Tensor, of_plans: Tensor
) -> Tensor:
    """Carry a gradient of soft-DTW's plans back to the costs.

    The plans are the gradient of the value, so their Jacobian is symmetric, and this is also their
    change when the costs move by `of_plans`.
    """
    moved = _flowed(matrices, entries, of_plans.contiguous(), back=False)
    before = torch.stack([pad(moved, (j, -j, i, -i)) for i, j in _STEPS], 2)
    excess = (entries * before).sum(2, keepdim=True) - before
    shifts = plans[:, :, None] * entries * excess * matrices.numbers(1 / solver.gamma)
    sources = [pad(shifts[:, :, k], (-j, j, -i, i)) for k, (i, j) in enumerate(_STEPS)]
    return _flowed(matrices, entries, torch.stack(sources).sum(0), back=True)


def _flowed(matrices: Matrices, entries: Tensor, sources: Tensor | None, *, back: bool) -> Tensor:
    """Pass `sources` on along the entries. Without any, 1 starts from the first cell visited."""
    out = torch.zeros_like(matrices.costs)
    _run(_flow, matrices, entries, sources, out, BACK=back)
    return out


def _run(kernel: object, matrices: Matrices, *args: object, **options: bool) -> None:
    lanes = matrices.lanes
    pairs = max(BLOCKS.warp_cells // lanes, 1)
    shape = {"PAIRS": pairs, "LANES": lanes, "num_warps": min(max(pairs * lanes // 128, 1), 8)}
    grid = (triton.cdiv(len(matrices), pairs),)
    launch(kernel, grid, matrices.layout, len(matrices), matrices.width, *args, **options, **shape)


@triton.jit
def _own_pairs(layout: tl.tensor, count: tl.tensor, PAIRS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Give this program's pairs, their first rows and their sizes, each (PAIRS, 1)."""
    pair = tl.program_id(0).to(tl.int64) * PAIRS + tl.arange(0, PAIRS)[:, None]
    start = tl.load(layout + 3 * pair, pair < count, 0)
    n = tl.load(layout + 3 * pair + 1, pair < count, 0).to(tl.int32)
    m = tl.load(layout + 3 * pair + 2, pair < count, 0).to(tl.int32)
    return pair, start, n, m


@triton.jit(do_not_specialize=["count", "width", "window"])
def _enter(
    layout: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    costs: tl.tensor,
    settings: tl.tensor,
    values: tl.tensor,
    entries: tl.tensor,
    window: tl.tensor,
    SOFT: tl.constexpr,
    STRICT: tl.constexpr,
    BANDED: tl.constexpr,
    PAIRS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    pair, start, n, m = _own_pairs(layout, count, PAIRS)
    j = tl.broadcast_to(tl.arange(0, LANES)[None, :], PAIRS, LANES)
    gamma, sharpness = tl.load(settings), tl.load(settings + 1)
    never = tl.full([PAIRS, LANES], float("inf"), costs.dtype.element_ty)
    latest, diagonal = never, tl.where(j == 0, 0.0, never)
    for step in range(tl.max(n + m) - 1):
        i = step - j
        inside, cell = (i >= 0) & (i < n) & (j < m), (start + i) * width + j
        if BANDED:
            off = 2 * tl.abs(i.to(tl.int64) * (m - 1) - j.to(tl.int64) * (n - 1))
            inside &= off <= (2 * window + 1) * (tl.maximum(n, m) - 1).to(tl.int64)
        beside = tl.where(j > 0, tl.gather(latest, tl.maximum(j - 1, 0), 1), never)
        up, left = latest, beside
        if STRICT:
            up, left = tl.where(n > m, up, never), tl.where(n < m, left, never)
        least = tl.minimum(tl.minimum(up, left), diagonal)
        total = tl.load(costs + cell, inside, 0.0) + least
        if SOFT:
            from_up = tl.exp((least - up) * sharpness)
            from_left = tl.exp((least - left) * sharpness)
            from_diagonal = tl.exp((least - diagonal) * sharpness)
            mass = from_up + from_left + from_diagonal
            total -= gamma * tl.log(mass)
            from_up, from_left, from_diagonal = (
                from_up / mass,
                from_left / mass,
                from_diagonal / mass,
            )
        else:  # ties go up, then left, as on the CPU
            from_up = up == least
            from_left = (left == least) & (up != least)
            from_diagonal = (left != least) & (up != least)
        if entries is not None:
            tl.store(entries + 3 * cell, from_up, inside & (i > 0))
            tl.store(entries + 3 * cell + 1, from_left, inside & (j > 0))
            tl.store(entries + 3 * cell + 2, from_diagonal, inside & (i > 0) & (j > 0))
        tl.store(values + pair + 0 * j, total, inside & (i == n - 1) & (j == m - 1))
        latest, diagonal = tl.where(inside, total, never), beside


@triton.jit(do_not_specialize=["count", "width"])
def _flow(
    layout: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    entries: tl.tensor,
    sources: tl.tensor,
    out: tl.tensor,
    BACK: tl.constexpr,
    PAIRS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    _, start, n, m = _own_pairs(layout, count, PAIRS)
    j = tl.broadcast_to(tl.arange(0, LANES)[None, :], PAIRS, LANES)
    latest = tl.zeros([PAIRS, LANES], out.dtype.element_ty)
    diagonal = latest
    for step in range(tl.max(n + m) - 1):
        i = step - j
        inside = (i >= 0) & (i < n) & (j < m)
        if BACK:  # i and j count from the end, and the entries are those of the following cells
            cell = (start + n - 1 - i) * width + m - 1 - j
            vertical, horizontal, slanted = cell + width, cell + 1, cell + width + 1
        else:
            cell = (start + i) * width + j
            vertical, horizontal, slanted = cell, cell, cell
        beside = tl.gather(latest, tl.maximum(j - 1, 0), 1)
        total = latest * tl.load(entries + 3 * vertical, inside & (i > 0), 0.0)
        total += beside * tl.load(entries + 3 * horizontal + 1, inside & (j > 0), 0.0)
        total += diagonal * tl.load(entries + 3 * slanted + 2, inside & (i > 0) & (j > 0), 0.0)
        if sources is None:
            total = tl.where((i == 0) & (j == 0), 1.0, total)
        else:
            total += tl.load(sources + cell, inside, 0.0)
        tl.store(out + cell, total, inside)
        latest, diagonal = total, beside
