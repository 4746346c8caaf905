"""The type stub of every compiled variant."""

from typing import Protocol, TypeAlias

import numpy as np

Settings: TypeAlias = dict[str, int | float]

class Variant(Protocol):
    """Only the scalar variants have `plans`."""

    lanes: int

    def workspace_bytes(self, solver: Settings, rows: int, columns: int, whole: bool) -> int: ...
    def pack(
        self,
        frames: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        block_offsets: np.ndarray,
        packed: np.ndarray,
    ) -> None: ...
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
    ) -> float: ...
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
    ) -> float: ...
    def plans(
        self,
        solver: Settings,
        costs: np.ndarray,
        offsets: np.ndarray,
        columns: np.ndarray,
        out: np.ndarray,
        values: np.ndarray,
        cancelled: np.ndarray,
    ) -> float: ...
