"""One validation, test or prediction, from its batches to its outcome."""

import math
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences, concatenate
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.retrieval.calibration import Calibration
from lightning_rvsml.retrieval.editing import without_validation
from lightning_rvsml.retrieval.evaluation import Evaluator, Outcome
from lightning_rvsml.retrieval.own_sequences import OwnSequences
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.batches import labelled, states_lengths
from lightning_rvsml.training.source import own_data


class Positions:
    """Numbers the sequences of a user's loader, of which the ranks take turns to get one."""

    def __init__(self, trainer: Trainer) -> None:
        self._ranks, self._count = workarounds.ranks_of(trainer), 0

    def next(self, count: int) -> Tensor:
        self._count += count
        return torch.arange(self._count - count, self._count) * self._ranks.count + self._ranks.own


class Scoring:
    """Searches the training set of our DataModule if there is one, and else the model's own.

    A gallery that `enroll` or `forget` has changed is always the one searched.
    """

    def __init__(
        self, trainer: Trainer, stage: str, predictor: Predictor, k: int, by_scores: bool
    ) -> None:
        self._trainer, self._stage, self._predictor, self._k = trainer, stage, predictor, k
        self._ranks, self._positions = workarounds.ranks_of(trainer), Positions(trainer)
        state, data = predictor.state, own_data(trainer, "validate" if stage == "val" else stage)
        self._queries = None if data is None else data.split(stage)
        self._padded = data is not None and data.may_be_padded(data.split(stage))
        if data is None:
            gallery = state.searched_gallery()
        else:
            state.check_split(data.split(stage), stage, data.feature_names)
            gallery = gallery_for(stage, data, state)
            by_scores = by_scores and gallery is not data.splits.get("enroll")
            if trainer.state.fn != "fit" and "gallery" in data.splits and state.enrolled is None:
                _say_if_another_gallery(data.splits["gallery"], state)
        scored, classes = match_classes(state.classes, gallery.classes)
        self._scored = scored if by_scores else None
        # Held-out sequences calibrate the model, unless those of an ensemble's own have.
        fitting = trainer.state.fn == "fit" and not trainer.sanity_checking
        self._calibrates = fitting and state.transfer_calibration is None
        self._gallery = replace(gallery, classes=classes) if by_scores else gallery
        self._own = own_sequences(stage, data, gallery, state)
        self._evaluator: Evaluator | None = None
        self._seen: list[tuple[Tensor, Sequences, list[Label]]] = []

    def add(self, batch: Any) -> None:
        # Made in the first step, so that the gallery gets the queries' autocast, and the
        # buffers that DDP broadcasts there.
        self._evaluator = self._evaluator or Evaluator(
            self._predictor.embedder.for_search(),
            self._predictor.measure,
            self._gallery,
            self._k,
            self._ranks,
            self._scored,
            self._predictor.fusion,
            self._predictor.state.has_new_classes(self._gallery),
            self._calibrates,
            self._own,
        )
        if self._queries and not isinstance(batch, Batch):
            raise InputError("A DataModule of this package must give its own kind of Batch.")
        if self._queries:
            batch = batch.unrounded or batch
            sequences = batch.sequences
            if self._padded:
                sequences = self._predictor.state.unpadded(sequences)
            self._evaluator.update(Batch(sequences, batch.labels, batch.indices))
        else:
            self._evaluator.update(self._numbered(batch))

    def calibration(self) -> Calibration | None:
        """Every rank must call this."""
        return self._evaluator.calibration() if self._evaluator and self._calibrates else None

    def outcome(self) -> Outcome:
        assert self._evaluator is not None
        report, queries, gallery = self._evaluator.report(), self._queries, self._gallery
        if queries is None:
            positions, parts, labels = zip(*self._ranks.gather(self._seen), strict=True)
            order = torch.cat(positions).argsort()
            found = [one for some in labels for one in some]
            queries = SequenceSet.of(concatenate(parts)[order], [found[i] for i in order.tolist()])
            queries = queries.relabelled(gallery.classes)
            report = replace(report, indices=torch.arange(len(order)), labels=queries.labels)
            gallery = replace(gallery, classes=queries.classes)
        if absent := sorted(set(queries.labels.tolist()) - set(gallery.labels.tolist())):
            warn(
                f"The training set has none of {[gallery.classes[i] for i in absent]}. Those "
                f"{self._stage} sequences count as wrong, and are left out of MAP."
            )
        return Outcome(report, queries, gallery, self._own)

    def _numbered(self, batch: Any) -> Batch:
        """A batch of a user's loader, less the repeats that give every rank equally many."""
        sequences, labels = labelled(batch)
        if not states_lengths(batch):
            sequences = self._predictor.state.unpadded(sequences)
        self._predictor.state.checked(sequences, self._stage)
        positions = self._positions.next(len(labels))
        count = int((positions < self._size()).sum())
        sequences, labels, positions = sequences[:count], labels[:count], positions[:count]
        kept = sequences.with_frames(sequences.frames.cpu().clone())
        self._seen.append((positions, kept, labels))
        return Batch(sequences, match_classes(labels, self._gallery.classes)[0], positions)

    def _size(self) -> float:
        trainer = self._trainer
        loader: Any = trainer.val_dataloaders if self._stage == "val" else trainer.test_dataloaders
        loader = loader[0] if isinstance(loader, list | tuple) else loader
        shared = isinstance(loader, DataLoader) and isinstance(loader.sampler, DistributedSampler)
        return len(loader.sampler.dataset) if shared else math.inf


def gallery_for(stage: str, data: BaseDataModule, state: FittedState | None) -> SequenceSet:
    """What a validation or a test searches. Its labels count in the DataModule's classes."""
    name = "val_gallery" if stage == "val" else "enroll" if "enroll" in data.splits else "gallery"
    if state is None or (state.enrolled is None and name in data.splits):
        return data.split(name)
    gallery = state.searched_gallery()
    if stage == "val" and "train" in data.splits:
        gallery = without_validation(
            state, {*data.split("gallery").ids} - {*data.split("train").ids}
        )
    return gallery.relabelled(data.classes)


def own_sequences(
    stage: str, data: BaseDataModule | None, gallery: SequenceSet, state: FittedState | None
) -> OwnSequences | None:
    """Make what recognises the queries in a gallery, unless a DataModule has parted the two."""
    if data is not None and any(gallery is split for split in data.splits.values()):
        parted = stage == "test" or data.split(stage).source is gallery.source
        return None if parted else OwnSequences(gallery)
    whole = state is not None and len(gallery) == len(state.stored_gallery())
    return OwnSequences(gallery, state.held_out if state and whole else None)


def check_predictable(data: BaseDataModule, state: FittedState) -> None:
    state.check_split(data.predict_split(), "predict", data.feature_names)
    if "enroll" in data.splits and state.enrolled is None:
        raise InputError(
            "This protocol tests on classes that the model does not know yet. Score it with test, "
            "or first enroll the DataModule's splits['enroll']."
        )


def _say_if_another_gallery(searched: SequenceSet, state: FittedState) -> None:
    own, classes = state.gallery, searched.present_classes()
    more = match_classes(classes, state.classes)[1][len(state.classes) :]
    if (
        more
        or len(classes) < len(state.classes)
        or (own and not own.lengths.equal(searched.lengths))
    ):
        warn(
            f"This searches the DataModule's training set as the gallery: {len(searched):,} "
            f"sequences of {len(classes)} classes. The model was fitted on other data, of "
            f"{len(state.classes)} classes, and predict searches that. To score what predict "
            "does, give a DataModule without train."
        )
