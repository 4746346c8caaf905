"""A command's wandb run: started in the command's folder, and always finished."""

import os
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger

from lightning_rvsml.callbacks.wandb_report import WandbReport, continue_run, wandb_loggers
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.training.wandb_workarounds import (
    default_wandb_settings,
    move_wandb_logger,
    wants_model,
)


class WandbRun:
    """Does nothing, and does not import wandb, unless the Trainer has a `WandbLogger`.

    With the checkpoint of a fit that is `resumed`, it continues that fit's run.
    """

    def __init__(self, trainer: Trainer, resumed: dict[str, Any] | None) -> None:
        self._run = None
        if not (loggers := wandb_loggers(trainer)):
            return
        import wandb

        logger, folder = loggers[0], Path(trainer.default_root_dir)
        # The folder did not exist when the logger was made, with "." by default. The path is
        # absolute because wandb's helper process keeps the working folder of its first run.
        home = folder if logger.save_dir in (None, ".") else Path(logger.save_dir or "")
        move_wandb_logger(logger, home.absolute())
        if "WANDB_CONSOLE" not in os.environ:  # what a command prints names files and groups
            default_wandb_settings(logger, console="off")
        if len(trainer.loggers) == 1:
            table = CSVLogger(folder, name="", version="")
            _ = table.experiment  # opened now, since it warns of a folder that is not empty
            trainer.loggers = [logger, table]
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        if not any(isinstance(callback, WandbReport) for callback in callbacks):
            callbacks.append(WandbReport(log_model=wants_model(logger)))
        continue_run(trainer, resumed or {})
        if trainer.is_global_zero:
            try:
                self._run = logger.experiment
            except wandb.Error as error:
                raise InputError(
                    f"wandb did not start: {error}\nRun wandb login, or set WANDB_MODE=offline to "
                    "keep the run on disk."
                ) from error

    def summarize(self, metrics: dict[str, float]) -> None:
        """Add the final metrics, since the plain measure and the folds are not logged."""
        if self._run is not None:
            self._run.summary.update(metrics)

    def finish(self, *, failed: bool) -> None:
        """End the run, or the next `WandbLogger` of this process would go on writing to it."""
        if self._run is not None:
            self._run.finish(exit_code=int(failed))
