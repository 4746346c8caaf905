"""Measures, generators and encoders as plain values, which weights-only checkpoints can hold."""

import inspect
from copy import deepcopy
from dataclasses import is_dataclass
from pathlib import PurePath
from typing import Any, get_args

import numpy as np
from torch import Tensor, nn

from lightning_rvsml.core.class_paths import Part, class_path, find_class
from lightning_rvsml.core.construction import given_arguments, our_parameters, own_parameters
from lightning_rvsml.core.errors import InputError, check_choice, check_count
from lightning_rvsml.core.front import Front
from lightning_rvsml.core.layers import is_whole, layout_of, rebuild
from lightning_rvsml.encoders.base import Encoder, wake
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.training.virtual.base import VirtualSequences

PARTS = (nn.Module, Measure, VirtualSequences)  # what an argument of no known type may name
_REBUILD = f"{rebuild.__module__}.{rebuild.__name__}"  # checkpoints hold this path


def arguments(part: object) -> dict[str, Any]:
    """Give a part's constructor arguments, as plain values."""
    return {name: describe(value) for name, value in raw_arguments(part).items()}


def raw_arguments(part: object) -> dict[str, Any]:
    """Read a part's arguments from its attributes of the same names, which a fit may change.

    An argument that only a user's subclass has is taken as it was given.
    """
    given, ours = given_arguments(part), our_parameters(type(part))
    names = dict.fromkeys([*own_parameters(type(part)), *given])
    kept = [n for n in names if hasattr(part, n) and (n in ours or n not in given)]
    return given | {name: getattr(part, name) for name in kept}


def describe(value: Any) -> Any:
    """Keep plain values, and turn anything else into a config's `class_path` and `init_args`."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, list | tuple | range | Front):
        return [describe(item) for item in value]
    if isinstance(value, dict):
        return {describe(key): describe(item) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str, Tensor):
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
    """Tell whether it is a user's module that its constructor's arguments may not describe."""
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
    """Give `value` if it is a `base`, or the part that `describe` made it from."""
    if isinstance(value, dict) and "class_path" in value:
        given = value.get("init_args", {}).items()
        return find_class(value["class_path"], base)(
            **{key: _inner(item, base) for key, item in given}
        )
    if not isinstance(value, base):
        raise InputError(f"{name} must be an object such as {example}, not {value!r}.")
    return value


def restore_any(value: Any) -> Any:
    """Restore a plain value, or a part of any kind."""
    if is_layout(value) or not (isinstance(value, dict) and "class_path" in value):
        return _inner(value, nn.Module)
    kind = find_class(value["class_path"], *PARTS)
    return _inner(value, next(base for base in PARTS if issubclass(kind, base)))


def is_layout(value: Any) -> bool:
    """Tell whether a plain value is a user's network, as `describe` gives it."""
    match value:
        case {"class_path": path, "init_args": {"layout": str(), **more}, **others}:
            return path == _REBUILD and not more and not others
    return False


def _inner(value: Any, base: type) -> Any:
    """Restore an argument that is a part again, such as a layer in an encoder."""
    if isinstance(value, list):
        return [_inner(item, base) for item in value]
    if is_layout(value):
        return rebuild(**value["init_args"])
    if isinstance(value, dict) and "class_path" in value:
        return restore(
            value, nn.Module if issubclass(base, nn.Module) else base, name="", example=""
        )
    return value


def own_encoder(encoder: Any) -> Encoder:
    """Copy an encoder for a model to train. Layers that were put in eval mode inside it stay so."""
    copy = deepcopy(
        restore(encoder, Encoder, name="encoder", example="MLPEncoder() or PaddedEncoder(network)")
    )
    wake(copy)
    return copy


def own_virtual(virtual: Any, start: Start, refresh_every: int) -> VirtualSequences:
    """Check the arguments that all RVSML models share, and give their `virtual`."""
    check_choice("start", start, get_args(Start))
    check_count("refresh_every", refresh_every, minimum=0)
    return restore(virtual, VirtualSequences, name="virtual", example="TemporalStructure()")
