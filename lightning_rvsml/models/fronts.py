"""A model's argument `front`."""

from collections.abc import Sequence
from copy import deepcopy

from torch import nn

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.front import AUDIO, Front, FrontStep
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
    for step in front or ():
        if isinstance(step, FrontStep):
            step.pin()
    return front
