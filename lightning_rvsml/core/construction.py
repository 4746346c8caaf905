"""Which arguments a class takes, and which ones an object was given."""

import inspect
from collections.abc import Iterator
from typing import Any, Self

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_GIVEN = "_given_arguments"


class RemembersArguments:
    """A base of what checkpoints store. A user's subclass may pass on `**kwargs` or rename one."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        if (args or kwargs) and not is_ours(cls):
            positional = inspect.getfullargspec(cls.__init__).args[1:]
            vars(made)[_GIVEN] = dict(zip(positional, args, strict=False)) | kwargs
        return made


def given_arguments(part: object) -> dict[str, Any]:
    """Return the arguments that made an object of a user's subclass, by name; else none."""
    return getattr(part, _GIVEN, {})


def is_ours(kind: type) -> bool:
    """Tell whether this package defines the class."""
    return kind.__module__.startswith("lightning_rvsml.")


def own_parameters(kind: type) -> dict[str, inspect.Parameter]:
    """Return the parameters that a class's constructor names, without *args and **kwargs."""
    found = inspect.signature(kind).parameters
    return {name: one for name, one in found.items() if one.kind not in _VARIADIC}


def constructors(kind: type) -> Iterator[type]:
    """Yield the class, and each base that a keyword can reach through `**kwargs`."""
    for base in kind.__mro__[:-1]:
        if "__init__" in vars(base):
            yield base
            if not inspect.getfullargspec(vars(base)["__init__"]).varkw:
                return


def our_parameters(kind: type) -> set[str]:
    """Collect the parameter names of a class's bases that this package defines."""
    return {name for base in filter(is_ours, kind.__mro__) for name in own_parameters(base)}
