"""What a checkpoint may add to a command's options.

The parser imports and calls whatever an option names, even in plain text where it expects a class.
So each stored value is first checked against the type of the parameter that it is for.
"""

import inspect
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lightning_rvsml.cli.optimizer import stored_choice
from lightning_rvsml.core.class_paths import find_class
from lightning_rvsml.core.construction import constructors, own_parameters
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.readers.options import DEFAULTS
from lightning_rvsml.models.checkpoint.files import model_config
from lightning_rvsml.models.checkpoint.state_dict import pop_fitted
from lightning_rvsml.models.model import Model
from lightning_rvsml.training.settings import PARTS, is_layout

# A model's values of these become the command's defaults, so that a flag can also unset them.
READING_FLAGS = ("id_column", "label_column", "time_column", "group_column", "interpolate")

_PLAIN = {str, int, float, bool, NoneType, Path, os.PathLike, Literal, ...}
_CONTAINERS = (Union, UnionType, list, tuple, dict, Sequence, Mapping, os.PathLike)
_UNTYPED = {Any, object, inspect.Parameter.empty, list, tuple, dict}
_CHOICES = {"optimizer": Optimizer, "lr_scheduler": LRScheduler}


def stored_model(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Give the checked config of a checkpoint's model, with any optimizer and scheduler."""
    config = {"model": model_config(checkpoint)}
    _check("model", config["model"], Model)
    for name, value in stored_choice(checkpoint).items():
        if name not in _CHOICES:
            raise _refusal(name)
        _check(name, value, _CHOICES[name])
        config[name] = value
    return config


def stored_data(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Give the config of a DataModule that reads files as the model's training data was read."""
    fitted = pop_fitted(dict(checkpoint["state_dict"]))
    reading = (fitted and fitted.schema.reading) or {}
    for name, value in reading.items():
        if name not in DEFAULTS:
            raise _refusal(name)
        _check(name, value, str)
    arguments = {name: reading[name] for name in READING_FLAGS if name in reading}
    continuous = checkpoint["rvsml"].get("continuous", False)
    kind = "StreamDataModule" if continuous else "FileDataModule"
    return {"data": {"class_path": kind, "init_args": arguments}} if continuous or arguments else {}


def _check(name: str, value: Any, hint: Any) -> None:
    types = _types_in(hint)
    untyped, others = types & _UNTYPED, types - _PLAIN - _UNTYPED
    classes = [one for one in others if isinstance(one, type)]
    if isinstance(value, list | tuple):
        for item in value:
            _check(name, item, hint)
    elif isinstance(value, str):
        is_word = str in types and value.isidentifier()  # which can name no module
        if (others and not is_word) or (untyped and _is_config(value)):
            raise _refusal(name)
    elif isinstance(value, dict) and not is_layout(value):
        if "class_path" in value:
            if set(value) - {"class_path", "init_args"}:
                raise _refusal(name)
            kind = find_class(value["class_path"], *classes, *(PARTS if untyped else ()))
            _check_arguments(kind, value.get("init_args", {}))
        elif groups := list(filter(is_dataclass, classes)):  # a plain group of options
            _check_arguments(groups[0], value)
        else:
            _check(name, list(value.values()), hint)


def _check_arguments(kind: Any, arguments: Any) -> None:
    hints: dict[str, Any] = {}
    for base in reversed(list(constructors(kind))):
        hints |= {name: one.annotation for name, one in own_parameters(base).items()}
        with suppress(NameError):  # an annotation that stays text admits no text and no class
            hints |= get_type_hints(vars(base)["__init__"])
    if not isinstance(arguments, dict):
        raise _refusal("init_args")
    for name, value in arguments.items():
        if not str(name).isidentifier():  # a dotted one would reach into another parameter
            raise _refusal(name)
        _check(name, value, hints.get(name, "unknown"))


def _types_in(hint: Any) -> set[Any]:
    if (origin := get_origin(hint)) in _CONTAINERS:
        return set().union(*map(_types_in, get_args(hint) or [Any]))
    if origin is None and (hint in _PLAIN or isinstance(hint, type)):
        return {hint}
    return {Literal if origin is Literal else "unknown"}  # such as a function


def _is_config(text: str) -> bool:
    try:
        return "class_path" in str(yaml.safe_load(text))
    except yaml.YAMLError:
        return "class_path" in text


def _refusal(name: object) -> InputError:
    return InputError(
        f"The checkpoint has a setting {name!r} that a fit does not write, and that could make the "
        "command run other code or use other files. Get the file again from a source you trust."
    )
