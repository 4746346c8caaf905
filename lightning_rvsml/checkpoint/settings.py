"""Measures, generators and encoders as plain values, which weights-only checkpoints can hold."""

import inspect
from copy import deepcopy
from dataclasses import is_dataclass
from pathlib import PurePath
from typing import Any

import numpy as np
from torch import nn

from lightning_rvsml.checkpoint.class_paths import Part, class_path, find_class
from lightning_rvsml.checkpoint.layers import is_whole, layout_of, rebuild
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.encoders.base import Encoder, wake

_REBUILD = f"{rebuild.__module__}.{rebuild.__name__}"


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
    if _is_network(value):
        layout = layout_of(value)
        if is_whole(layout) or not _keeps_its_arguments(value):
            return {"class_path": _REBUILD, "init_args": {"layout": layout}}
    if type(value).__bases__ == (object,) and is_dataclass(value):  # a plain group of options
        return arguments(value)
    return {"class_path": class_path(type(value)), "init_args": arguments(value)}


def _is_network(value: Any) -> bool:
    """Whether it is a user's module that its constructor's arguments may fail to describe."""
    bases = filter(inspect.isabstract, type(value).__mro__)
    ours = any(base.__module__.startswith("lightning_rvsml.") for base in bases)
    return (
        isinstance(value, nn.Module) and not ours and bool([*value.children(), *value.state_dict()])
    )


def _keeps_its_arguments(network: nn.Module) -> bool:
    try:
        return list(arguments(network)) == list(inspect.signature(type(network)).parameters)
    except (TypeError, ValueError):
        return False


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
    if isinstance(value, dict) and value.get("class_path") == _REBUILD:
        return rebuild(**value["init_args"])
    if isinstance(value, dict) and "class_path" in value:
        return restore(
            value, nn.Module if issubclass(base, nn.Module) else base, name="", example=""
        )
    return value


def own_encoder(encoder: Any) -> Encoder:
    """A copy for a model to train. Layers that were put in eval mode inside it stay so."""
    copy = deepcopy(
        restore(encoder, Encoder, name="encoder", example="MLPEncoder() or PaddedEncoder(network)")
    )
    wake(copy)
    return copy
