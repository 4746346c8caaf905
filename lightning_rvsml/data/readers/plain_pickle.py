"""Pickles of plain containers and NumPy arrays. Nothing that a file names is imported or run.

NumPy's own functions are not called either, since a forged type could make them read pointers.
"""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.opening import explained


def read_plain_pickle(path: Path) -> Any:
    """Read a pickle of plain data. Its arrays come as stand-ins, which `np.asarray` takes."""
    with path.open("rb") as file, explained(path, "Fetch it again."):
        try:
            return _Unpickler(file, encoding="latin-1").load()
        except _NotPlainError as error:
            raise InputError(
                f"{path} holds {error}, which is not loaded because it could run code. Save it "
                "with only dicts, lists, text, numbers and NumPy arrays of those."
            ) from None


class _NotPlainError(Exception):
    pass


class _Type:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[biufSU]\d+", code):
            raise _NotPlainError(f"an array of type {code}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran, data = state
        self.values = _from_buffer(data, kind, shape, "F" if fortran else "C").values

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.values, dtype)


def _from_buffer(data: Any, kind: _Type, shape: Any, order: Any, axes: Any = None) -> _Array:
    array, flat = _Array(), np.frombuffer(_as_bytes(data), kind.dtype)
    array.values = flat.reshape(shape).transpose(axes) if axes else flat.reshape(shape, order=order)
    return array


def _as_bytes(data: Any = b"", *_: Any) -> Any:
    """Restore bytes, which old protocols store as text."""
    return data.encode("latin-1") if isinstance(data, str) else data


def _scalar(kind: _Type, data: Any) -> Any:
    return np.frombuffer(_as_bytes(data), kind.dtype).item()


_STAND_INS: dict[str, Any] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _as_bytes,
    "__builtin__.bytes": _as_bytes,
    "__builtin__.set": set,
    "builtins.set": set,
    "collections.OrderedDict": OrderedDict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (found := _STAND_INS.get(f"{module.replace('._core.', '.core.')}.{name}")) is None:
            raise _NotPlainError(f"{module}.{name}")
        return found
