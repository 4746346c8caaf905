"""One validation or test, from its batches to its evaluation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.labels import Label, class_indices, match_classes
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences, concatenate
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.queries import read_queries
from lightning_rvsml.retrieval.calibration import ConfidenceScale
from lightning_rvsml.retrieval.editing import without_validation
from lightning_rvsml.retrieval.evaluation import Evaluation, Evaluator
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.known_distances import KnownDistances
from lightning_rvsml.retrieval.own_sequences import OwnSequences
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.views import View
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.batches import LengthsCheck, labelled, own_batch, states_lengths
from lightning_rvsml.training.loaders import own_data
from lightning_rvsml.training.predicting import Positions


class Scoring(Protocol):
    """One validation or test."""

    stage: str  # "val" or "test"

    def add(self, batch: Any) -> None: ...

    def finish(self) -> Any:
        """Give the evaluation, whose `scores()` are logged. Every rank must call this."""


class GalleryScoring:
    """Searches the training set of our DataModule if there is one, and else the model's own.

    A gallery that `enroll` or `forget` has changed is always the one searched.

    Args:
        trainer: The Trainer that runs the stage.
        stage: "val" or "test".
        loader: Which of the stage's loaders gives the batches.
        predictor: What is scored.
        views: Its views, or ones that search as those do.
        k: How many neighbours vote.
        calibrate: Gets the scale that the queries suggest, if they are to calibrate the model.
        known: Distances that earlier validations of the fit have found.
    """

    def __init__(
        self,
        trainer: Trainer,
        stage: str,
        loader: int,
        predictor: Predictor,
        views: Sequence[View],
        k: int,
        calibrate: Callable[[ConfidenceScale], None] | None,
        known: KnownDistances | None,
    ) -> None:
        self._trainer, self.stage, self._predictor, self._k = trainer, stage, predictor, k
        self._loader, self._lengths = loader, LengthsCheck()
        self._views, self._calibrate, self._known = views, calibrate, known
        self._ranks, self._positions = workarounds.ranks_of(trainer), Positions(trainer)
        own, data = predictor.gallery, own_data(trainer, "validate" if stage == "val" else stage)
        if data is not None:
            predictor.schema.check_set(data.split(stage), stage, data.feature_names)
            data = data.through(predictor.schema.front)
        self._queries = None if data is None else data.split(stage)
        self._padded = data is not None and data.may_be_padded(data.split(stage))
        by_scores = predictor.decides_by_scores()
        if data is None:
            gallery = own.searched()
        else:
            gallery = gallery_for(stage, data, own)
            if trainer.state.fn == "validate" and "val" in data.divided:
                _check_not_learned(data, predictor)
            if trainer.state.fn != "fit" and "gallery" in data.splits and not own.is_edited:
                _warn_if_another_gallery(data.splits["gallery"], own)
        # Enrolled sequences take part in a way that only a predictor knows.
        self._deciding = None
        has_scores = by_scores or any(view.is_closed_form for view in predictor.views)
        if own.described is not None:  # its classes can be predicted, though they have no member
            gallery = replace(gallery, classes=match_classes(own.all_classes, gallery.classes)[1])
        if own.has_new_classes(gallery) or own.described or (has_scores and own.is_edited):
            self._deciding, by_scores = _searching(predictor, gallery), False
        scored, classes = match_classes(own.trained_classes, gallery.classes)
        self._scored = scored if by_scores else None
        self._gallery = replace(gallery, classes=classes) if by_scores else gallery
        self._own = own_sequences(stage, data, gallery, own)
        self._seen: list[tuple[Tensor, Sequences, list[Label]]] = []

    @cached_property
    def _evaluator(self) -> Evaluator:
        """The evaluator, made in the first step to get its autocast and DDP's broadcast buffers."""
        new_classes = self._predictor.gallery.has_new_classes(self._gallery)
        search = GallerySearch(self._views, self._gallery, new_classes)
        calibrates, preference = self._calibrate is not None, self._predictor.preference
        if self._deciding is not None:
            rule = None
        elif self._scored is None:
            rule = preference.for_neighbors(self._gallery, lambda: search)
        else:
            rule = preference.for_virtual()
        decide = None if self._deciding is None else self._decide
        options = self._own, self._scored, calibrates, self._known, rule, decide
        return Evaluator(search, self._k, self._ranks, *options)

    def _decide(self, queries: Sequences, hidden: Tensor | None) -> Tensor:
        """Label as the predictor does. A query that is in the gallery must do without itself."""
        assert self._deciding is not None

        def labels(predictor: Predictor, some: Sequences) -> Tensor:
            found = predictor.decide(some, self._k, None)
            return class_indices(found.classes, self._gallery.classes)[found.winners]

        found = labels(self._deciding, queries)
        for row in [] if hidden is None else hidden.any(1).nonzero()[:, 0].tolist():
            assert hidden is not None
            if not hidden[row].all():
                found[row] = labels(self._deciding.without(hidden[row]), queries[row : row + 1])
        return found

    def add(self, batch: Any) -> None:
        if self._queries is None:
            self._evaluator.update(self._numbered(batch))
            return
        batch, schema = own_batch(batch), self._predictor.schema
        sequences = schema.unpadded(batch.sequences) if self._padded else batch.sequences
        if schema.front:
            sequences = self._queries.take(batch.indices).sequences
        self._evaluator.update(Batch(sequences, batch.labels, batch.indices))

    def finish(self) -> Evaluation:
        self._lengths.finish(self._ranks)
        if self._calibrate is not None and (scale := self._evaluator.scale()):
            self._calibrate(scale)
        queries = self._queries or self._loaders_queries()
        evaluation, gallery = self._evaluator.evaluation(queries), self._gallery
        if self._queries is None:
            gallery = replace(gallery, classes=queries.classes)
            renumbered = {"indices": torch.arange(len(queries)), "labels": queries.labels}
            evaluation = replace(evaluation, gallery=gallery, **renumbered)  # type: ignore[arg-type]
        known = class_indices(self._predictor.gallery.descriptions, gallery.classes).tolist()
        if absent := sorted({*queries.labels.tolist()} - {*gallery.labels.tolist(), *known}):
            warn_of_absent([gallery.classes[i] for i in absent], self.stage)
        return evaluation

    def _loaders_queries(self) -> SequenceSet:
        """Collect what all ranks have got from a user's loader, in its order."""
        positions, parts, labels = zip(*self._ranks.gather(self._seen), strict=True)
        order, found = torch.cat(positions).argsort(), [one for some in labels for one in some]
        queries = SequenceSet.of(concatenate(parts)[order], [found[i] for i in order.tolist()])
        return queries.relabelled(self._gallery.classes)

    def _numbered(self, batch: Any) -> Batch:
        """Convert a user's batch, less the repeats that a DistributedSampler pads it with."""
        sequences, labels = labelled(batch, self._lengths)
        if not states_lengths(batch):
            sequences = self._predictor.schema.unpadded(sequences)
        sequences = read_queries(self._predictor.schema, sequences, self.stage)
        positions = self._positions.next(len(labels))
        count = int((positions < self._size()).sum())
        sequences, labels, positions = sequences[:count], labels[:count], positions[:count]
        kept = sequences.with_frames(sequences.frames.cpu().clone())
        self._seen.append((positions, kept, labels))
        return Batch(sequences, match_classes(labels, self._gallery.classes)[0], positions)

    def _size(self) -> float:
        loader = workarounds.running_loaders(self._trainer, self.stage)[self._loader]
        shared = isinstance(loader, DataLoader) and isinstance(loader.sampler, DistributedSampler)
        return len(loader.sampler.dataset) if shared else math.inf


def score_names(stage: str, scores: dict[str, float], loader: int, count: int) -> dict[str, float]:
    """Name the scores of one of a stage's `count` loaders, as Lightning would."""
    suffix = f"/dataloader_idx_{loader}" * (count > 1)
    return {f"{stage}/{name}{suffix}": value for name, value in scores.items()}


def warn_of_absent(classes: list[Label], stage: str) -> None:
    """Say what becomes of the queries whose classes the gallery lacks."""
    warn(
        f"The training set has none of {classes}. Those {stage} sequences count as wrong, and are "
        "left out of MAP."
    )


def _searching(predictor: Predictor, split: SequenceSet) -> Predictor:
    """Give the predictor whose gallery is `split`: a part of the edited one, or a DataModule's."""
    own = predictor.gallery
    if own.sequences is not None and split.source is own.sequences.source:
        return predictor.without(~torch.isin(own.sequences.rows, split.rows))
    gallery = Gallery(own.trained_classes, split.relabelled(split.present_classes()), 0)
    if not gallery.trained_mask().any():  # as if all were forgotten, and these then enrolled
        nothing = torch.zeros(0, dtype=torch.int64)
        sketches = {place: one.edited(nothing) for place, one in own.sketches.items()}
        gallery = replace(gallery, enrolled=len(split), sketches=sketches)
    return predictor.with_gallery(gallery)


def gallery_for(stage: str, data: BaseDataModule, model: Gallery | None) -> SequenceSet:
    """Give what a validation or a test searches, with labels in the DataModule's classes."""
    name = "val_gallery" if stage == "val" else "enroll" if "enroll" in data.splits else "gallery"
    if model is None or (not model.is_edited and name in data.splits):
        return data.split(name)
    gallery = model.searched()
    if stage == "val" and "train" in data.splits:
        gallery = without_validation(
            model, {*data.split("gallery").ids} - {*data.split("train").ids}
        )
    return gallery.relabelled(data.classes)


def own_sequences(
    stage: str, data: BaseDataModule | None, gallery: SequenceSet, model: Gallery | None
) -> OwnSequences | None:
    """Make the finder of queries within `gallery`, or None if the DataModule keeps them apart."""
    if data is not None and any(gallery is split for split in data.splits.values()):
        disjoint = stage == "test" or data.split(stage).source is gallery.source
        return None if disjoint else OwnSequences(gallery)
    whole = model is not None and len(gallery) == len(model.stored())
    return OwnSequences(gallery, model.held_out if model and whole else None)


def _check_not_learned(data: BaseDataModule, predictor: Predictor) -> None:
    """Refuse to validate by default on a part of the training set that the model has learned."""
    own, queries = predictor.gallery, data.split("val")
    if own.sequences is None or own.held_out is None or not predictor.views[0].memorizes:
        return
    sample = queries.take(torch.arange(len(queries))[:: 1 + len(queries) // 64]).sequences
    learned = OwnSequences(own.sequences.subset(~own.held_out.numpy())).hidden(sample).any(1)
    if learned.double().mean() <= 0.5:
        return
    problem = (
        "The model has learned from the sequences that validate it, so the score would flatter "
        "it. Give val, or use the val_fraction and the seed of a fit that held some out."
    )
    if data.val_fraction is None:
        raise InputError(problem)
    warn(problem)


def _warn_if_another_gallery(searched: SequenceSet, model: Gallery) -> None:
    own, classes = model.sequences, searched.present_classes()
    more = match_classes(classes, model.trained_classes)[1][len(model.trained_classes) :]
    if (
        more
        or len(classes) < len(model.trained_classes)
        or (own and not own.lengths.equal(searched.lengths))
    ):
        warn(
            f"This searches the DataModule's training set as the gallery: {len(searched):,} "
            f"sequences of {len(classes)} classes. The model was fitted on other data, of "
            f"{len(model.trained_classes)} classes, and predict searches that. To score what "
            "predict does, give a DataModule without train."
        )
