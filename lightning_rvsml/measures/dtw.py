"""Dynamic time warping."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import MAX_FRAMES, as_sequence, check_features, holds_tensors
from lightning_rvsml.data.readers.matching import matched_sequences
from lightning_rvsml.measures.base import Alignment, check_no_overflow
from lightning_rvsml.measures.compiled import CompiledMeasure
from lightning_rvsml.measures.kernels.solver import Kind, Solver
from lightning_rvsml.measures.kernels.subsequence import best_matches


@dataclass(frozen=True, kw_only=True)
class DTW(CompiledMeasure):
    """The least sum of squared frame distances along a monotone path; no root, no averaging.

    Args:
        window: How far the path may stray from the diagonal, in frames of the shorter sequence.
            The band follows the diagonal, so even 0 leaves a path. None for no band.
        max_run: The most frames that one frame may be aligned with. None for no limit.
        strict: Align each frame of the longer sequence with exactly one of the shorter.

    Examples:
        >>> float(DTW().distance([0, 1, 2], [0, 0, 1, 3]))
        1.0
        >>> DTW().align([0, 2], [0, 0, 2]).plan.astype(int).tolist()
        [[1, 1, 0], [0, 0, 1]]
    """

    window: int | None = None
    max_run: int | None = None
    strict: bool = False

    def __post_init__(self) -> None:
        if self.window is not None:
            check_count("window", self.window, minimum=0)
        if self.max_run is not None:
            check_count("max_run", self.max_run)

    def align(self, x: Any, y: Any) -> Alignment:
        # A subclass may override how plans are made.
        found = self._direct_pair(x, y, with_plan=True) if type(self) is DTW else None
        if found is None:
            return super().align(x, y)
        cost, plan = found
        return Alignment(plan, cost, cost.clone() if isinstance(cost, Tensor) else cost)

    def find(self, query: Any, stream: Any, k: int = 1) -> tuple[Any, Any, Any]:
        """Find the k best matches of `query` in `stream`: distances, starts and exclusive stops.

        Each is the best that overlaps no earlier one. There are fewer if the stream is used up.
        Starts and stops count frames, which a DataFrame's time puts in order.

        Examples:
            >>> [one.tolist() for one in DTW().find([1, 2], [0, 1, 1, 3, 0, 1, 2, 0], k=2)]
            [[0.0, 1.0], [5, 1], [7, 2]]
        """
        check_count("k", k)
        if self != type(self)():
            raise InputError("find takes plain DTW, without window, max_run or strict.")
        query, stream = matched_sequences(query=query, stream=stream)
        x, y = as_sequence(query, name="query"), as_sequence(stream, name="stream")
        reference = f"stream has shape {tuple(y.frames.shape)}"
        check_features(x, y.features, name="query", reference=reference, frames=len(y.frames))
        dtype = torch.promote_types(x.frames.dtype, y.frames.dtype)
        short, long = (one.frames.detach().cpu().to(dtype).contiguous().numpy() for one in (x, y))
        distances, starts, stops = zip(*best_matches(short, long, k), strict=True)
        found = torch.tensor(distances, dtype=dtype), torch.tensor(starts), torch.tensor(stops)
        check_no_overflow(found[0])
        tensors = holds_tensors(query) or holds_tensors(stream)
        results: Any = tuple(t.to(y.frames.device) if tensors else t.numpy() for t in found)
        return results

    def _solver(self) -> Solver:
        return Solver(
            kind=Kind.WARP,
            window=-1 if self.window is None else min(self.window, MAX_FRAMES),
            max_run=min(self.max_run or 0, MAX_FRAMES),
            strict=self.strict,
        )

    def _check_feasible(self, rows: np.ndarray, columns: np.ndarray) -> None:
        if self.max_run is None:
            return
        needed = -(-np.maximum(rows, columns) // np.minimum(rows, columns))
        worst = needed.argmax()
        if needed[worst] > self.max_run:
            raise InputError(
                f"No alignment of {rows[worst]} frames with {columns[worst]} exists when a frame "
                f"may take at most max_run={self.max_run}. Raise max_run to "
                f"{needed[worst]} or more."
            )

    def _check_solved(self, values: Tensor) -> None:
        if self.max_run is not None and self.window is not None and values.isinf().any():
            raise InputError(
                f"No alignment satisfies both window={self.window} and max_run={self.max_run}. "
                "Raise either."
            )
        super()._check_solved(values)
