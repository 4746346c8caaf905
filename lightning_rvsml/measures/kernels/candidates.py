"""Distances from each query to its own few candidates."""

import numpy as np

from lightning_rvsml.measures.kernels import threads, variants
from lightning_rvsml.measures.kernels.memory import check_memory
from lightning_rvsml.measures.kernels.solver import Solver

Ragged = tuple[np.ndarray, np.ndarray]  # frames and offsets


def distances_among(
    solver: Solver, queries: Ragged, gallery: Ragged, candidates: np.ndarray
) -> tuple[np.ndarray, float]:
    """Compute distances in the shape of `candidates`, and the largest error of the marginals."""
    (frames, query_offsets), (gallery_frames, offsets) = queries, gallery
    variant, settings = variants.load(variants.widest(), frames.dtype), vars(solver)
    count, each = candidates.shape
    order = np.argsort(offsets[candidates + 1] - offsets[candidates], axis=1)
    # Spare lanes repeat the longest candidate.
    order = order[:, np.minimum(np.arange(each + -each % variant.lanes), each - 1)]
    members = np.take_along_axis(candidates, order, 1).reshape(count, -1, variant.lanes)
    starts = np.ascontiguousarray(offsets[members])
    lengths, rows = np.ascontiguousarray(offsets[members + 1] - starts), np.diff(query_offsets)
    shape = int(rows.max()), int(lengths.max())
    check_memory(variant.workspace_bytes(settings, *shape, False), *shape)
    found = np.empty(members.shape, frames.dtype)

    def compute(chunk: slice, cancelled: np.ndarray) -> float:
        edges = query_offsets[chunk.start : chunk.stop + 1]
        return variant.distances_among(
            settings,
            frames,
            edges,
            gallery_frames,
            starts[chunk],
            lengths[chunk],
            *shape,
            found[chunk],
            cancelled,
        )

    work = rows * lengths[:, :, -1].sum(1) * float(frames.shape[1] + solver.cell_work)
    error = threads.run(compute, threads.cut(work, threads.chunk_work(work.sum())), work.sum())
    distances = np.empty(candidates.shape, frames.dtype)
    np.put_along_axis(distances, order, found.reshape(count, -1), 1)
    return distances, error
