"""Where a Trainer's data comes from, and what a fit must know of it beforehand."""

import math
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.utils.data import DataLoader

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.labels import check_discrete, class_indices
from lightning_rvsml.core.outliers import usual_range_of, warn_of_outliers_in
from lightning_rvsml.core.padding import ends_without_zeros
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer
from lightning_rvsml.retrieval.embedder import Encode
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.batches import labelled
from lightning_rvsml.training.loaders import collect_training_set
from lightning_rvsml.training.objectives.base import TrainingData

_SAMPLED = 64  # sequences


def own_data(trainer: Trainer, stage: str) -> BaseDataModule | None:
    """The DataModule of this package whose batches a stage gets, if it gets any."""
    data, source = workarounds.datamodule_of(trainer), workarounds.source_of(trainer, stage)
    if not isinstance(data, BaseDataModule):
        return None
    split = source.dataset if isinstance(source, DataLoader) else None
    owned = source is data or (isinstance(split, SequenceSet) and split.classes is data.classes)
    return data if owned else None


@dataclass(frozen=True)
class TrainingSource:
    """The whole training set: a DataModule of ours, or what one pass over a loader gave."""

    data: BaseDataModule
    indexed: bool  # whether the batches are that DataModule's own
    ranks: Ranks

    @classmethod
    def find(cls, model: LightningModule, stage: str = "fit") -> "TrainingSource":
        data, ranks = own_data(model.trainer, stage), workarounds.ranks_of(model.trainer)
        return cls(data or collect_training_set(model, ranks), data is not None, ranks)

    @property
    def train(self) -> SequenceSet:
        return self.data.split("train")

    def restricted_to(self, part: SequenceSet) -> "TrainingSource":
        data = copy(self.data)
        data.splits = {"train": part, "gallery": part}
        return replace(self, data=data)

    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.train) / self.data.training_batch_size())

    def inspect(self, previous: FittedState | None, k: int, *, learns: bool) -> FittedState:
        """The state for a fit. One that goes on from `previous` keeps the sizes of its layers."""
        gallery, names = self.data.split("gallery"), self.data.feature_names
        if k > len(gallery):
            raise InputError(f"k is {k}, but there are {len(gallery)} sequences. Lower k.")
        classes, source = gallery.present_classes(), gallery.source
        gallery, unlearned = gallery.relabelled(classes), ~torch.isin(gallery.rows, self.train.rows)
        own: Any = {
            "held_out": unlearned if unlearned.any() else None,
            "reading": self.data.reading,
        }
        if previous is not None:
            previous.check_classes(classes)
            previous.check_split(gallery, "train", names)
            if previous.enrolled is not None:
                warn(
                    "A fit makes its training set the gallery, which undoes enroll and forget. "
                    "Call them again afterwards."
                )
            # A resumed fit gets its calibrations and its gate back from the checkpoint.
            own |= dict.fromkeys(["enrolled", "calibration", "transfer_calibration", "gate"])
            return replace(previous, feature_names=names, gallery=gallery, **own)
        if learns and len(classes) < 2:
            raise InputError(
                f"Every training sequence has the label {classes[0]!r}. That is one class, and "
                "learning takes at least two classes."
            )
        if learns:
            check_discrete(classes, len(gallery))
        length = int(self.train.lengths.median())
        usual = usual_range_of(self.train)
        warn_of_outliers_in(gallery, usual, "train", names)
        facts = classes, source.features, names, source.frames.dtype, length, gallery
        trims = not self.data.continuous and self.data.zero_padding is not False
        ends = ends_without_zeros(source, gallery.rows) if trims else []
        return FittedState(*facts, usual_range=usual, padded_ends=ends, **own)

    def normalizer(self, kind: Normalization, incoming: Encode, usual: Tensor | None) -> Normalizer:
        """Fitted on what `incoming` makes of the training sequences."""
        first = self.train[0].sequences
        origin = (brought := incoming(first)).frames[0]
        if brought is not first or usual is None:  # other features, which may depend on neighbours
            members = torch.arange(len(self.train))[:: 1 + len(self.train) // _SAMPLED]
            sample = incoming(self.train.take(members).sequences)
            usual = usual_range_of(SequenceSet.of(sample, [0] * len(sample)))
        normalizer = Normalizer(len(origin), self.train.source.frames.dtype)
        chunks = (incoming(one.sequences).frames for one in self.train.batches(ranks=self.ranks))
        normalizer.fit(kind, chunks, usual, origin, self.ranks)
        return normalizer

    def training_data(self, state: FittedState, normalizer: Normalizer) -> TrainingData:
        split = self.train.relabelled(state.classes)
        return TrainingData(split, normalizer, self.ranks, self.indexed, self.data.described)


def training_batch(batch: Any, data: TrainingData) -> Batch:
    """Any loader's batch, with labels on the CPU that count in the model's classes."""
    if data.indexed and isinstance(batch, Batch):
        return Batch(
            (batch.unrounded or batch).sequences, data.split.labels[batch.indices], batch.indices
        )
    if data.indexed:
        raise InputError("A DataModule of this package must give its own kind of Batch.")
    sequences, labels = labelled(batch)
    indices = class_indices(labels, data.split.classes)
    if (indices < 0).any():
        raise InputError(
            f"A batch has the label {labels[int(indices.argmin())]!r}, which the first pass over "
            "the loader did not. Every pass must hold every class."
        )
    return Batch(sequences, indices, indices.new_tensor(range(len(labels))))
