"""How sure a model can be of a label, and whether a sequence is like any that it knows."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.holdout import thin_out
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.index import check_search
from lightning_rvsml.retrieval.calibration import USUAL_SHARPNESS, Calibration, Evidence, calibrate
from lightning_rvsml.retrieval.comparison import Comparison, query_blocks
from lightning_rvsml.retrieval.encoded_gallery import EncodedGallery
from lightning_rvsml.retrieval.fusion import FusedGallery
from lightning_rvsml.retrieval.index import Index
from lightning_rvsml.retrieval.ranking import vote
from lightning_rvsml.retrieval.unlearned import unlearned_gallery

_MOST_LEFT_OUT = 300  # sequences of the gallery that search the others
_MOST_UNLEARNED = 2000  # sequences that the unlearned distance searches


@dataclass(frozen=True)
class Verdict:
    """The outcome for a block of queries. Classes count in the model's current ones."""

    winners: Tensor
    probabilities: Tensor
    distances: Tensor  # to the `neighbors`, or else to the nearest virtual sequence
    neighbors: Tensor | None
    novelty: Tensor | None  # unless that takes another search


class Judge:
    """Calibrates on sequences that the model has not learned from. There are three cases.

    - A model that cannot learn its gallery by heart lets each sequence of it search the others.
    - Another has a calibration from the sequences that its fit held out.
    - If there were none, novelty is measured by a distance that has learned nothing.
    """

    def __init__(self, index: Index, memorizes: bool) -> None:
        self.index, self._state = index, index.state
        self._searches_itself = not memorizes and index.state.gallery is not None
        self._stored = index.state.current_calibration()
        self._trusts_model = self._searches_itself or self._stored is not None

    def verdicts(
        self, queries: Sequences, k: int, shortlist: int | None, reported: int
    ) -> Iterator[Verdict]:
        """The k nearest vote, and at least `reported` of them are listed."""
        gallery, split = self.index.searched, self._state.searched_gallery()
        check_search(k, shortlist, len(split))
        for batch in query_blocks(queries, len(split)):
            found = gallery.compare(batch, shortlist)
            distances, neighbors = found.nearest(max(k, min(reported, len(split))))
            winners = vote(split.labels[neighbors[:, :k]])
            evidence, novelty = _evidence(found, split), None
            if self._trusts_model:
                seen = evidence if self._hidden is None else _evidence(found, split, self._hidden)
                novelty = seen.novelty
            chances = evidence.probabilities(self._sharpness, winners)
            yield Verdict(winners, chances, distances, neighbors, novelty)

    def virtual_verdicts(self, queries: Sequences) -> Iterator[Verdict]:
        for evidence, distances in self._to_virtual(queries):
            nearest, winners = distances.min(1)
            novelty = evidence.novelty if self._state.gallery is None else None
            chances = evidence.probabilities(USUAL_SHARPNESS, winners)
            yield Verdict(winners, chances, nearest[:, None], None, novelty)

    def novelty(self, queries: Sequences, shortlist: int | None = None) -> Tensor:
        if self._state.gallery is None:
            return torch.cat([evidence.novelty for evidence, _ in self._to_virtual(queries)])
        if not self._trusts_model:
            gallery, split = self._unlearned
            found = (gallery.compare(batch) for batch in query_blocks(queries, len(split)))
            return torch.cat([_evidence(one, split).novelty for one in found])
        own, split = self._own
        found = (own.compare(batch, shortlist) for batch in query_blocks(queries, len(split)))
        return torch.cat([_evidence(one, split, self._hidden).novelty for one in found])

    def threshold(self, reject: float) -> float:
        """The novelty above which a sequence is turned away."""
        if self._state.gallery is None:
            raise InputError(
                "reject needs the training sequences, and this model was saved without them. Use "
                "the final checkpoint of a fit with keep_gallery=True."
            )
        if self._searches_itself:
            calibration = self._own_calibration
        else:
            calibration = self._stored or self._unlearned_calibration
        if calibration is None:
            raise InputError(
                "reject cannot tell how far apart the sequences of one class lie, since no class "
                "has two different ones. Enroll a second example of each."
            )
        return calibration.threshold(reject)

    def _to_virtual(self, queries: Sequences) -> Iterator[tuple[Evidence, Tensor]]:
        virtual = self.index.virtual
        for distances, lengths in virtual.class_distances(queries):
            yield Evidence.of([virtual.opinion(distances, lengths)], distances.shape[1]), distances

    @cached_property
    def _sharpness(self) -> float:
        calibration = self._stored
        if self._searches_itself:
            with suppress(InputError):  # max_run may allow every query, but not every pair
                calibration = self._own_calibration
        return calibration.sharpness if calibration else USUAL_SHARPNESS

    @cached_property
    def _hidden(self) -> Tensor | None:
        """Validation sequences lie scattered, and would make any stranger look familiar."""
        held, labels = self._state.held_out, self._state.searched_gallery().labels
        if held is None or self._searches_itself:
            return None
        return held & torch.isin(labels, labels[~held])

    @property
    def _own(self) -> tuple[EncodedGallery | FusedGallery, SequenceSet]:
        return self.index.searched, self._state.searched_gallery()

    @cached_property
    def _own_calibration(self) -> Calibration | None:
        return _leave_each_out(*self._own)

    @cached_property
    def _unlearned(self) -> tuple[EncodedGallery, SequenceSet]:
        split = self._state.searched_gallery()
        kept = thin_out(split.labels.numpy(), _MOST_UNLEARNED, 0)
        kept[len(split) - (self._state.enrolled or 0) :] = True
        return unlearned_gallery(split := split.subset(kept)), split

    @cached_property
    def _unlearned_calibration(self) -> Calibration | None:
        return _leave_each_out(*self._unlearned)


def _evidence(found: Comparison, split: SequenceSet, hidden: Tensor | None = None) -> Evidence:
    classes = len(split.classes)
    return Evidence.of(found.by_class(split.labels, classes, hidden), classes)


def _leave_each_out(
    gallery: EncodedGallery | FusedGallery, split: SequenceSet
) -> Calibration | None:
    """Sequences search those of other groups or, where that meets no class, all others."""
    chosen = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))
    chosen, alone = chosen[:_MOST_LEFT_OUT], torch.arange(len(split))
    divisions = [alone] if split.groups is None else [_group_numbers(split.groups), alone]
    samples: list[list[Tensor]] = [[] for _ in divisions]
    for batch in query_blocks(split.take(chosen).sequences, len(split)):
        members, found = chosen[batch.indices], gallery.compare(batch)
        for groups, rows in zip(divisions, samples, strict=True):
            evidence = _evidence(found, split, groups[members, None] == groups)
            rows.append(evidence.sample(split.labels[members]))
    return next(filter(None, map(calibrate, samples)), None)


def _group_numbers(groups: np.ndarray) -> Tensor:
    """Enrolled sequences have an empty name, and each is a group of its own."""
    numbers = np.unique(groups, return_inverse=True)[1]
    return torch.from_numpy(
        np.where(groups.astype(str) == "", -1 - np.arange(len(groups)), numbers)
    )
