"""One pair, without the packing and sorting that only pay for a gallery."""

import numpy as np

from lightning_rvsml.measures.kernels import threads, variants
from lightning_rvsml.measures.kernels.solver import Solver

_NEVER_CANCELLED = np.zeros(1, np.intc)


def solve_pair(
    solver: Solver, x: np.ndarray, y: np.ndarray, with_plan: bool
) -> tuple[np.floating, np.ndarray | None, float] | None:
    """Compute the distance, the plan if it is wanted, and the error of the plan's marginals.

    Returns None if the pair is too large for this path. Non-finite input gives a non-finite
    distance, because every plan covers every frame.
    """
    work = len(x) * len(y) * (x.shape[1] + solver.cell_work)
    small = work <= threads.LARGEST_CHUNK  # short enough that Ctrl-C can wait
    if solver.is_plain_warp and not with_plan:
        if small:
            return _last_row(x, y, _NEVER_CANCELLED)[-1], None, 0.0
        finite = np.isfinite(x).all() and np.isfinite(y).all()
        return (_from_both_ends(x, y, work), None, 0.0) if finite and len(x) > 1 else None
    if not small:
        return None
    plan = np.zeros((len(x), len(y)), x.dtype) if with_plan else None
    value, error = variants.load("scalar", x.dtype).pair(vars(solver), x, y, plan)
    return x.dtype.type(value), plan, error


def _last_row(x: np.ndarray, y: np.ndarray, cancelled: np.ndarray) -> np.ndarray:
    row = np.empty(len(y), x.dtype)
    variants.load(variants.widest(), x.dtype).last_row(x, y, row, cancelled)
    return row


def _from_both_ends(x: np.ndarray, y: np.ndarray, work: int) -> np.floating:
    """Compute DTW as two halves that meet in the middle of x, so that two threads can share it."""
    middle, rows = len(x) // 2, {}
    halves = {1: (x[:middle], y), -1: (x[middle:][::-1].copy(), y[::-1].copy())}

    def compute(direction: int, cancelled: np.ndarray) -> float:
        rows[direction] = _last_row(*halves[direction], cancelled)[::direction]
        return 0.0

    threads.run(compute, halves, work)
    before, after = rows[1], rows[-1]
    with np.errstate(over="ignore"):
        return (before + np.minimum(after, np.append(after[1:], after[-1:]))).min()
