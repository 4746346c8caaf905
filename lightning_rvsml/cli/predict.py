"""Collects what `rvsml predict` finds into one table."""

from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_rvsml.data.predictions import check_destination, write_predictions
from lightning_rvsml.distributed import gathered


class PredictionTable(Callback):
    def __init__(self, destination: str | Path) -> None:
        check_destination(destination)
        self.destination = destination
        self._blocks: list[dict[str, Any]] = []

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        self._blocks.append({name: np.asarray(values) for name, values in outputs.items()})

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        blocks = [block for share in gathered(self._blocks) for block in share]
        if not trainer.is_global_zero:
            return
        found = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        indices, order = np.unique(found["indices"], return_index=True)
        found = {name: values[order] for name, values in found.items()}
        ids, neighbors = pl_module._data().predict_split().ids, found.get("neighbors")
        write_predictions(
            self.destination,
            ids=[ids[i] for i in indices],
            labels=found["labels"],
            distances=found["distances"][:, 0],
            neighbor_ids=None if neighbors is None else pl_module.train_ids[neighbors],
            neighbor_labels=None if neighbors is None else pl_module.train_labels[neighbors],
            neighbor_distances=None if neighbors is None else found["distances"],
        )
