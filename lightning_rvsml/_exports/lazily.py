"""Importing Lightning takes seconds, so nothing is imported until it is used."""

import sys
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_PACKAGE = "lightning_rvsml"
_GROUPS = [f"{__package__}.measures", f"{__package__}.models"]
_CLI = "lightning.pytorch.cli"


def find_export(name: str, exported: list[str]) -> Any:
    """A public name, or a module of the package."""
    if name in exported:
        groups = (vars(import_module(group)) for group in _GROUPS)
        return next(group[name] for group in groups if name in group)
    if name.isidentifier() and not name.startswith("_") and find_spec(f"{_PACKAGE}.{name}"):
        return import_module(f"{_PACKAGE}.{name}")
    raise AttributeError(f"module {_PACKAGE!r} has no attribute {name!r}")


def import_all_for_parsers() -> None:
    """A command line knows a class by its bare name, as in --model=DeepRVSML, once it is imported.

    So everything is imported along with LightningCLI, whichever of the two comes first.
    """
    if "jsonargparse" in sys.modules:
        _import_all()
    else:
        sys.meta_path.insert(0, _AlongWithCLI())


def _import_all() -> None:
    for group in _GROUPS:
        import_module(group)


class _AlongWithCLI(MetaPathFinder):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname == _CLI else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_import(module: ModuleType) -> None:
                execute(module)
                _import_all()

            spec.loader.exec_module = execute_and_import  # type: ignore[method-assign]
        return spec
