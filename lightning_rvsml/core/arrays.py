"""A user's arrays and lists of numbers, as tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, warn


def check_axes(shape: tuple[int, ...], name: str, most: int) -> None:
    """Refuse frames that are matrices, such as joints by coordinates."""
    if len(shape) > most:
        kept = ", ".join(map(str, shape[: most - 1]))
        raise InputError(
            f"{name} has shape {tuple(shape)}, but a sequence is (frames, features). Give each "
            f"frame one axis with .reshape({kept}, -1)."
            + " A collection is a list of sequences."
            * (most == 2)
        )


def warn_if_rounded(integers: np.ndarray, name: str) -> None:
    if integers.size and max(-int(integers.min()), int(integers.max())) > 2**53:
        warn(f"{name} holds integers above 2**53, which even float64 rounds. Subtract an offset.")


def as_tensor(data: Any, name: str) -> Tensor:
    """Convert real numbers to float32, or to float64 where that would round them."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], Tensor):
        data = torch.stack(list(data))
    if isinstance(data, Tensor):
        if data.is_complex():
            raise InputError(f"{name} holds complex numbers. Pass real features.")
        if data.is_floating_point():
            return data if data.dtype == torch.float64 else data.float()
        return as_tensor(data.cpu().numpy(), name).to(data.device)
    try:
        rows = data if isinstance(data, list | tuple) else [data]
        masked = any(isinstance(row, np.ma.MaskedArray) and np.ma.is_masked(row) for row in rows)
        array = np.ma.asarray(data) * np.float32(1) if masked else np.asarray(data)
        array = np.ma.filled(array, np.nan)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a (frames, features) array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not values of type {array.dtype}.")
    wide = array.dtype.kind == "f" and array.dtype.itemsize >= 8
    if array.dtype.kind in "iu" and array.size and max(-int(array.min()), int(array.max())) > 2**24:
        wide = True  # float32 would round them
        warn_if_rounded(array, name)
    array = np.require(array, np.float64 if wide else np.float32, ["C", "W", "A"])
    # An axis of length 1 may be reversed and still count as contiguous; torch refuses that.
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def as_frames(data: Any, name: str) -> Tensor:
    """Convert one sequence to (frames, features)."""
    frames = as_tensor(data, name)
    check_axes(frames.shape, name, 2)
    if frames.ndim not in (1, 2):
        raise InputError(
            f"{name} has shape {tuple(frames.shape)}, but a sequence is (frames, features) "
            "or (frames,). A collection is a list of such sequences."
        )
    return frames[:, None] if frames.ndim == 1 else frames
