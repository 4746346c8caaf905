"""Sequences given as DataFrames, whose features have names."""

from typing import Any

from lightning_rvsml.core.errors import InputError


def column_names(xs: Any) -> list[str] | None:
    """The first sequence's columns, if they are named."""
    first = xs[0] if isinstance(xs, list | tuple) and xs else None
    names = list(getattr(first, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def by_name(xs: Any, names: list[str] | None) -> Any:
    """Each DataFrame with just these columns in this order, whatever their case."""
    if names is None or column_names(xs) is None:
        return xs
    chosen = []
    for i, x in enumerate(xs):
        own = {str(name).casefold(): name for name in getattr(x, "columns", ())}
        if missing := [name for name in names if own and name.casefold() not in own]:
            raise InputError(f"Sequence {i} lacks the columns {missing}; it has {list(x.columns)}.")
        exact = own and set(names) <= set(x.columns)
        chosen.append(x[names if exact else [own[n.casefold()] for n in names]] if own else x)
    return chosen
