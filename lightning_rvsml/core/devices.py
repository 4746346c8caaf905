"""Moving tensors to a device, which may lack float64, as Apple's MPS does."""

from collections.abc import Callable

import torch
from torch import Tensor


def sent(tensor: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Copy a tensor to a device. Unlike `to`, this does not wait for a GPU to finish its work."""
    tensor = tensor.to(dtype or tensor.dtype)
    if not tensor.is_cpu or device.type in ("cpu", "mps"):
        return tensor.to(device)
    if device.type == "cuda":  # it may wait for other memory, and reads this after the call
        tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    return tensor.to(device, non_blocking=True)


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
