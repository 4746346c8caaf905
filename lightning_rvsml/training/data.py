"""The training set of one fit, and what a model learns about it beforehand."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from lightning_rvsml.core.front import Front
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.outliers import usual_range_of, warn_of_outliers_in
from lightning_rvsml.core.padding import ends_without_zeros
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.descriptions import ClassPhrases
from lightning_rvsml.encoders.embedder import Encode
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer

if TYPE_CHECKING:
    from lightning_rvsml.data.base import BaseDataModule

_SAMPLED = 64  # sequences


def _as_given(sequences: Sequences) -> Sequences:
    return sequences


@dataclass(frozen=True)
class TrainingData:
    """The whole training set, from a DataModule of ours or from one pass over a loader."""

    datamodule: "BaseDataModule"
    split: SequenceSet  # what is learned from; its classes are the model's
    gallery: SequenceSet  # the same, with the sequences that are held out for validation
    indexed: bool  # whether a batch's indices are positions in `split`
    ranks: Ranks
    normalizer: Encode = _as_given  # until the model has fitted its own
    raw: "TrainingData | None" = None  # the same before `front`
    front: Front | None = None

    @classmethod
    def of(cls, datamodule: "BaseDataModule", indexed: bool, ranks: Ranks) -> "TrainingData":
        """Take the splits of a DataModule that is set up, and drop classes without sequences."""
        classes = datamodule.split("gallery").present_classes()
        train, gallery = (datamodule.split(n).relabelled(classes) for n in ("train", "gallery"))
        return cls(datamodule, train, gallery, indexed, ranks)

    def through(self, front: Front | None) -> "TrainingData":
        """Give the frames that a model's front makes of the data."""
        if not front:
            return self
        found = TrainingData.of(self.datamodule.through(front), self.indexed, self.ranks)
        return replace(found, raw=self, front=front)

    @property
    def classes(self) -> list[Label]:
        return self.split.classes

    @property
    def labels(self) -> Tensor:
        """The position in `classes` of each training sequence."""
        return self.split.labels

    @property
    def seed(self) -> int:
        return self.datamodule.seed

    def members(self, class_index: int) -> Tensor:
        """Give the positions of a class's training sequences."""
        return (self.labels == class_index).nonzero()[:, 0]

    def take(self, members: Tensor) -> Sequences:
        """Read and normalise the training sequences at these positions."""
        return self.normalizer(self.split.take(members).sequences)

    def descriptions(self) -> ClassPhrases:
        """Give the phrases that describe the classes."""
        return self.datamodule.described()

    def restricted_to(self, part: SequenceSet) -> "TrainingData":
        """Give the same data with `part` as both the training set and the gallery."""
        return replace(self, split=part, gallery=part)

    def steps_per_epoch(self) -> int:
        """Count the batches in an epoch on one device."""
        return math.ceil(len(self.split) / self.datamodule.training_batch_size())

    def held_out(self) -> Tensor:
        """Mark the sequences of `gallery` that are not learned from."""
        return ~torch.isin(self.gallery.rows, self.split.rows)

    def schema(self, previous: Schema | None) -> Schema:
        """Describe the data. A fit that goes on from `previous` keeps the sizes of its layers."""
        raw, source = self.raw or self, self.gallery.source
        data = raw.datamodule
        if previous is not None:
            previous.check_set(raw.gallery, "train", data.feature_names)
            if previous.usual_range is None:  # a resume point of format 1 has none
                previous = replace(previous, usual_range=usual_range_of(self.gallery))
            return replace(previous, feature_names=data.feature_names, reading=data.reading)
        usual = usual_range_of(self.split)
        if self.gallery.raw is None:  # a user could do nothing about a front's
            warn_of_outliers_in(self.gallery, usual, "train", data.feature_names)
        trims = not data.continuous and data.zero_padding is not False
        trims = trims and not (self.front and self.front.takes_sound)
        ends = ends_without_zeros(raw.gallery.source, raw.gallery.rows) if trims else ()
        raw_shape = int(raw.split.lengths.median()), raw.gallery.source.features
        return Schema(
            classes=self.classes,
            features=source.features,
            feature_names=data.feature_names,
            dtype=source.frames.dtype,
            typical_length=int(self.split.lengths.median()),
            usual_range=usual,
            padded_ends=tuple(ends),
            reading=data.reading,
            step=data.step,
            raw_shape=raw_shape if self.front else None,
            front_settings=self.front.settings() if self.front else None,
            front=self.front,
        )

    def fit_normalizer(
        self, kind: Normalization, front: Encode, usual: Tensor | None
    ) -> Normalizer:
        """Fit a normalizer to what `front` makes of the sequences, whose range is `usual`."""
        train, first = self.split, self.split[0].sequences
        prepared = front(first)
        # A front step makes new features, whose range is not `usual`.
        if prepared is not first or usual is None:
            members = torch.arange(len(train))[:: 1 + len(train) // _SAMPLED]
            sample = front(train.take(members).sequences)
            usual = usual_range_of(SequenceSet.of(sample, [0] * len(sample)))
        normalizer = Normalizer(prepared.features, train.source.frames.dtype)
        chunks = (front(batch.sequences).frames for batch in train.batches(ranks=self.ranks))
        normalizer.fit(kind, chunks, usual, prepared.frames[0], self.ranks)
        return normalizer
