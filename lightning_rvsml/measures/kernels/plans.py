"""Plans for a batch of cost matrices."""

import numpy as np

from lightning_rvsml.measures.kernels import threads, variants
from lightning_rvsml.measures.kernels.memory import check_memory
from lightning_rvsml.measures.kernels.solver import Solver


def solve_plans(
    solver: Solver, costs: np.ndarray, offsets: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Align each `costs[offsets[n]:offsets[n + 1], :columns[n]]`.

    Returns the plans in the same layout, each one's value (soft-DTW's own, else <T, D>), and
    the largest error of their marginals.
    """
    variant, settings = variants.load("scalar", costs.dtype), vars(solver)
    rows = offsets[1:] - offsets[:-1]
    largest = int((rows * columns).argmax())
    shape = int(rows[largest]), int(columns[largest])
    check_memory(variant.workspace_bytes(settings, *shape, True), *shape)
    plans, values = np.zeros_like(costs), np.empty(len(columns), costs.dtype)

    def compute(chunk: slice, cancelled: np.ndarray) -> float:
        edges = offsets[chunk.start : chunk.stop + 1]
        return variant.plans(
            settings, costs, edges, columns[chunk], plans, values[chunk], cancelled
        )

    work = rows * columns * float(solver.cell_work)
    total = work.sum()
    return plans, values, threads.run(compute, threads.cut(work, threads.chunk_work(total)), total)
