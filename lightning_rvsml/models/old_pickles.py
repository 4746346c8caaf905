"""Converts pickles of releases 0.1.0 and 0.2.0, which name classes that have moved or are gone.

Public parts, such as measures and encoders, are read as today's classes. Every other object of this
package is read as a stand-in. The stand-in of a model or an estimator pickles as today's object,
so reading a file and writing it again converts whatever holds them.
"""

import copyreg
import inspect
import io
import pickle
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from lightning_rvsml.core.construction import is_ours, own_parameters
from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.models.by_name import OPTIONS, USABLE_OPTIONS
from lightning_rvsml.models.ensemble import EnsembleRVSML
from lightning_rvsml.models.migrations import as_facts, migrate_state_dict
from lightning_rvsml.models.model import Model
from lightning_rvsml.models.pickling import from_plain_state
from lightning_rvsml.models.rocket import RocketRVSML

_PACKAGE = "lightning_rvsml"
_ESTIMATOR = f"{_PACKAGE}.estimators.RVSMLClassifier"
# The old and the present path of each class that is read as it is, and that no package exports.
_CLASSES = {
    "encoders.base.FrameNorm": "encoders.base.FrameNorm",
    "encoders.skeleton.GraphBlock": "encoders.skeleton.GraphBlock",
    "encoders.stream._Block": "streams.encoder._Block",
    "encoders.temporal._Block": "encoders.temporal.ContextBlock",
    "encoders.temporal.ContextBlock": "encoders.temporal.ContextBlock",
    "estimators.RVSMLClassifier": "estimators.RVSMLClassifier",
    "measures.base.Alignment": "measures.base.Alignment",
}
_OLD_DEFAULTS: dict[str, dict[str, Any]] = {
    "Augmentation": {"fit_to_data": False},
    "PaddedEncoder": {"pretrained": False},
    "Semantic": {"in_context": False},
}


class _StandIn(nn.Module):
    """An old object's attributes. It is a module so that those of layers give a state dict."""

    old_path: ClassVar[str]

    def __init__(self, *_: Any) -> None:
        super().__init__()

    def __reduce_ex__(self, protocol: Any) -> Any:
        upgraded = self.upgraded()
        make = copyreg._reconstructor  # type: ignore[attr-defined]  # noqa: SLF001
        return make, (type(upgraded), object, None), upgraded.__getstate__()

    def upgraded(self) -> Any:
        """Make the object of today's classes that answers as the old one did."""
        raise InputError(
            f"It holds a {self.old_path}. Estimators, models and their parts can be converted, "
            "so pickle those alone, with the release that wrote the file."
        )


class _OldPart(_StandIn):
    """Becomes today's class as it is read, with the defaults that its release had."""

    kind: ClassVar[type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults, self.__class__ = _OLD_DEFAULTS[self.kind.__name__], self.kind
        vars(self).clear()
        getattr(self, "__setstate__", vars(self).update)(defaults | state)


class _OldEstimator(_StandIn):
    kind: ClassVar[type]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self)["stored"] = state

    def upgraded(self) -> Any:
        estimator: Any = object.__new__(self.kind)
        stored = vars(self)["stored"]
        convert = from_plain_state if "format_version" in stored else _estimator_attributes
        vars(estimator).update(convert(stored))
        return estimator


class _OldModel(_StandIn):
    kind: ClassVar[type[Model]]

    def upgraded(self) -> Model:
        if "_settings" in vars(self):
            raise InputError("Its model was pickled by this release, and opens as it is.")
        with torch.random.fork_rng(devices=[]):
            model = self.unfitted()
            model.load_state_dict(migrate_state_dict(self.state_dict()))
        self.hand_over(model)
        return model

    def unfitted(self) -> Model:
        """Make the model from its attributes. As in any unpickling, no user's constructor runs."""
        base = next(filter(is_ours, self.kind.__mro__))
        if inspect.isabstract(base):
            raise InputError(
                f"{self.kind.__name__} derives from {base.__name__}, whose private hooks have "
                "changed. Port the class, and fit it again."
            )
        given = {name: getattr(self, name) for name in own_parameters(base) if hasattr(self, name)}
        if issubclass(base, EnsembleRVSML):
            given["members"] = [inner.unfitted() for inner in self._inner_models().values()]
        if given.get("rvsml") is not None:
            given["rvsml"] = given["rvsml"].unfitted()
        if "normalize_each" in own_parameters(base):
            given.setdefault("normalize_each", False)
        model = base(**given)
        if base is not self.kind:
            self._add_subclass(model)
        return model

    def _add_subclass(self, model: Model) -> None:
        """Give a model the class, the attributes and the layers that a user's subclass adds."""
        model.__class__ = self.kind
        old = self.state_dict()
        moved = _first_names(old) - _first_names(migrate_state_dict(old))
        for name, value in vars(self).items():
            if not isinstance(value, _StandIn) and not hasattr(Model, name):
                vars(model).setdefault(name, value)
        for registry in ("_parameters", "_buffers", "_modules"):
            for name, value in vars(self)[registry].items():
                if name not in moved and not hasattr(self.kind, name):
                    vars(model)[registry].setdefault(name, value)
        vars(model)["_non_persistent_buffers_set"] |= self._non_persistent_buffers_set
        model._record_settings()  # noqa: SLF001

    def hand_over(self, model: Any) -> None:
        """Copy what a pickle holds and a state dict does not."""
        for name, inner in self._inner_models().items():
            inner.hand_over(getattr(model, name))
        if "encoder" in self._modules and not is_ours(type(self.encoder)):
            model.encoder = self.encoder
        for name in ("search", "selection", "keep_gallery"):
            if name in vars(self):
                setattr(model, name, vars(self)[name])
        if vars(self).get("_frozen"):
            model.freeze()
        model.train(self.training)

    def _inner_models(self) -> dict[str, "_OldModel"]:
        return {name: one for name, one in self._modules.items() if isinstance(one, _OldModel)}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for version, name in ((1, "_memory"), (2, "fitted_state")):
            if (state := vars(self).get(name)) is not None:
                entries = _memory_entries(vars(state), version)
                destination.update({f"{prefix}memory.{key}": one for key, one in entries.items()})


def _first_names(state_dict: dict[str, Any]) -> set[str]:
    return {key.partition(".")[0] for key in state_dict}


def _memory_entries(state: dict[str, Any], version: int) -> dict[str, Tensor]:
    """Write a model's fitted state as the checkpoints of format 1 or 2 hold it."""
    plain = ["classes", "features", "feature_names", "typical_length", "word_vectors", "reading"]
    plain += ["selection", "member_weights", "gate", "enrolled"]
    facts = {name: state.get(name) for name in plain}
    facts |= {"format_version": version, "float64": state["dtype"] == torch.float64}
    for name in ("calibration", "transfer_calibration"):
        if (scale := state.get(name)) is not None:
            facts[name] = {"sharpness": scale.sharpness, "novelties": scale.novelties}
    entries = {n: state[n] for n in ("word_center", "usual_range") if state.get(n) is not None}
    if (gallery := state["gallery"]) is not None:
        facts["ids"] = gallery.ids
        facts["gallery_classes"] = getattr(gallery, "classes", state["classes"])
        arrays = {"held_out": state.get("held_out"), "groups": getattr(gallery, "groups", None)}
        facts |= {name: array.tolist() for name, array in arrays.items() if array is not None}
        entries |= _sequence_entries("gallery", gallery.source[gallery.rows], gallery.labels)
    if (bank := state.get("bank")) is not None and bank.old_path.endswith(".UnitBank"):
        facts["unit_length"] = int(bank.lengths[0])
    elif bank is not None:
        entries |= _sequence_entries("bank", vars(bank)["_sequences"], bank.classes)
    return entries | {"facts": as_facts(facts)}


def _sequence_entries(name: str, sequences: Sequences, labels: Tensor) -> dict[str, Tensor]:
    parts = {"frames": sequences.frames, "lengths": sequences.lengths, "labels": labels}
    return {f"{name}_{part}": tensor for part, tensor in parts.items()}


def _estimator_attributes(old: dict[str, Any]) -> dict[str, Any]:
    """Give an old estimator the options with which it answers as it did, and can be refitted."""
    kept = {name: one for name, one in old.items() if name not in ("classes_", "_sklearn_version")}
    unset = dict.fromkeys(["channels_first", "probabilities", "class_weight"])
    new = unset | {"zero_padding": False} | kept
    name = new["encoder"].lower() if isinstance(new["encoder"], str) else "temporal"
    for option in set(OPTIONS) - set(USABLE_OPTIONS.get(name, OPTIONS)):
        new[option] = "dtw" if option == "measure" else None
    is_rocket, is_ensemble, is_edited = name == "rocket", name == "ensemble", False
    if "model_" in new:  # which decided, even if `encoder` was set to another since the fit
        model = new["model_"] = old["model_"].upgraded()
        is_rocket, is_ensemble = isinstance(model, RocketRVSML), isinstance(model, EnsembleRVSML)
        is_edited = model.gallery.is_edited
    if new["probabilities"] is None and not (is_rocket or is_ensemble):
        new["probabilities"] = "votes"
    by_scores = is_rocket and new["n_neighbors"] == 1 and not is_edited
    if new["search"] == "exact" or (new["search"] == "shortlist" and by_scores):
        new["search"] = None
    return new


class _FindsOldClasses:
    """Gives an unpickler today's class, or a stand-in, for each class of this package."""

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}"
        if module.partition(".")[0] != _PACKAGE:
            found = super().find_class(module, name)  # type: ignore[misc]
        elif (found := _present_class(path)) is None:
            return type(name, (_StandIn,), {"old_path": path})
        if not isinstance(found, type):
            return found
        if found.__name__ in _OLD_DEFAULTS and is_ours(found):
            return type(name, (_OldPart,), {"kind": found})
        if issubclass(found, Model):
            return type(name, (_OldModel,), {"kind": found})
        if _ESTIMATOR in (f"{base.__module__}.{base.__name__}" for base in found.__mro__):
            return type(name, (_OldEstimator,), {"kind": found})
        return found


def _present_class(old_path: str) -> Any:
    """Find today's class of the same name, if it is exported or in the table; else None."""
    if (path := _CLASSES.get(old_path.removeprefix(f"{_PACKAGE}."))) is not None:
        module, _, name = f"{_PACKAGE}.{path}".rpartition(".")
        return getattr(import_module(module), name)
    name = old_path.rpartition(".")[2]
    for package in (_PACKAGE, f"{_PACKAGE}.baselines", f"{_PACKAGE}.classifiers"):
        if name in import_module(package).__all__ and not name.endswith("DataModule"):
            return getattr(import_module(package), name)
    return None


class _Unpickler(_FindsOldClasses, pickle.Unpickler):
    pass


def read_pickle(content: bytes) -> Any:
    """Read what `pickle.dump` or `joblib.dump` wrote. Pickling the result again converts it."""
    file = io.BytesIO(content)
    if b"joblib.numpy_pickle" not in content:
        return _Unpickler(file).load()
    joblibs = require("joblib.numpy_pickle", extra="sklearn").NumpyUnpickler
    options = {"ensure_native_byte_order": True}  # since joblib 1.5
    options = {name: one for name, one in options.items() if name in own_parameters(joblibs)}
    return type("Unpickler", (_FindsOldClasses, joblibs), {})("", file, **options).load()


def read_torch_pickle(content: bytes) -> Any:
    """Read what `torch.save` wrote, with its objects. Saving the result again converts it."""
    module = ModuleType("pickle")
    vars(module)["Unpickler"] = _Unpickler
    return torch.load(io.BytesIO(content), "cpu", pickle_module=module, weights_only=False)
