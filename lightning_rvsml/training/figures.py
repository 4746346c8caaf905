"""Sending a figure wherever a Trainer keeps its results."""

import io
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.plots.canvas import as_png

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def log_figure(trainer: Trainer, name: str, figure: "Figure") -> None:
    """Log a figure to each wandb and TensorBoard logger, on rank 0.

    Without either, it is saved in `default_root_dir/figures`, where "val/confusion" becomes
    `val_confusion.png` and replaces an earlier figure of that name.
    """
    if not trainer.is_global_zero:
        return
    from PIL import Image

    # Rendered here, because the loggers' own conversions of figures go through pyplot.
    png = as_png(figure)
    loggers = [one for one in trainer.loggers if isinstance(one, WandbLogger | TensorBoardLogger)]
    for logger in loggers:
        image = Image.open(io.BytesIO(png)).convert("RGB")
        if isinstance(logger, WandbLogger):
            logger.log_image(name, [image], step=trainer.global_step)
        else:
            pixels = np.array(image)
            logger.experiment.add_image(name, pixels, trainer.global_step, dataformats="HWC")
    if not loggers:
        stem = re.sub(r"[^\w.-]+", "_", name)
        write_bytes(Path(trainer.default_root_dir, "figures", f"{stem}.png"), png)
