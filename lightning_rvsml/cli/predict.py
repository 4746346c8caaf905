"""Collects what `rvsml predict` finds into one table."""

from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_rvsml.data.predictions import check_destination, write_predictions
from lightning_rvsml.retrieval.prediction import unless_novel
from lightning_rvsml.retrieval.predictor import Reject
from lightning_rvsml.training.loaders import own_data
from lightning_rvsml.training.workarounds import ranks_of


class PredictionTable(Callback):
    """Gathers every rank's predictions, and writes them as one table."""

    def __init__(self, destination: str | Path, reject: Reject | None, unknown: str) -> None:
        check_destination(destination)
        self.destination, self._reject, self._unknown = destination, reject or 0, unknown
        self._blocks: list[dict[str, Any]] = []

    def on_predict_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._threshold = pl_module.as_predictor().threshold(self._reject)

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        self._blocks.append({name: np.asarray(values) for name, values in outputs.items()})

    def on_predict_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        blocks = ranks_of(trainer).gather(self._blocks)
        if not trainer.is_global_zero:
            return
        found = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        indices, order = np.unique(found["indices"], return_index=True)
        found = {name: values[order] for name, values in found.items()}
        data, neighbors = own_data(trainer, "predict"), found.get("neighbors")
        ids = range(indices[-1] + 1) if data is None else data.predict_split().ids
        labels = found["labels"]
        if self._reject:
            labels = unless_novel(labels, found["novelty"] > self._threshold, [self._unknown])
        write_predictions(
            self.destination,
            ids=[ids[i] for i in indices],
            labels=labels,
            distances=found["distances"][:, 0],
            neighbor_ids=None if neighbors is None else pl_module.train_ids[neighbors],
            neighbor_labels=None if neighbors is None else pl_module.train_labels[neighbors],
            neighbor_distances=None if neighbors is None else found["distances"],
            confidence=found.get("confidence"),
            novelty=found.get("novelty"),
        )
