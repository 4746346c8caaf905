"""An estimator's attributes as a checkpoint and plain settings, which outlast any redesign."""

import io
from typing import Any

import torch
from torch import nn

from lightning_rvsml.core.construction import is_ours
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.models.loading import from_checkpoint
from lightning_rvsml.models.migrations import FORMAT_VERSION, migrate_checkpoint, migrate_settings
from lightning_rvsml.training.settings import describe, restore_any

_PARTS = ("encoder", "measure", "virtual")


def plain_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """Replace the model and this package's parts. A user's own objects are left to pickle."""
    others = dict(attributes)
    parts = {name: describe(others.pop(name)) for name in _PARTS if _is_plain(others.get(name))}
    state = {"format_version": FORMAT_VERSION, "attributes": others, "parts": parts}
    if "model_" in others:
        content = io.BytesIO()
        torch.save(others.pop("model_").as_checkpoint(), content)
        state["checkpoint"] = content.getvalue()
    return state


def from_plain_state(state: dict[str, Any]) -> dict[str, Any]:
    """Make the attributes that `plain_state` was given."""
    if "format_version" not in state:
        raise InputError(
            "This estimator was pickled by an earlier release. Convert the file once: rvsml "
            "upgrade OLD --output NEW."
        )
    parts = migrate_settings(state["parts"], state["format_version"])
    attributes = state["attributes"] | {name: restore_any(part) for name, part in parts.items()}
    if "checkpoint" in state:
        stored = torch.load(io.BytesIO(state["checkpoint"]), "cpu", weights_only=True)
        # A checkpoint may lack the structure of a user's own network.
        own = state["attributes"].get("encoder")
        encoder = own if isinstance(own, Encoder) and _lacks_structure(stored) else None
        attributes["model_"] = from_checkpoint(migrate_checkpoint(stored), encoder)
    return attributes


def _is_plain(part: Any) -> bool:
    """Tell whether it is one of our parts, and holds no weights beside its settings."""
    has_layers = isinstance(part, nn.Module) and any(True for _ in part.children())
    return is_ours(type(part)) and not has_layers


def _lacks_structure(checkpoint: dict[str, Any]) -> bool:
    try:
        restore_any(checkpoint["hyper_parameters"].get("encoder"))
    except InputError:
        return True
    return False
