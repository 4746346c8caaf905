"""A model's argument `front`."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from torch import nn

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.front import AUDIO, Front
from lightning_rvsml.encoders.log_mel import LogMel
from lightning_rvsml.training.settings import restore_any

Steps = Sequence[nn.Module] | None


def own_front(steps: Steps) -> Front | None:
    """Copy the steps for a model to keep, or make them from a checkpoint's settings."""
    if steps is None:
        return None
    if isinstance(steps, list | tuple | Front):
        found = [deepcopy(restore_any(step)) for step in steps]
        if all(isinstance(step, nn.Module) for step in found):
            return Front(*found).requires_grad_(False).train()
    raise InputError(f"front must be a list of steps, such as [LogMel()], not {steps!r}.")


def front_for_fit(front: Front | None, feature_names: list[str] | None) -> Front | None:
    """Choose the default for audio files, and pin the steps."""
    if front is None and feature_names == AUDIO:
        return own_front([LogMel()])
    if front is not None:
        front.pin()
    return front


def stored_front(front: Front | None, stored: list[dict[str, Any]]) -> Front | None:
    """Refuse a front whose settings are not the `stored` ones, which made a model's frames."""
    if front and stored:
        front.pin(stored)
    if (own := front.settings() if front else []) != stored:
        raise InputError(
            f"The stored model has the front steps {stored}, but this one has {own}. Open it with "
            "load, leave out the --model.front options, or give it the same steps. The default for "
            "audio files is front=[LogMel()]."
        )
    return front or None
