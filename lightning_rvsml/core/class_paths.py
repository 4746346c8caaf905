"""The names by which checkpoints know classes, and the one rule for which they may name."""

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


def find_class(path: str, *bases: type[Part]) -> type[Part]:
    """Find a class that a stored file names, without importing anything foreign.

    It must derive from one of `bases`, and be ours or already imported.
    """
    module, _, name = str(path).rpartition(".")
    if module in _EXPORTERS:
        getattr(importlib.import_module(module), name, None)  # imports the class
    # Under another module's name, as in torch.optim.SGD. getattr could import it lazily.
    exported = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    kinds = list(bases)
    for kind in kinds:
        kinds.extend(type.__subclasses__(kind))
    for kind in reversed(kinds):
        if kind is exported or class_path(kind) == path:
            return kind
    raise InputError(
        f"The checkpoint names {path}, which is not an imported class of the right kind. Opening a "
        "file imports nothing. Import the module that defines it first, if you trust it: on the "
        "command line, with --import MODULE."
    )
