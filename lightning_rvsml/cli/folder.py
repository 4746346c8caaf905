"""The folder of one run."""

import json
import time
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.utilities import rank_zero_only

from lightning_rvsml.core.outputs import write_bytes
from lightning_rvsml.models.checkpoint.files import write_checkpoint
from lightning_rvsml.models.loading import save_chosen_model
from lightning_rvsml.models.migrations import with_header
from lightning_rvsml.training import workarounds


def create_folder(root: Path, name: str) -> Path:
    """Create a folder under `root` that no other run has. Only rank 0 writes to it."""
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{name}"
    if rank_zero_only.rank != 0:  # type: ignore[attr-defined]
        return root / stem
    root.mkdir(parents=True, exist_ok=True)
    for attempt in count(1):
        folder = root / (stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    return folder


def remove_if_empty(folder: Path) -> None:
    """Remove an empty folder, so that a mistake found early leaves nothing behind."""
    if folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()


def write_metrics(folder: Path, metrics: Mapping[str, float]) -> None:
    text = json.dumps(dict(sorted(metrics.items())), indent=2) + "\n"
    write_bytes(folder / "metrics.json", text.encode())


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes atomically. A kill could interrupt Lightning's copy from the temporary folder."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        if "://" in str(path):
            return super().save_checkpoint(checkpoint, path, storage_options)
        write_checkpoint(checkpoint, path)


class SaveConfig(Callback):
    """Writes config.yaml and hands the config to the loggers, once the data has been read."""

    def __init__(self, folder: Path, text: str) -> None:
        self._path, self._text = folder / "config.yaml", with_header(text)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.is_global_zero and not self._path.exists():
            write_bytes(self._path, self._text.encode())
            for logger in trainer.loggers:
                logger.log_hyperparams(yaml.safe_load(self._text))


class ResumePoint(Checkpoint):
    """Rewrites one file after each epoch, without the gallery: resuming reads the data anyway.

    In a single process, SIGTERM waits for the end of an optimizer step, which is saved too.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._terminated = path, False

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.world_size == 1:
            workarounds.on_sigterm(self._terminate)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if self._terminated and stepped and not trainer.is_last_batch:
            self.on_train_epoch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        with pl_module.saving_gallery(False):
            trainer.save_checkpoint(self._path, weights_only=False)
        if self._terminated:
            workarounds.stop_now()

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        workarounds.on_sigterm(workarounds.stop_now)
        if self._terminated:
            workarounds.stop_now()

    def _terminate(self, *_: Any) -> None:
        self._terminated = True


class SaveBeforeReports(Callback):
    """Writes the model as training ends, since a report to a logger may still fail or hang."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        save_chosen_model(trainer, pl_module, self._path)
