"""Searching on the GPU."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from lightning_rvsml.core.devices import sent
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.base import Measure, check_no_overflow
from lightning_rvsml.measures.gpu.matrices import paired_costs
from lightning_rvsml.measures.gpu.plans import distances_of
from lightning_rvsml.measures.gpu.products import Centered, has_room, product_distances
from lightning_rvsml.measures.gpu.switch import MAX_COLUMNS
from lightning_rvsml.measures.index import Index
from lightning_rvsml.measures.kernels.solver import Solver

_CELLS_AT_ONCE = 1 << 26
_FRAMES_FOR_CENTER = 4096


class GPUIndex(Index):
    """Keeps the sequences on a GPU. Costs exist only for a block of pairs at a time, or never.

    Args:
        measure: What compares the sequences.
        sequences: What is searched, on its device.
        solver: The measure's settings.
        on_cpu: Makes the index that takes over where sequences are too long.
    """

    distances_at_once = 1 << 25

    def __init__(
        self, measure: Measure, sequences: Sequences, solver: Solver, on_cpu: Callable[[], Index]
    ) -> None:
        super().__init__(
            measure, sequences.with_frames(sequences.frames.contiguous()), solver.swapped
        )
        self._solver, self._make_on_cpu = solver, on_cpu
        self._spans, self._longest = _spans(sequences), int(sequences.lengths.max())

    def scan(self, queries: Sequences, bounds: Tensor | None = None) -> tuple[Tensor, float]:
        if not self._takes(queries):
            return self._on_cpu.scan(queries.to("cpu"))
        if len(queries) > (step := max(self.distances_at_once // len(self), 1)):
            starts = range(0, len(queries), step)
            return torch.cat([self.scan(queries[i : i + step])[0].cpu() for i in starts]), 0.0
        frames = queries.frames
        if self._solver.is_plain_warp and frames.dtype == torch.float32 and has_room(self._longest):
            found, spoilt = product_distances(Centered.of(queries, self._center), self._centered)
            pairs = spoilt.flatten().nonzero()[:, 0]
        else:
            found = frames.new_empty(len(queries), len(self))
            pairs = torch.arange(found.numel(), device=frames.device)
        found.view(-1)[pairs] = self._paired(queries, pairs // len(self), pairs % len(self))
        return found, 0.0

    def scan_among(self, queries: Sequences, candidates: Tensor) -> tuple[Tensor, float]:
        if not self._takes(queries):
            return self._on_cpu.scan_among(queries.to("cpu"), candidates)
        members = sent(candidates.flatten(), queries.frames.device)
        askers = torch.arange(len(members), device=members.device) // candidates.shape[1]
        return self._paired(queries, askers, members).view(candidates.shape), 0.0

    def _takes(self, queries: Sequences) -> bool:
        rows, columns = self._shape(queries)
        return columns <= MAX_COLUMNS and rows * columns <= _CELLS_AT_ONCE

    def _shape(self, queries: Sequences) -> tuple[int, int]:
        longest = int(queries.lengths.max())
        return (self._longest, longest) if self.as_rows else (longest, self._longest)

    def _paired(self, queries: Sequences, askers: Tensor, members: Tensor) -> Tensor:
        """Compute the distance from each query in `askers` to its sequence in `members`."""
        (rows, columns), own = self._shape(queries), _spans(queries)
        order = -1 if self.as_rows else 1
        xs, ys = [queries.frames.contiguous(), self.sequences.frames][::order]
        found, step = xs.new_empty(len(members)), _CELLS_AT_ONCE // (rows * columns)
        for start in range(0, len(members), step):
            block = slice(start, start + step)
            spans = torch.cat([own[askers[block]], self._spans[members[block]]][::order], 1)
            found[block] = distances_of(self._solver, paired_costs(xs, ys, spans, rows, columns))
        check_no_overflow(found)
        return found

    @cached_property
    def _center(self) -> Tensor:
        frames = self.sequences.frames  # their median, which no outlier moves
        sample = frames[:: 1 + len(frames) // _FRAMES_FOR_CENTER]
        return sample.sort(0).values[len(sample) // 2]

    @cached_property
    def _centered(self) -> Centered:
        return Centered.of(self.sequences, self._center)

    @cached_property
    def _on_cpu(self) -> Index:
        return self._make_on_cpu()


def _spans(sequences: Sequences) -> Tensor:
    """Give the first frame and the length of each sequence, where the frames are."""
    spans = torch.stack([sequences.offsets[:-1], sequences.lengths], 1)
    return sent(spans, sequences.frames.device)
