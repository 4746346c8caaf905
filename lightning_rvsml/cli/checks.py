"""Mistakes in a command's options that Lightning would report late, obscurely or not at all."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_rvsml.cli.inspection import summary
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.outputs import real_path
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.streams import StreamDataModule
from lightning_rvsml.models.loading import own_model
from lightning_rvsml.training.settings import describe


def check_not_an_input(destination: str | Path, data: Any) -> None:
    """Refuse to replace a file that is read, even if it looks like an earlier output."""
    path = real_path(destination)
    if not path.exists():
        return
    for name in ("train", "clips", "val", "test", "predict", "negatives", "events"):
        source = getattr(data, name, None)
        if isinstance(source, str | Path) and path.is_relative_to(real_path(source)):
            raise InputError(f"--output would overwrite a file of {source}. Give it another name.")


def check_front_unchanged(model: LightningModule, checkpoint: dict[str, Any]) -> None:
    """Refuse options that change the fitted model in front of a saved classifier."""
    if (saved := checkpoint.get("hyper_parameters", {}).get("rvsml")) is not None:
        # Rebuilt, so that it has the options that were added since it was saved.
        saved = describe(own_model(saved, name="rvsml", example="LinearRVSML()"))
    if model.hparams.get("rvsml") != saved:
        raise InputError(
            "The model in front of a saved classifier is fitted and stays as it is. Leave out "
            "either the --model.rvsml options or --ckpt_path."
        )


class DataSummary(Callback):
    """Prints the training data's summary, so that a stray column shows, and checks monitors."""

    def setup(self, trainer: Any, pl_module: LightningModule, stage: str) -> None:
        data = trainer.datamodule
        if stage != "fit" or not isinstance(data, BaseDataModule) or "gallery" not in data.splits:
            return
        _check_monitors(trainer, "val" in data.splits)
        split, noun, classes = data.splits["gallery"], "training sequences", None
        if isinstance(data, StreamDataModule):
            noun, classes = (
                "training recordings",
                [s[2] for own in split.member_events() for s in own],
            )
        if trainer.is_global_zero:
            names, step = data.feature_names, data.step
            print(summary(split, names, data.columns, noun, labels=classes, step=step))


def _check_monitors(trainer: Trainer, validates: bool) -> None:
    for callback in trainer.early_stopping_callbacks + trainer.checkpoint_callbacks:
        monitor = getattr(callback, "monitor", None) or ""
        if monitor.startswith("val/") and not validates:
            raise InputError(
                f"{type(callback).__name__} monitors {monitor}, but nothing is held out for "
                "validation. Add --data.val_fraction 0.2."
            )
