"""The batches of `Trainer.predict`."""

from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.queries import read_raw
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.batches import LengthsCheck, states_lengths, unlabelled
from lightning_rvsml.training.loaders import own_data


class Positions:
    """Numbers the sequences of a user's loader, which the ranks receive in turn."""

    def __init__(self, trainer: Trainer) -> None:
        self._ranks, self._count = workarounds.ranks_of(trainer), 0

    def next(self, count: int) -> Tensor:
        self._count += count
        return torch.arange(self._count - count, self._count) * self._ranks.count + self._ranks.own


class PredictionBatches:
    """Checks what a Trainer is to predict against the predictor's schema."""

    def __init__(self, trainer: Trainer, predictor: Predictor) -> None:
        self._schema, self._positions = predictor.schema, Positions(trainer)
        self.lengths = LengthsCheck()
        self._data = data = own_data(trainer, "predict")
        if data is None:
            return
        self._schema.check_set(data.predict_split(), "predict", data.feature_names)
        if "enroll" in data.splits and not predictor.gallery.is_edited:
            raise InputError(
                "This protocol tests on classes that the model does not know yet. Score it with "
                "test, or first enroll the DataModule's splits['enroll']."
            )

    def read(self, batch: Any) -> tuple[Sequences, Tensor]:
        """Give the frames that the model works on, and the sequences' positions in the data."""
        sequences, data = unlabelled(batch, self.lengths), self._data
        if data.may_be_padded(data.predict_split()) if data else not states_lengths(batch):
            sequences = self._schema.unpadded(sequences)
        if data is None or not isinstance(batch, Batch):
            checked = read_raw(self._schema, sequences, "batch")[0]
            sequences = checked if self._schema.front else sequences
        indices = (
            batch.indices if isinstance(batch, Batch) else self._positions.next(len(sequences))
        )
        return self._schema.through_front(sequences), indices
