"""From a checkpoint to its model, and from a fit to the checkpoint that counts."""

import os
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from lightning_rvsml.core.construction import constructors, our_parameters
from lightning_rvsml.core.errors import warn
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.checkpoint.class_paths import find_class
from lightning_rvsml.models.checkpoint.files import (
    find_checkpoint,
    model_config,
    read_checkpoint,
    write_checkpoint,
)
from lightning_rvsml.models.checkpoint.origin import Origins
from lightning_rvsml.models.checkpoint.settings import restore, restore_any
from lightning_rvsml.models.checkpoint.state_dict import pop_state, state_entries


def load(path: str | os.PathLike[str], *, encoder: Encoder | None = None) -> SequenceModel:
    """The model in a checkpoint or a run's folder, on the CPU and in eval mode.

    The file is read weights-only, so it cannot run code. If the model uses a measure, an encoder
    or a layer of your own, import its class first.

    Args:
        path: The checkpoint or the folder.
        encoder: The encoder as it was before training, for a network whose structure a
            checkpoint cannot hold. The weights come from the checkpoint.
    """
    origins = Origins()
    origins.remember(find_checkpoint(path))
    checkpoint = read_checkpoint(path)
    config = model_config(checkpoint)
    given = config["init_args"] | ({} if encoder is None else {"encoder": encoder})
    kind = find_class(config["class_path"], SequenceModel)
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
    state, model.origins = model.fitted_state, origins
    # Format 1 has the reading options only beside the model, where `save` would lose them.
    if state and state.reading is None and "FileDataModule" in checkpoint:
        reading = Options.among(checkpoint["FileDataModule"]).changed()
        model.fitted_state = replace(state, reading=reading)
    return model.eval()


def own_model(model: Any, *, name: str, example: str) -> SequenceModel:
    """A copy of a model that another holds. From a checkpoint's settings, it restores its parts."""
    if isinstance(model, dict) and "class_path" in model:
        return find_class(model["class_path"], SequenceModel)(**model.get("init_args", {}))
    return deepcopy(restore(model, SequenceModel, name=name, example=example))


def best_checkpoint(trainer: Trainer) -> str:
    """Its path, if a metric chooses one; else empty."""
    chooser = trainer.checkpoint_callback
    return (
        chooser.best_model_path if isinstance(chooser, ModelCheckpoint) and chooser.monitor else ""
    )


def save_chosen_model(trainer: Trainer, model: SequenceModel, path: Path) -> None:
    """The best checkpoint, or else the model as it is, with its gallery. All ranks take part."""
    if not (best := best_checkpoint(trainer)):
        trainer.save_checkpoint(path, weights_only=True)
    elif trainer.is_global_zero:
        checkpoint = read_checkpoint(best)
        weights = checkpoint["state_dict"]
        chosen = pop_state(weights, "")
        assert chosen is not None
        own = pop_state(model.state_dict(), "") or chosen
        weights |= state_entries(chosen.with_gallery_of(own), "")
        write_checkpoint(checkpoint, path)
