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
_PARSER = "jsonargparse"


def find_export(name: str, exported: list[str]) -> Any:
    """A public name, or a module of the package."""
    if name in exported:
        groups = (vars(import_module(group)) for group in _GROUPS)
        return next(group[name] for group in groups if name in group)
    return find_module(_PACKAGE, name)


def find_module(package: str, name: str) -> ModuleType:
    """A package's `__getattr__`, so that its modules can be reached without importing each."""
    if name.isidentifier() and not name.startswith("_") and find_spec(f"{package}.{name}"):
        return import_module(f"{package}.{name}")
    raise AttributeError(f"module {package!r} has no attribute {name!r}")


def import_all_for_parsers() -> None:
    """A command line knows a class by its bare name, as in --model=DeepRVSML, once it is imported.

    So everything is imported along with LightningCLI's parser, whichever of the two comes first.
    """
    if _PARSER in sys.modules:
        _import_all()
    else:
        sys.meta_path.insert(0, _AlongWithParser())


def _import_all() -> None:
    for group in _GROUPS:
        import_module(group)


class _AlongWithParser(MetaPathFinder):
    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(fullname, path) if fullname == _PARSER else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_import(module: ModuleType) -> None:
                execute(module)
                _import_all()

            spec.loader.exec_module = execute_and_import  # type: ignore[method-assign]
        return spec
