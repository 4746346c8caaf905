"""Devices without float64, such as Apple's MPS."""

from collections.abc import Callable

import torch
from torch import Tensor


def widest(dtype: torch.dtype, device: torch.device | str) -> torch.dtype:
    """Return `dtype`, or float32 in place of a float64 that the device lacks."""
    if dtype == torch.float64:
        try:
            torch.empty(0, dtype=dtype, device=device)
        except TypeError:
            return torch.float32
    return dtype


def or_in_float32(move: Callable[[Tensor], Tensor], tensor: Tensor) -> Tensor:
    """Apply `move` to the tensor, or to its float32 copy if the device refuses its type."""
    try:
        return move(tensor)
    except TypeError:
        return move(tensor.float())
