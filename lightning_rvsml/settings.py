"""Measures, generators and encoders as plain values, which weights-only checkpoints can hold."""

import importlib
import inspect
import sys
from dataclasses import is_dataclass
from pathlib import PurePath
from typing import Any, TypeVar

import numpy as np
from torch import nn

from lightning_rvsml.errors import InputError

Part = TypeVar("Part")

# Where classes that a checkpoint may name are exported. The core does not import the last two.
_EXPORTERS = ("lightning_rvsml", "lightning_rvsml.baselines", "lightning_rvsml.classifiers")


def class_path(kind: type) -> str:
    """Our own classes go by their public name, so that moving one breaks no checkpoint."""
    ours = (name for name in _EXPORTERS if getattr(sys.modules.get(name), kind.__name__, 0) is kind)
    return f"{next(ours, kind.__module__)}.{kind.__qualname__}"


def arguments(part: object) -> dict[str, Any]:
    """A part's constructor arguments, read from its attributes of the same names."""
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {
        name: describe(getattr(part, name))
        for name, parameter in inspect.signature(type(part)).parameters.items()
        if parameter.kind not in variadic and hasattr(part, name)
    }


def describe(value: Any) -> Any:
    """Plain values stay; anything else becomes the `class_path` and `init_args` of a config."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple | range):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {describe(key): describe(item) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if inspect.isroutine(value) or inspect.isclass(value):
        raise InputError(
            f"A checkpoint cannot store the argument {value!r}. Pass a name or a number for it, "
            "or a layer such as nn.Tanh()."
        )
    if type(value).__bases__ == (object,) and is_dataclass(value):  # a plain group of options
        return arguments(value)
    return {"class_path": class_path(type(value)), "init_args": arguments(value)}


def find_class(path: str, base: type[Part]) -> type[Part]:
    """Only our own subclasses and imported ones are found: opening a file runs no foreign code."""
    if (module := path.rpartition(".")[0]) in _EXPORTERS:
        importlib.import_module(module)
    kinds = [base]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    for kind in reversed(kinds):
        if class_path(kind) == path:
            return kind
    raise InputError(f"The class {path} is not known. Import the module that defines it first.")


def restore(value: Any, base: type[Part], *, name: str, example: str) -> Part:
    """`value` if it is a `base`, or the part that `describe` made it from."""
    if isinstance(value, dict) and "class_path" in value:
        given = value.get("init_args", {}).items()
        return find_class(value["class_path"], base)(
            **{key: _inner(item, base) for key, item in given}
        )
    if not isinstance(value, base):
        raise InputError(f"{name} must be an object such as {example}, not {value!r}.")
    return value


def _inner(value: Any, base: type) -> Any:
    """A part's argument that is a part again: a measure in a measure, a layer in an encoder."""
    if isinstance(value, list):
        return [_inner(item, base) for item in value]
    if isinstance(value, dict) and "class_path" in value:
        return restore(
            value, nn.Module if issubclass(base, nn.Module) else base, name="", example=""
        )
    return value
