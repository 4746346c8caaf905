"""Sending a figure wherever a Trainer keeps its results."""

import io
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import MLFlowLogger, TensorBoardLogger, WandbLogger

from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.plots.canvas import as_png

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def picture_loggers(trainer: Trainer) -> list[Any]:
    """List the Trainer's loggers that take pictures."""
    kinds = WandbLogger | TensorBoardLogger | MLFlowLogger
    return [logger for logger in trainer.loggers if isinstance(logger, kinds)]


def log_figure(trainer: Trainer, name: str, figure: "Figure") -> None:
    """Log a figure to each wandb, TensorBoard and MLflow logger, on rank 0.

    Without any, it is saved in `default_root_dir/figures`, where "val/confusion" becomes
    `val_confusion.png` and replaces an earlier figure of that name.
    """
    if not trainer.is_global_zero:
        return
    from PIL import Image

    # Rendered here, because the loggers' own conversions of figures go through pyplot.
    png = as_png(figure)
    loggers = picture_loggers(trainer)
    for logger in loggers:
        image = Image.open(io.BytesIO(png)).convert("RGB")
        if isinstance(logger, WandbLogger):
            logger.log_image(name, [image], step=trainer.global_step)
        elif isinstance(logger, MLFlowLogger):
            path = f"{name}/step_{trainer.global_step}.png"
            logger.experiment.log_image(logger.run_id, image, artifact_file=path)
        else:
            pixels = np.array(image)
            logger.experiment.add_image(name, pixels, trainer.global_step, dataformats="HWC")
    if not loggers:
        stem = re.sub(r"[^\w.-]+", "_", name)
        write_bytes(Path(trainer.default_root_dir, "figures", f"{stem}.png"), png)
