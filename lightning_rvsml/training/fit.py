"""The one way in which the command, the estimator and nested fits train a model."""

import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, TypeVar

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment

from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.training import workarounds

AnyModel = TypeVar("AnyModel", bound=LightningModule)

# A seeded fit borrows the process's random state, so fits in several threads take turns.
_FITTING = threading.RLock()


def new_trainer(**settings: Any) -> Trainer:
    """Make a Trainer. Without `max_epochs` or `max_steps`, the model chooses how long it trains."""
    if settings.get("max_epochs") is None and settings.get("max_steps", -1) < 0:
        callbacks = [*settings.get("callbacks", ()), workarounds.DefaultEpochs()]
        settings |= {"max_epochs": 1, "callbacks": callbacks}
    return Trainer(**settings)


def unrecorded_trainer(**settings: Any) -> Trainer:
    """Make a Trainer that logs nothing and writes no checkpoint, whatever the settings say."""
    callbacks = [one for one in settings.get("callbacks", ()) if not isinstance(one, Checkpoint)]
    unrecorded = {"logger": False, "enable_checkpointing": False, "callbacks": callbacks}
    return new_trainer(**settings | unrecorded)


def fit(model: LightningModule, data: Any, trainer: Trainer, resume: str | None = None) -> None:
    """Train, from the checkpoint `resume` if there is one.

    The model ends with the best checkpoint's weights if a metric chooses one, else with the last.
    """
    trainer.fit(model, data, ckpt_path=resume, weights_only=True)
    if best := best_checkpoint(trainer):
        # Only the first machine has the checkpoint file.
        own = [torch.load(best, "cpu", weights_only=True)] if trainer.is_global_zero else []
        [weights] = workarounds.ranks_of(trainer).gather([one["state_dict"] for one in own])
        model.load_state_dict(weights)


def fit_alone(
    model: LightningModule, data: BaseDataModule, *, seed: int | None = None, **settings: Any
) -> Trainer:
    """Train in this process and on one device, and leave no output and no trace in the process.

    Args:
        model: What is trained, in place. It ends in eval mode, without a Trainer.
        data: What it learns from.
        seed: For the fit's random numbers. Without one it draws from the caller's generators.
        **settings: Further arguments of the Trainer.
    """
    alone = {
        "devices": 1,
        "plugins": [LightningEnvironment()],  # also inside a cluster's job, or as one of its ranks
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    gpu = settings.get("accelerator") != "cpu"
    seeding = nullcontext() if seed is None else seeded(seed, gpu=gpu)
    with _FITTING, seeding, workarounds.lightning_contained():
        trainer = unrecorded_trainer(**alone | settings)
        fit(model, data, trainer)
    model.eval().trainer = None
    return trainer


def cross_validate(
    data: BaseDataModule, folds: int, start: Callable[[], tuple[AnyModel, Trainer]]
) -> Iterator[tuple[AnyModel, Trainer]]:
    """Fit a model for each fold. While the caller has it, that fold is the test set of `data`.

    Args:
        data: The DataModule whose training set is divided.
        folds: The number of folds. There are fewer if the data has fewer groups or sessions.
        start: Makes an unfitted model and its Trainer.
    """
    check_count("folds", folds, minimum=2)
    try:
        for fold in range(data.count_folds(folds)):
            model, trainer = start()
            data.use_fold(fold, folds)
            fit(model, data, trainer)
            yield model, trainer
    finally:
        data.use_fold(None)


def device_settings(device: torch.device) -> dict[str, Any]:
    """Give the arguments of a Trainer that runs on this one device."""
    return {"accelerator": device.type, "devices": [device.index] if device.type == "cuda" else 1}


def best_checkpoint(trainer: Trainer) -> str:
    """Give the path of the checkpoint that a metric has chosen, or "" if there is none."""
    chooser = trainer.checkpoint_callback
    chosen = isinstance(chooser, ModelCheckpoint) and chooser.monitor
    return vars(chooser)["best_model_path"] if chosen else ""
