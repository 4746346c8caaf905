"""From a checkpoint to its model, and from a fit to the checkpoint that counts."""

import os
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_rvsml.core.class_paths import find_class
from lightning_rvsml.core.construction import constructors, our_parameters
from lightning_rvsml.core.errors import warn
from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.models.checkpoint.files import (
    find_checkpoint,
    model_config,
    read_checkpoint,
    write_checkpoint,
)
from lightning_rvsml.models.checkpoint.origins import Origins
from lightning_rvsml.models.checkpoint.state_dict import fitted_entries, pop_fitted
from lightning_rvsml.models.model import Model
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.training.fit import best_checkpoint
from lightning_rvsml.training.settings import restore, restore_any


def load(path: str | os.PathLike[str], *, encoder: Encoder | None = None) -> Any:
    """Open the model in a checkpoint or a run's folder, on the CPU and in eval mode.

    The file is read weights-only, so it cannot run code. If the model uses a measure, an encoder
    or a layer of your own, import its class first.

    Args:
        path: The checkpoint or the folder.
        encoder: The encoder as it was before training, for a network whose structure a
            checkpoint cannot hold. The weights come from the checkpoint.
    """
    origins = Origins()
    origins.remember(find_checkpoint(path))
    model = from_checkpoint(read_checkpoint(path), encoder)
    model.origins = origins
    return model


def from_checkpoint(checkpoint: dict[str, Any], encoder: Encoder | None = None) -> Any:
    """Make the model that a checkpoint of today's format holds. `encoder` is as in `load`."""
    config = model_config(checkpoint)
    given = config["init_args"] | ({} if encoder is None else {"encoder": encoder})
    kind = find_class(config["class_path"], Model)
    if "unstored" not in checkpoint["rvsml"] and len(list(constructors(kind))) > 1:
        warn(
            f"This checkpoint is older than version 0.3.0, and lacks what {kind.__name__} passed "
            "on as **kwargs. Give any such arguments to load_from_checkpoint on that class."
        )
    # Building the layers draws random numbers, which opening a file should not use up.
    with torch.random.fork_rng(devices=[]):
        foreign = {name: restore_any(given[name]) for name in given.keys() - our_parameters(kind)}
        model = kind(**given | foreign)
        model.load_state_dict(checkpoint["state_dict"])
    return model.eval()


def own_model(model: Any, *, name: str, example: str) -> SequenceModel:
    """Copy a model for another to hold, or make it from a checkpoint's settings."""
    if isinstance(model, dict) and "class_path" in model:
        return find_class(model["class_path"], SequenceModel)(**model.get("init_args", {}))
    return deepcopy(restore(model, SequenceModel, name=name, example=example))


def save_chosen_model(trainer: Trainer, model: LightningModule, path: Path) -> None:
    """Write the best checkpoint with the model's gallery, or else the model. All ranks call it."""
    if not (best := best_checkpoint(trainer)):
        trainer.save_checkpoint(path, weights_only=True)
    elif trainer.is_global_zero and not isinstance(model, Model):
        write_bytes(path, Path(best).read_bytes())
    elif trainer.is_global_zero:
        checkpoint = read_checkpoint(best)
        chosen, own = pop_fitted(checkpoint["state_dict"]), pop_fitted(model.state_dict())
        assert chosen is not None
        checkpoint["state_dict"] |= fitted_entries(replace(chosen, gallery=(own or chosen).gallery))
        write_checkpoint(checkpoint, path)
