"""The arguments that make a model again, also one of a user's subclass."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Self

import numpy as np
from torch import Tensor

from lightning_rvsml.core.construction import constructors, our_parameters, own_parameters
from lightning_rvsml.training.settings import PARTS, describe, raw_arguments

# A user may set these after a fit.
_ADJUSTABLE = ("k", "measure", "class_weight", "price", "false_alarms_per_hour", "frame_rate")


@dataclass(frozen=True)
class Settings:
    """A model's arguments as plain values, so that its checkpoints load weights-only."""

    values: dict[str, Any]
    foreign: list[str]  # the arguments that only a user's subclass has
    adjustable: dict[str, Any]  # the values of `_ADJUSTABLE` when `values` was read

    @classmethod
    def of(cls, model: Any) -> Self:
        """Read a model's current arguments."""
        found, kind = raw_arguments(model), type(model)
        foreign = sorted(set(found) - our_parameters(kind))
        values = {n: describe(v) for n, v in found.items() if n not in foreign or _is_storable(v)}
        accepted = {name for base in constructors(kind) for name in own_parameters(base)}
        names = [name for name in _ADJUSTABLE if name in accepted and name not in foreign]
        return cls(values, foreign, {n: getattr(model, n) for n in names if hasattr(model, n)})

    def current(self, model: Any) -> dict[str, Any]:
        """Give the values for a checkpoint, with any that the user has changed since."""
        now, left_out = {n: getattr(model, n) for n in self.adjustable}, self.unstored(model)
        changed = {n: describe(value) for n, value in now.items() if value != self.adjustable[n]}
        return {n: value for n, value in self.values.items() if n not in left_out} | changed

    def unstored(self, model: Any) -> list[str]:
        """List a subclass's arguments that cannot be stored, or that its `hparams` leave out."""
        return [n for n in self.foreign if n not in self.values or n not in model.hparams]


def without_k(values: dict[str, Any]) -> dict[str, Any]:
    """Drop `k` from the hyperparameters, which with --ckpt_path would overrule a flag for it."""
    return {name: value for name, value in values.items() if name != "k"}


def _is_storable(value: Any, *, nested: bool = False) -> bool:
    """Tell whether a value comes back from a checkpoint as the same type."""
    if isinstance(value, list | tuple | dict):
        items = [*value, *value.values()] if isinstance(value, dict) else value
        return all(_is_storable(item, nested=True) for item in items)
    plain = value is None or type(value) in (bool, int, float, str, Tensor)
    is_part = isinstance(value, PARTS) and not nested
    return plain or is_part or isinstance(value, np.generic | PurePath)
