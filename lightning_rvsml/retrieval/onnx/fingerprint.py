"""Tells when two modules differ only in their weights, so that one trace serves both."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lightning_rvsml.core.construction import is_ours


def fingerprint(module: nn.Module, frames: Tensor, weights: Mapping[str, Tensor]) -> str | None:
    """Hash every torch call of `module(frames)`, with `frames` and `weights` by name and shape.

    A module with a user's class has no fingerprint, since one run may not show all that it does.
    """
    kinds = {type(part) for part in module.modules()}
    if not all(is_ours(kind) or kind.__module__.startswith("torch.nn.") for kind in kinds):
        return None
    with _Recorder({"frames": frames, **weights}) as recorder:
        result = module(frames)
    return hashlib.sha256(repr((recorder.calls, recorder.describe(result))).encode()).hexdigest()


class _Recorder(TorchFunctionMode):
    """Lists torch's calls, naming each tensor as an input or after the call that made it."""

    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.calls: list[Any] = [(name, one.shape, one.dtype) for name, one in inputs.items()]
        self._names: dict[int, Any] = {id(one): name for name, one in inputs.items()}
        self._results: list[Any] = []  # kept, so that no id is used twice

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = list((kwargs or {}).items())
        self.calls.append((repr(function), self.describe(args), self.describe(options)))
        result = function(*args, **dict(options))
        self._results.append(result)
        for place, one in enumerate(result if isinstance(result, tuple | list) else [result]):
            if isinstance(one, Tensor):
                self._names[id(one)] = ("result", len(self.calls), place)
        return result

    def describe(self, value: Any) -> Any:
        """Give a known tensor's name, and the content of anything else."""
        if isinstance(value, tuple | list):
            return type(value), [self.describe(one) for one in value]
        if isinstance(value, Tensor):
            return self._names.get(id(value)) or self.describe(value.numpy(force=True))
        if isinstance(value, np.ndarray):
            return value.shape, value.dtype, hashlib.sha256(value.tobytes()).digest()
        return value
