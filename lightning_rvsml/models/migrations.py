"""Pure functions from each stored format to the next, for checkpoints, state dicts and configs.

Format 1 is that of release 0.1.0, format 2 of 0.2.0, and format 3 of 0.3.0. A migration writes out
the old value of any default that has since changed. Parameters keep their order, so the states of
optimizers need none.
"""

import json
import math
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.outliers import outliers, usual_range_of
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences

FORMAT_VERSION = 3
_CONFIG_HEADER = "# rvsml config, format "  # and then the number; earlier configs have no header

Entries = dict[str, Any]

# Before format 3 a model held its layers itself. The first key tells which they were.
_OLD_LAYERS = {
    "convolutions.": ("convolutions", "center", "weight", "bias"),
    "descriptors": ("descriptors", "coefficients", "intercepts", "rate"),
    "layers.0.recurrence": ("layers", "output"),
    "parts.0.0.lstms.": ("parts", "output"),
}
_MOVED_IN_3 = {"lightning_rvsml.checkpoint.layers.rebuild": "lightning_rvsml.core.layers.rebuild"}
_READING_OF_1 = {
    "id_column": "id",
    "label_column": "label",
    "time_column": "time",
    "group_column": "group",
    "interpolate": False,
}


def check_format(version: int) -> None:
    """Refuse what a later release has stored."""
    if version > FORMAT_VERSION:
        raise InputError(
            f"This file has format version {version}, which is newer than the version "
            f"{FORMAT_VERSION} that this lightning_rvsml reads. Upgrade lightning_rvsml."
        )


def as_facts(facts: Mapping[str, Any]) -> Tensor:
    """Pack plain values into a tensor of bytes, as JSON."""
    return torch.from_numpy(np.frombuffer(json.dumps(facts).encode(), np.uint8).copy())


def facts_of(packed: Tensor) -> dict[str, Any]:
    """Unpack what `as_facts` made."""
    return json.loads(packed.cpu().numpy().tobytes())


# Checkpoints


def migrate_checkpoint(checkpoint: Entries) -> Entries:
    """Bring a checkpoint to today's format: a model's own, or a host's with models inside."""
    migrated = dict(checkpoint)
    for name in ("state_dict", "current_model_state"):  # the second is from weight averaging
        if name in checkpoint:
            migrated[name] = migrate_state_dict(checkpoint[name])
    if "rvsml" not in checkpoint:
        return migrated
    if not migrated.get("state_dict") and "current_model_state" in migrated:
        migrated["state_dict"] = migrated["current_model_state"]  # 0.1.0 averaged no weights
    migrated["hyper_parameters"] = migrate_hyperparameters(checkpoint)
    migrated["rvsml"] = checkpoint["rvsml"] | {"format_version": FORMAT_VERSION}
    if checkpoint["rvsml"]["format_version"] == 1 and "FileDataModule" in checkpoint:
        migrated["state_dict"] = _with_reading(migrated["state_dict"], checkpoint["FileDataModule"])
    return migrated


def migrate_hyperparameters(checkpoint: Entries) -> Entries:
    """Give the arguments of the model in a checkpoint of any format."""
    facts = checkpoint["rvsml"]
    model = {"class_path": facts["class_path"], "init_args": checkpoint.get("hyper_parameters", {})}
    return migrate_settings(model, facts["format_version"])["init_args"]


def _with_reading(state: Entries, options: Entries) -> Entries:
    """Move format 1's reading options, which lay beside the model, into its schema."""
    facts = facts_of(state["fitted.facts"])
    changed = {name: value for name, value in options.items() if value != _READING_OF_1[name]}
    facts["schema"]["reading"] = changed
    return state | {"fitted.facts": as_facts(facts)}


# Settings and configs


def with_header(config: str) -> str:
    """Mark the text of a config as one of today's format."""
    return f"{_CONFIG_HEADER}{FORMAT_VERSION}\n{config}"


def migrate_config(text: str, config: Entries) -> Entries:
    """Bring a config.yaml that a command wrote to today's format. Any other stays as it is.

    Args:
        text: The file's content.
        config: The same, parsed.
    """
    version = config_format(text, config)
    if version is None:
        return config
    if version < 3 and config.get("plain") is True:
        config = config | {"plain": "raw"}
    return migrate_settings(config, version)


def config_format(text: str, config: Entries) -> int | None:
    """Tell the format of a config.yaml that a command wrote, or None for any other config."""
    if text.startswith(_CONFIG_HEADER):
        return int(text.removeprefix(_CONFIG_HEADER).split()[0])
    trainer = config.get("trainer")
    lists_defaults = isinstance(trainer, dict) and {"fast_dev_run", "barebones"} <= trainer.keys()
    if not lists_defaults or not {"seed_everything", "ckpt_path"} <= config.keys():
        return None
    return 2 if "lr_scheduler" in config else 1


def migrate_settings(settings: Any, version: int) -> Any:
    """Bring plain settings, whose parts are a `class_path` and `init_args`, to today's format."""
    check_format(version)
    for step in (_settings_1_to_2, _settings_2_to_3)[version - 1 :]:
        settings = _each_part(settings, step)
    return settings


def _settings_1_to_2(path: str, arguments: Entries) -> tuple[str, Entries]:
    if path.endswith(".KernelizedCOV"):
        arguments = {"normalize_each": False} | arguments
    change = arguments.get("augmentation")
    if isinstance(change, dict) and "class_path" not in change:
        arguments = arguments | {"augmentation": {"fit_to_data": False} | change}
    return path, arguments


def _settings_2_to_3(path: str, arguments: Entries) -> tuple[str, Entries]:
    if path == "lightning_rvsml.callbacks.WandbReport" and "log_ids" not in arguments:
        arguments = arguments | {"log_model": False}  # it uploaded the recordings unasked
    if path == "lightning_rvsml.data.FileDataModule":
        arguments = {"zero_padding": False} | arguments
    if path in ("lightning_rvsml.data.FileDataModule", "lightning_rvsml.data.StreamDataModule"):
        arguments = {"resample": False} | arguments
    if path == "lightning_rvsml.Semantic":
        arguments = {"in_context": False} | arguments
    if path == "lightning_rvsml.PaddedEncoder":
        arguments = {"pretrained": False} | arguments
    return _MOVED_IN_3.get(path, path), arguments


def _each_part(value: Any, step: Callable[[str, Entries], tuple[str, Entries]]) -> Any:
    if isinstance(value, list):
        return [_each_part(item, step) for item in value]
    if not isinstance(value, dict):
        return value
    inner = {name: _each_part(item, step) for name, item in value.items()}
    if not isinstance(inner.get("class_path"), str) or not isinstance(inner.get("init_args"), dict):
        return inner
    path, arguments = step(inner["class_path"], inner["init_args"])
    return inner | {"class_path": path, "init_args": arguments}


# State dicts


def migrate_state_dict(state: Entries) -> Entries:
    """Bring every fitted model in a state dict to today's format, under whatever prefix."""
    prefixes = [key.removesuffix("memory.facts") for key in state if _is_old_facts(key)]
    for prefix in sorted(prefixes, key=len, reverse=True):
        state = migrate_model(state, prefix)
    return state


def migrate_model(state: Entries, prefix: str) -> Entries:
    """Bring the one model under `prefix` from format 1 or 2 to today's. Other entries stay."""
    own = {
        key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)
    }
    migrated = copy(state)  # with the versions that torch notes on a state dict
    for key in own:
        del migrated[prefix + key]
    if "memory.facts" in own and facts_of(own["memory.facts"])["format_version"] == 1:
        own = _model_1_to_2(own)
    migrated.update({prefix + key: value for key, value in _model_2_to_3(own).items()})
    return migrated


def _is_old_facts(key: str) -> bool:
    return f".{key}".endswith(".memory.facts")


def _model_1_to_2(entries: Entries) -> Entries:
    """Find the usual range of the features, which format 1 lacks.

    Its fits learned from outliers as they were, so the range includes those.
    """
    added = {"memory.facts": as_facts(facts_of(entries["memory.facts"]) | {"format_version": 2})}
    if "memory.gallery_frames" in entries:
        frames, lengths = (
            entries[f"memory.gallery_{name}"].cpu() for name in ("frames", "lengths")
        )
        gallery = SequenceSet.of(Sequences.from_frames(frames, lengths), [0] * len(lengths))
        usual, whole = usual_range_of(gallery), torch.stack(frames.aminmax(dim=0))
        added["memory.usual_range"] = torch.where(outliers(whole, usual), whole.to(usual), usual)
    return entries | added


def _model_2_to_3(entries: Entries) -> Entries:
    """Move the layers into the embedder, and sort the facts by their owners."""
    is_ensemble = _has_key(entries, "member0.")
    layers, migrated = () if is_ensemble else _old_layers(entries), {}
    for key, value in entries.items():
        name, _, rest = key.partition(".")
        if name == "memory":
            migrated[f"fitted.{rest}"] = value
        elif (name == "encoder" and name in layers) or (name == "normalizer" and not is_ensemble):
            migrated[f"embedder.{key}"] = value
        elif name in layers:
            migrated[f"embedder.encoder.{key}"] = value
        elif name != "normalizer":  # an ensemble had one that it never used
            migrated[key] = value
    if "convolutions" in layers:
        migrated |= _with_unused_descriptors(migrated, "embedder.encoder.")
    if "memory.facts" in entries:
        facts = facts_of(entries["memory.facts"])
        check_format(facts["format_version"])
        migrated["fitted.facts"] = as_facts(_facts_2_to_3(facts, entries))
    return migrated


def _with_unused_descriptors(entries: Entries, prefix: str) -> Entries:
    """Give a closed form the shapes and quantiles that format 3 adds, with weights of 0."""
    mixes, width = (
        entries[f"{prefix}convolutions.mixes"],
        entries[f"{prefix}convolutions.weights"].shape[2],
    )
    groups, features, channels = mixes.shape
    shapes, quantiles = 8 * math.ceil(width / 16), (6, 8 * width)
    sizes = {
        "shapes.mixes": (groups, features, min(features, 4)),
        "shapes.weights": (groups, 9 * min(features, 4), shapes),
        "shapes.thresholds": (groups, shapes),
        "quantiles.mixes": (features, channels),
        "quantiles.thresholds": quantiles,
        "quantiles.gains": quantiles,
    }
    added = {name: mixes.new_zeros(size) for name, size in sizes.items()}
    for name in ("center", "weight"):
        old = entries[prefix + name]
        unused = old.new_zeros(3 * groups * shapes + math.prod(quantiles), *old.shape[1:])
        added[name] = torch.cat([old, unused])
    return {prefix + name: value for name, value in added.items()}


def _old_layers(entries: Entries) -> tuple[str, ...]:
    """Name the layers of our own model. Those that a user's subclass adds stay where they are."""
    for first, names in _OLD_LAYERS.items():
        if _has_key(entries, first):
            return names
    weight, center = entries.get("weight"), entries.get("normalizer.center")
    is_linear = weight is not None and center is not None and weight.shape[:-1] == center.shape
    return ("weight",) if is_linear else ("encoder",)


def _facts_2_to_3(old: Entries, entries: Entries) -> Entries:
    schema = {
        name: old[name] for name in ("classes", "features", "feature_names", "typical_length")
    }
    facts: Entries = {
        "format_version": 3,
        "schema": schema
        | {
            "dtype": "float64" if old["float64"] else "float32",
            "padded_ends": [],
            "reading": old.get("reading"),
        },
        "calibration": {
            "trained": old.get("calibration"),
            "gate": old.get("gate"),
            "sizes": None,  # so that no class counts as rare
        },
        "search": None,
        "own": {name: old[name] for name in ("selection", "member_weights") if old.get(name)},
    }
    if "descriptors" in entries:  # counts only for a model that is given no normalize_each
        facts["own"]["normalize_each"] = False
    if "ids" in old:
        optional = {name: old.get(name) for name in ("groups", "enrolled", "held_out")}
        classes = old.get("gallery_classes", old["classes"])
        facts["gallery"] = {"ids": old["ids"], "classes": classes, **optional}
    if "unit_length" in old:
        facts["bank"] = {"unit_length": old["unit_length"]}
    elif "memory.bank_frames" in entries:
        facts["bank"] = {"word_vectors": old.get("word_vectors")}
    return facts


def _has_key(entries: Entries, start: str) -> bool:
    """Look for a whole key, or for the keys under a `start` that ends in a dot."""
    return any(key.startswith(start) for key in entries) if start[-1] == "." else start in entries
