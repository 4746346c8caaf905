"""How sure a model can be of a label, and whether a sequence is like any that it knows."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.holdout import thin_out
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.index import check_search
from lightning_rvsml.retrieval.calibration import (
    USUAL_SHARPNESS,
    Calibration,
    ConfidenceScale,
    Evidence,
    fit_scale,
)
from lightning_rvsml.retrieval.comparison import Comparison, query_blocks
from lightning_rvsml.retrieval.decision import DecisionRule
from lightning_rvsml.retrieval.encodings import Encodings
from lightning_rvsml.retrieval.prediction import Prediction
from lightning_rvsml.retrieval.ranking import vote
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.unlearned import unlearned_search

_MOST_LEFT_OUT = 300  # sequences of the gallery that search the others
_MOST_UNLEARNED = 2000  # sequences that the unlearned distance searches


class Confidence:
    """Gives probabilities and novelty, calibrated on sequences that were not learned from.

    - If the model cannot memorise its gallery, the gallery calibrates by leave-one-out.
    - Otherwise the calibration comes from the sequences that the fit held out.
    - If none were held out, novelty is measured by plain DTW.
    """

    def __init__(self, encodings: Encodings, calibration: Calibration) -> None:
        self.encodings, self._gallery = encodings, encodings.gallery
        memorizes = any(view.memorizes for view in encodings.views)
        self._searches_itself = not memorizes and self._gallery.sequences is not None
        new_classes = self._gallery.has_new_classes()
        self._stored = calibration.transfer if new_classes else calibration.trained
        self._trusts_model = self._searches_itself or self._stored is not None

    def by_neighbors(
        self,
        queries: Sequences,
        k: int,
        shortlist: int | None,
        reported: int,
        rule: DecisionRule | None,
    ) -> Iterator[Prediction]:
        """Let the `k` nearest vote, block by block. Novelty is None if it takes another search."""
        search, gallery = self.encodings.search, self._gallery.searched()
        check_search(k, shortlist, len(gallery))
        for batch in query_blocks(queries, len(gallery)):
            found = search.compare(batch, shortlist)
            distances, neighbors = found.nearest(max(k, min(reported, len(gallery))))
            evidence, novelty = _evidence(found, gallery), None
            if self._trusts_model:
                seen = evidence if self._hidden is None else _evidence(found, gallery, self._hidden)
                novelty = seen.novelty
            if rule is None:
                winners = vote(gallery.labels[neighbors[:, :k]])
                chances = evidence.probabilities(self._sharpness, winners)
            else:
                scores = rule.by_neighbors(found.distances, gallery.labels, k, found.candidates)
                winners, chances = scores.argmax(1), rule.probabilities(scores)
            yield Prediction(gallery.classes, winners, distances, neighbors, chances, novelty)

    def by_virtual(self, queries: Sequences, rule: DecisionRule | None) -> Iterator[Prediction]:
        """Take the class of the nearest virtual sequence, block by block."""
        classes = self._gallery.classes
        for evidence, distances in self._to_virtual(queries):
            nearest, winners = distances.min(1)
            novelty = evidence.novelty if self._gallery.sequences is None else None
            if rule is None:
                chances = evidence.probabilities(USUAL_SHARPNESS, winners)
            else:
                scores = rule.by_class(distances)
                winners, chances = scores.argmax(1), rule.probabilities(scores)
            yield Prediction(classes, winners, nearest[:, None], None, chances, novelty)

    def novelty(self, queries: Sequences, shortlist: int | None = None) -> Tensor:
        """Give each query's distance from the nearest class."""
        if self._gallery.sequences is None:
            return torch.cat([evidence.novelty for evidence, _ in self._to_virtual(queries)])
        if self._trusts_model:
            search, hidden = self.encodings.search, self._hidden
        else:
            search, hidden, shortlist = self._unlearned, None, None
        found = (search.compare(batch, shortlist) for batch in query_blocks(queries, len(search)))
        return torch.cat([_evidence(one, search.gallery, hidden).novelty for one in found])

    def threshold(self, reject: float) -> float:
        """Give the novelty above which a sequence is rejected."""
        if self._gallery.sequences is None:
            raise InputError(
                "reject needs the training sequences, and this model was saved without them. Use "
                "the final checkpoint of a fit with keep_gallery=True."
            )
        scale = self._own_scale if self._searches_itself else self._stored or self._unlearned_scale
        if scale is None:
            raise InputError(
                "reject cannot tell how far apart the sequences of one class lie, since no class "
                "has two different ones. Enroll a second example of each."
            )
        return scale.threshold(reject)

    def _to_virtual(self, queries: Sequences) -> Iterator[tuple[Evidence, Tensor]]:
        virtual = self.encodings.virtual
        for distances, lengths in virtual.class_distances(queries):
            yield (
                Evidence.of([virtual.log_distances(distances, lengths)], distances.shape[1]),
                distances,
            )

    @cached_property
    def _sharpness(self) -> float:
        scale = self._stored
        if self._searches_itself:
            with suppress(InputError):  # max_run may allow every query, but not every pair
                scale = self._own_scale
        return scale.sharpness if scale else USUAL_SHARPNESS

    @cached_property
    def _hidden(self) -> Tensor | None:
        """Mark the validation sequences: they lie scattered, and make novel ones look familiar."""
        held, labels = self._gallery.held_out, self._gallery.searched().labels
        if held is None or not held.any() or self._searches_itself:
            return None
        return held & torch.isin(labels, labels[~held])

    @cached_property
    def _own_scale(self) -> ConfidenceScale | None:
        return _leave_each_out(self.encodings.search)

    @cached_property
    def _unlearned(self) -> GallerySearch:
        gallery = self._gallery.searched()
        kept = thin_out(gallery.labels.numpy(), _MOST_UNLEARNED, 0)
        kept[len(gallery) - (self._gallery.enrolled or 0) :] = True
        return unlearned_search(gallery.subset(kept))

    @cached_property
    def _unlearned_scale(self) -> ConfidenceScale | None:
        return _leave_each_out(self._unlearned)


def _evidence(found: Comparison, split: SequenceSet, hidden: Tensor | None = None) -> Evidence:
    classes = len(split.classes)
    return Evidence.of(found.by_class(split.labels, classes, hidden), classes)


def _leave_each_out(search: GallerySearch) -> ConfidenceScale | None:
    """Fit a scale by leaving out what belongs together, or else each sequence on its own."""
    split = search.gallery
    chosen = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))
    chosen, alone = chosen[:_MOST_LEFT_OUT], torch.arange(len(split))
    divisions = torch.from_numpy(split.units()), alone
    samples: list[list[Tensor]] = [[] for _ in divisions]
    for batch in query_blocks(split.take(chosen).sequences, len(split)):
        members, found = chosen[batch.indices], search.compare(batch)
        for groups, rows in zip(divisions, samples, strict=True):
            evidence = _evidence(found, split, groups[members, None] == groups)
            rows.append(evidence.sample(split.labels[members]))
    return next(filter(None, map(fit_scale, samples)), None)
