"""Old paths of the modules that released configs, programs and pickles may name."""

import sys
from dataclasses import replace
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PACKAGE = "lightning_rvsml."
_MOVED = {
    "callbacks.word_alignment": "zero_shot.word_alignment",
    "callbacks.zero_shot": "zero_shot.evaluation",
    "data.split": "core.split",
    "errors": "core.errors",
    "evaluation": "retrieval.evaluation",
    "losses": "objectives.loss",
    "modules.checkpoints": "modules.loading",
    "modules.memory": "retrieval.state",
    "sequences": "core.sequences",
    "virtual.semantic": "zero_shot.semantic",
}
_RENAMED = {"Memory": "FittedState"}


class _MovedModules(MetaPathFinder, Loader):
    """Imports an old path as a module that takes each name from the new one."""

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> ModuleSpec | None:
        moved = fullname.startswith(_PACKAGE) and fullname.removeprefix(_PACKAGE) in _MOVED
        return ModuleSpec(fullname, self) if moved else None

    def exec_module(self, module: ModuleType) -> None:
        new = vars(import_module(_PACKAGE + _MOVED[module.__name__.removeprefix(_PACKAGE)]))
        vars(module).update({name: value for name, value in new.items() if name[0] != "_"})
        vars(module).update({old: new[name] for old, name in _RENAMED.items() if name in new})


def serve_old_paths() -> None:
    sys.meta_path.append(_MovedModules())


def migrate_pickled_model(attributes: dict[str, Any]) -> dict[str, Any]:
    """In version 0.1.0 the fitted state had another name, and its gallery no classes."""
    if (state := attributes.get("_memory")) is None:
        return attributes
    gallery = state.gallery and replace(state.gallery, classes=state.classes)
    kept = {name: value for name, value in attributes.items() if name != "_memory"}
    return kept | {"fitted_state": replace(state, gallery=gallery)}
