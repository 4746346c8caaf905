"""A gallery packed with one sequence per SIMD lane, and the distances of queries to it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from lightning_rvsml.measures.kernels import threads, variants
from lightning_rvsml.measures.kernels.memory import check_memory
from lightning_rvsml.measures.kernels.solver import Kind, Solver

_QUERY_FRAMES = 1024  # per chunk, so that its queries stay in cache while the blocks pass
_LONGEST_TRANSPORTED_TOGETHER = 2048  # transport holds three whole matrices for each lane
_SHORTEST_STRIPED = 256  # a few sequences this long are quicker one by one, each on all lanes
_FEWEST_FEATURES_FOR_PRODUCTS = 13  # with fewer, too little is saved to pay for a second try
_CENTER_FRAMES = 255


@dataclass(frozen=True)
class _Blocks:
    """Sequences of similar lengths, interleaved as (frames, features, lanes)."""

    instruction_set: str
    alone: bool  # each block is one sequence
    members: np.ndarray  # (blocks, lanes) gallery indices; spare lanes repeat the last one
    lengths: np.ndarray  # (blocks, lanes)
    offsets: np.ndarray  # (blocks + 1,) into `packed`
    packed: np.ndarray


_Chunk = tuple[_Blocks, slice, np.ndarray]  # the blocks, which of them to scan, and the queries


class PackedGallery:
    """A gallery's stacked frames, sorted by length and interleaved for the SIMD kernels."""

    def __init__(
        self,
        frames: np.ndarray,
        offsets: np.ndarray,
        kind: Kind,
        labels: np.ndarray | None = None,
        plain_warp: bool = False,
    ) -> None:
        self.size, self.dtype = len(offsets) - 1, frames.dtype
        lengths = np.diff(offsets)
        order = np.lexsort([lengths] if labels is None else [labels, lengths])
        ordered = lengths[order]
        # No block spans a jump in length, so nothing is padded to an outlier.
        starts_group = ordered[1:] > 2 * ordered[:-1] + 16
        if kind == Kind.TRANSPORT:
            starts_group |= ordered[1:] > _LONGEST_TRANSPORTED_TOGETHER
        groups = np.split(order, np.flatnonzero(starts_group) + 1)
        few = variants.load(variants.widest(), self.dtype).lanes // 2 if plain_warp else 1
        together: list[np.ndarray] = []
        alone: list[np.ndarray] = []
        for group in groups:
            most_alone = max(few, 1) if lengths[group[0]] >= _SHORTEST_STRIPED else 1
            (alone if len(group) <= most_alone else together).append(group)
        wide = frames.shape[1] >= _FEWEST_FEATURES_FOR_PRODUCTS
        self._center = _center_of(frames) if plain_warp and wide and together else None
        self._parts = [
            _pack(frames, offsets, chosen, chosen is alone)
            for chosen in (together, alone)
            if chosen
        ]
        self._order = np.concatenate(together + alone)

    def distances(
        self,
        solver: Solver,
        frames: np.ndarray,
        offsets: np.ndarray,
        bounds: np.ndarray | None = None,
        mirror: bool = False,
    ) -> tuple[np.ndarray, float]:
        """Compute (queries, gallery) distances, and the largest error of a plan's marginals.

        DTW gives up on blocks that are past their query's entry in `bounds`.
        `mirror` says that the queries are the gallery and the solver is symmetric, which
        halves the work.
        """
        starts, lengths, settings = offsets[:-1], np.diff(offsets), vars(solver)
        for part in self._parts:
            shape = int(lengths.max()), int(part.lengths.max())
            variant = variants.load(part.instruction_set, self.dtype)
            check_memory(variant.workspace_bytes(settings, *shape, False), *shape)
        out = np.empty((len(lengths), self.size), self.dtype)

        def compute(chunk: _Chunk, cancelled: np.ndarray) -> float:
            part, blocks, queries = chunk
            members = part.members[blocks].ravel()
            edges = part.offsets[blocks.start : blocks.stop + 1]
            chosen, error = (frames, starts[queries], lengths[queries]), 0.0
            if part.alone and solver.is_plain_warp:
                found = np.empty((len(members), len(queries)), self.dtype).T
                striped = variants.load(variants.widest(), self.dtype).striped_distances
                for column, (start, stop) in zip(found.T, pairwise(edges), strict=True):
                    striped(*chosen, part.packed[start:stop], column, cancelled)
            else:
                found = np.empty((len(queries), len(members)), self.dtype)
                error = variants.load(part.instruction_set, self.dtype).distances(
                    settings,
                    *chosen,
                    part.packed,
                    edges,
                    part.lengths[blocks],
                    found,
                    cancelled,
                    None if bounds is None else bounds[queries],
                    self._center if solver.is_plain_warp else None,
                )
            out[queries[:, None], members] = found
            if mirror:
                out[members, queries[:, None]] = found
            return error

        cell_work = float(frames.shape[1] + solver.cell_work)
        total = cell_work * lengths.sum() * sum(part.offsets[-1] for part in self._parts)
        chunks = self._chunks(lengths, threads.chunk_work(total) / cell_work, mirror)
        return out, threads.run(compute, chunks, total)

    def _chunks(self, lengths: np.ndarray, cells: float, mirror: bool) -> Iterator[_Chunk]:
        order = self._order if mirror else np.arange(len(lengths))
        rank = np.argsort(order)
        for part in self._parts:
            columns = np.diff(part.offsets)
            for rows in threads.cut(lengths[order], min(_QUERY_FRAMES, cells / columns.max())):
                for blocks in threads.cut(columns, cells / lengths[order[rows]].sum()):
                    # A mirrored pair is computed where the query does not come after its partner.
                    stop = rank[part.members[blocks.stop - 1, -1]] + 1 if mirror else rows.stop
                    if stop > rows.start:
                        yield part, blocks, order[rows.start : min(stop, rows.stop)]


def _center_of(frames: np.ndarray) -> np.ndarray:
    """Take medians: outliers do not move them, and integer data stays exact."""
    sample = frames[np.linspace(0, len(frames) - 1, _CENTER_FRAMES).astype(np.int64)]
    return np.partition(sample, _CENTER_FRAMES // 2, axis=0)[_CENTER_FRAMES // 2].copy()


def _pack(
    frames: np.ndarray, offsets: np.ndarray, groups: list[np.ndarray], alone: bool
) -> _Blocks:
    instruction_set = "scalar" if alone else variants.widest()
    variant = variants.load(instruction_set, frames.dtype)
    filled = [np.append(group, [group[-1]] * (-len(group) % variant.lanes)) for group in groups]
    members = np.concatenate(filled).astype(np.int64).reshape(-1, variant.lanes)
    lengths = offsets[members + 1] - offsets[members]
    block_offsets = np.append(0, np.cumsum(lengths[:, -1]))
    # torch aligns its memory to cache lines; NumPy does not.
    shape = (int(block_offsets[-1]), frames.shape[1], variant.lanes)
    packed = torch.empty(shape, dtype=getattr(torch, frames.dtype.name), device="cpu").numpy()
    variant.pack(frames, offsets[members], lengths, block_offsets, packed)
    return _Blocks(instruction_set, alone, members, lengths, block_offsets, packed)
