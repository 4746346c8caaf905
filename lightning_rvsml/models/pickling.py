"""An estimator's attributes as a checkpoint and plain settings, which outlast any redesign."""

import io
from typing import Any

import torch
from torch import nn

from lightning_rvsml.core.class_paths import class_path
from lightning_rvsml.core.construction import is_ours
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.models.loading import from_checkpoint
from lightning_rvsml.models.migrations import FORMAT_VERSION, migrate_checkpoint, migrate_settings
from lightning_rvsml.training.settings import describe, raw_arguments, restore_any

_PARTS = ("encoder", "measure", "virtual", "front")


def plain_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """Replace the model and this package's parts. A user's own objects are left to pickle."""
    others = dict(attributes)
    parts = {name: _described(others.pop(name)) for name in _PARTS if name in others}
    state = {"format_version": FORMAT_VERSION, "attributes": others, "parts": parts}
    if "model_" in others:
        model, content = others.pop("model_"), io.BytesIO()
        torch.save(model.as_checkpoint(), content)
        state["checkpoint"] = content.getvalue()
        # A checkpoint may lack the structure of a user's own network.
        if hasattr(model, "encoder") and _has_own_layers(model.encoder):
            state["network"] = _described(model.encoder)
    return state


def from_plain_state(state: dict[str, Any]) -> dict[str, Any]:
    """Make the attributes that `plain_state` was given."""
    if "format_version" not in state:
        raise InputError(
            "This estimator was pickled by an earlier release. Convert the file once: rvsml "
            "upgrade OLD --output NEW."
        )
    parts, network = migrate_settings(
        [state["parts"], state.get("network")], state["format_version"]
    )
    attributes = state["attributes"] | {name: restore_any(part) for name, part in parts.items()}
    if "checkpoint" in state:
        stored = torch.load(io.BytesIO(state["checkpoint"]), "cpu", weights_only=True)
        model = from_checkpoint(migrate_checkpoint(stored), restore_any(network))
        if isinstance(network, nn.Module):  # with whatever it holds outside its state dict
            model.encoder = network
        attributes["model_"] = model
    return attributes


def _described(part: Any) -> Any:
    """Give one of our parts as its public name and its arguments, and anything else as it is."""
    if isinstance(part, list):
        return list(map(_described, part))
    if not is_ours(type(part)):
        return part
    arguments = {
        name: value if isinstance(value, nn.Module) else describe(value)
        for name, value in raw_arguments(part).items()
    }
    return {"class_path": class_path(type(part)), "init_args": arguments}


def _has_own_layers(encoder: nn.Module) -> bool:
    """Tell whether an encoder is a user's, or was given a network."""
    return not is_ours(type(encoder)) or any(
        isinstance(value, nn.Module) for value in raw_arguments(encoder).values()
    )
