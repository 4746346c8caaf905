"""Recognises a pair of sequences that the kernels can take as they are."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from lightning_rvsml.core.sequences import MAX_FEATURES, MAX_FRAMES

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


def float_arrays(x: Any, y: Any) -> tuple[np.ndarray, np.ndarray] | None:
    """Give two (frames, features) arrays of one precision, or None. Values are not checked."""
    x, y = _float_array(x), _float_array(y)
    if x is None or y is None or not 0 < x.shape[1] == y.shape[1] <= MAX_FEATURES:
        return None
    dtype = x.dtype if x.itemsize == 8 else y.dtype
    return np.ascontiguousarray(x, dtype), np.ascontiguousarray(y, dtype)


def _float_array(data: Any) -> np.ndarray | None:
    if type(data) is Tensor and _is_plain(data):
        data = data.numpy(force=True)
    if type(data) is not np.ndarray or data.dtype not in _FLOATS or not data.flags.aligned:
        return None
    if data.ndim not in (1, 2) or not 0 < len(data) <= MAX_FRAMES:
        return None
    return data if data.ndim == 2 else data[:, None]


def _is_plain(tensor: Tensor) -> bool:
    differentiated = tensor.requires_grad or unpack_dual(tensor).tangent is not None
    return tensor.is_cpu and tensor.dtype in (torch.float64, torch.float32) and not differentiated
