"""The type stub of every compiled variant. Arrays are C-contiguous, and integers are int64.

A function that takes `cancelled` stops soon after another thread sets `cancelled[0]`. A float
that it returns is the largest error of a plan's marginals.
"""

from typing import Protocol, TypeAlias

import numpy as np

Settings: TypeAlias = dict[str, int | float]

class Variant(Protocol):
    """Only the scalar variants have `plans`, `pair` and `chain`."""

    lanes: int

    def workspace_bytes(self, solver: Settings, rows: int, columns: int, whole: bool) -> int: ...
    def pack(
        self,
        frames: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        block_offsets: np.ndarray,
        packed: np.ndarray,
    ) -> None:
        """Interleave (blocks, lanes) sequences, each block ascending in length."""
    def convolve(
        self,
        frames: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        dilations: np.ndarray,
        sources: np.ndarray,
        factors: np.ndarray,
        weights: np.ndarray,
        offsets: np.ndarray,
        steepness: float,
        floor: float,
        places: np.ndarray,
        out: np.ndarray,
        cancelled: np.ndarray,
    ) -> None:
        """Fill `out` as `pooled_convolutions` describes. The filters are laid out by block.

        `places` holds, for each of the (blocks, lanes), where its first rival lies in a
        (groups, kernels) table.
        """
    def distances(
        self,
        solver: Settings,
        frames: np.ndarray,
        query_starts: np.ndarray,
        query_lengths: np.ndarray,
        packed: np.ndarray,
        block_offsets: np.ndarray,
        lengths: np.ndarray,
        out: np.ndarray,
        cancelled: np.ndarray,
        bounds: np.ndarray | None = None,
        center: np.ndarray | None = None,
    ) -> float:
        """Fill `out[query, block * lanes + lane]`.

        A distance above its query's bound may come out as the largest finite number instead.
        With a `center`, which is only for plain DTW, the costs come from dot products.
        """
    def distances_among(
        self,
        solver: Settings,
        frames: np.ndarray,
        query_offsets: np.ndarray,
        gallery: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        rows: int,
        columns: int,
        out: np.ndarray,
        cancelled: np.ndarray,
    ) -> float:
        """For (queries, blocks, lanes) candidates, which are packed on the way.

        Each block ascends in length; `rows` and `columns` bound all lengths.
        """
    def striped_distances(
        self,
        frames: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        y: np.ndarray,
        out: np.ndarray,
        cancelled: np.ndarray,
    ) -> None:
        """Plain DTW from each query to the one sequence `y`, which is spread over the lanes."""
    def last_row(
        self, x: np.ndarray, y: np.ndarray, out: np.ndarray, cancelled: np.ndarray
    ) -> None:
        """Plain DTW from `x` to each prefix of `y`."""
    def subsequence_ends(
        self, query: np.ndarray, stream: np.ndarray, out: np.ndarray, cancelled: np.ndarray
    ) -> None:
        """Lower each of `out` to the least DTW distance of a stretch that ends at that frame."""
    def chain(
        self,
        costs: np.ndarray,
        scores: np.ndarray,
        stages: int,
        prices: np.ndarray,
        lag: int,
        first_step: int,
        paths: np.ndarray,
        ended: np.ndarray,
        out: np.ndarray,
    ) -> int:
        """Extend `paths` and the ring `ended`. A negative `lag` fixes no stop.

        Returns how many segments became final. Each is a row of `out`: its class, its start, the
        sum of its scores, and its stop.
        """
    def plans(
        self,
        solver: Settings,
        costs: np.ndarray,
        offsets: np.ndarray,
        columns: np.ndarray,
        out: np.ndarray,
        values: np.ndarray,
        cancelled: np.ndarray,
    ) -> float:
        """Align each `costs[offsets[n]:offsets[n + 1], :columns[n]]` into zeroed rows of `out`."""
    def pair(
        self, solver: Settings, x: np.ndarray, y: np.ndarray, plan: np.ndarray | None
    ) -> tuple[float, float]:
        """The distance and the error. With a zeroed `plan` to fill, soft-DTW gives its value."""
    def smooth_bytes(self, solver: Settings, rows: int, columns: int) -> int:
        """The scratch memory of one call of `smooth`."""
    def smooth(self, solver: Settings, *arrays: np.ndarray | None) -> float:
        """Solve padded matrices, as `SmoothPlans` describes, and return the largest error.

        The arrays are the matrices, their rows and columns, the gradients of the plans and of the
        values, the output for the plans or the gradient, that for the values, and `cancelled`.
        """
