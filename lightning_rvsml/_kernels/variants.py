"""Chooses among the compiled variants at run time."""

import importlib
import importlib.util
from functools import cache
from typing import Protocol, cast

import numpy as np
import torch

Settings = dict[str, int | float]


class Variant(Protocol):
    """The types of a compiled module. Only the scalar ones have `plans`."""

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


@cache
def supported() -> tuple[str, ...]:
    """The compiled instruction sets that this CPU runs, the widest last."""
    capability = torch.backends.cpu.get_cpu_capability()
    wide = {"AVX2": ["avx2"], "AVX512": ["avx2", "avx512"]}.get(capability, [])
    built = [name for name in wide if importlib.util.find_spec(f"{__package__}.{name}_float32")]
    return ("scalar", "baseline", *built)


def widest() -> str:
    return supported()[-1]


def load(instruction_set: str, dtype: np.dtype) -> Variant:
    try:
        return cast(Variant, importlib.import_module(f"{__package__}.{instruction_set}_{dtype}"))
    except ModuleNotFoundError as error:
        raise ImportError(
            "This copy of lightning_rvsml has no compiled kernels. In a clone, install it with "
            "pip install -e . or start Python from another folder."
        ) from error
