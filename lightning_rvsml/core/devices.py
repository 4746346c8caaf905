"""Moving tensors to a device, which may lack float64, as Apple's MPS does."""

from collections.abc import Callable

import torch
from torch import Tensor


def sent(tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy a tensor to a device. Unlike `to`, this does not wait for a GPU to finish its work."""
    # CUDA reads memory that is not pinned before the call returns, so the source may then change.
    waits = not tensor.is_cpu or device.type in ("cpu", "mps")
    return tensor.to(dtype or tensor.dtype).to(device, non_blocking=not waits)


def sent_like(tensor: Tensor, like: Tensor) -> Tensor:
    """Do as `sent`, to the device and the type of `like`."""
    return sent(tensor, like.device, like.dtype)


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
