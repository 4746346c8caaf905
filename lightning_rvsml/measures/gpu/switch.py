"""Which alignments the GPU's kernels solve. All others are solved on the CPU."""

import os
from functools import cache
from importlib import import_module
from importlib.util import find_spec

import torch

from lightning_rvsml.core.errors import MissingExtraError
from lightning_rvsml.measures.kernels.solver import Solver

SWITCH = "RVSML_GPU_KERNELS"
MAX_COLUMNS = 1024  # frames of a measure's second argument, which each get a lane
_OLDEST_TRITON = (3, 6)


def uses_kernels(device: torch.device) -> bool:
    """Tell whether the user has asked for the kernels, and they can run on `device`."""
    if os.environ.get(SWITCH) != "1":
        return False
    runs = (device.type == "cuda" and not torch.version.hip) or is_interpreted()
    if runs and _triton_version() < _OLDEST_TRITON:
        raise MissingExtraError(
            f"{SWITCH}=1 needs Triton 3.6 or later, which comes with torch's CUDA builds for Linux "
            f"from 2.10. Install one of those, or unset {SWITCH}."
        )
    return runs


def is_interpreted() -> bool:
    """Tell whether Triton runs kernels in NumPy, for tensors on any device."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def kernels_solve(solver: Solver, device: torch.device, columns: int = 1) -> bool:
    """Tell whether the kernels take matrices of so many columns, with these settings."""
    return columns <= MAX_COLUMNS and not solver.max_run and not solver.tol and uses_kernels(device)


@cache
def _triton_version() -> tuple[int, ...]:
    version = import_module("triton").__version__ if find_spec("triton") else "0.0"
    return tuple(map(int, version.split(".")[:2]))
