"""Errors that the user can put right, and the checks that several layers share."""

import importlib
import math
import warnings
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Bad data or a bad option. The message names the cause and the remedy."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


def warn(message: str) -> None:
    """Warn of doubtful data or options, without blaming a line of the user's code."""
    warnings.warn(message, stacklevel=2)


def require(module: str, *, extra: str) -> Any:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {module}, which is not installed. Install the extra '{extra}': "
            f'run pip install ".[{extra}]" in a clone of lightning-rvsml.'
        ) from error


def check_count(name: str, value: object, *, minimum: int = 1) -> None:
    """Refuse an argument that is not a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def check_number(name: str, value: object, *, allow_zero: bool = False) -> None:
    """Refuse an argument that is not a finite number above 0, or from 0 with `allow_zero`."""
    number = float(value) if isinstance(value, Real) else math.nan
    if not math.isfinite(number) or number < 0 or (number == 0 and not allow_zero):
        bound = "0 or more" if allow_zero else "above 0"
        raise InputError(f"{name} must be a finite number, {bound}, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Refuse an argument that is not one of `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
