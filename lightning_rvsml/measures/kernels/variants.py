"""Chooses among the compiled variants at run time."""

import importlib
import importlib.util
from functools import cache
from typing import TYPE_CHECKING, cast

import numpy as np
import torch

if TYPE_CHECKING:
    from lightning_rvsml.measures.kernels.interface import Variant


@cache
def supported() -> tuple[str, ...]:
    """List the compiled instruction sets that this CPU runs, the widest last."""
    capability = torch.backends.cpu.get_cpu_capability()
    wide = {"AVX2": ["avx2"], "AVX512": ["avx2", "avx512"]}.get(capability, [])
    built = [name for name in wide if importlib.util.find_spec(f"{__package__}.{name}_float32")]
    return ("scalar", "baseline", *built)


def widest() -> str:
    return supported()[-1]


@cache
def load(instruction_set: str, dtype: np.dtype) -> "Variant":
    try:
        return cast("Variant", importlib.import_module(f"{__package__}.{instruction_set}_{dtype}"))
    except ModuleNotFoundError as error:
        raise ImportError(
            "This copy of lightning_rvsml has no compiled kernels. In a clone, install it with "
            "pip install -e . or start Python from another folder."
        ) from error
