"""The names by which checkpoints know classes."""

import importlib
import sys
from typing import TypeVar

from lightning_rvsml.core.errors import InputError

Part = TypeVar("Part")

# Where classes that a checkpoint may name are exported. The core does not import the last two.
_EXPORTERS = ("lightning_rvsml", "lightning_rvsml.baselines", "lightning_rvsml.classifiers")


def class_path(kind: type) -> str:
    """Our own classes go by their public name, so that moving one breaks no checkpoint."""
    ours = (name for name in _EXPORTERS if getattr(sys.modules.get(name), kind.__name__, 0) is kind)
    return f"{next(ours, kind.__module__)}.{kind.__qualname__}"


def find_class(path: str, base: type[Part]) -> type[Part]:
    """Only our own subclasses and imported ones are found: opening a file runs no foreign code."""
    module, _, name = path.rpartition(".")
    if module in _EXPORTERS:
        getattr(importlib.import_module(module), name, None)  # imports the class
    kinds = [base]
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    for kind in reversed(kinds):
        if class_path(kind) == path:
            return kind
    raise InputError(f"The class {path} is not known. Import the module that defines it first.")
