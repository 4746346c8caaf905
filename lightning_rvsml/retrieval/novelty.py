"""How far a sequence lies from the trained classes, and how far known sequences do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.retrieval.calibration import Calibration, ConfidenceScale, Evidence
from lightning_rvsml.retrieval.confidence import Confidence
from lightning_rvsml.retrieval.described_rivals import DescribedRivals
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.likeness import are_unlike
from lightning_rvsml.retrieval.rivals import Rivals
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.virtual_search import VirtualSearch

USUAL_SHARE = 0.05  # the `reject` at which reports are made
UNLIKE = 1000.0  # the least novelty of input that is unlike all training data, and its factor

Solved = tuple[VirtualSearch, ConfidenceScale | None]


class StandIn:
    """Fits a closed form to a gallery's training sequences, again only once those have changed."""

    def __init__(self, fit: Callable[[SequenceSet], Solved]) -> None:
        self._fit = fit
        self._last: tuple[list[Label], Solved] | None = None

    def of(self, gallery: Gallery) -> Solved:
        split = gallery.searched()
        if not (trained := split.subset(~gallery.enrolled_mask().numpy())):
            return self._fit(split)
        if self._last is None or self._last[0] != trained.ids:
            self._last = trained.ids, self._fit(trained.relabelled(trained.present_classes()))
        return self._last[1]


@dataclass(frozen=True)
class ByNeighbors:
    """Novelty is the distance per frame to the nearest class: the views' geometric mean."""

    search: GallerySearch
    weights: Sequence[float]  # of its views
    hidden: Tensor | None = None  # marks sequences of the gallery that do not count
    factor: float = 1.0

    def __call__(self, queries: Batch, shortlist: int | None) -> Tensor:
        labels, classes = self.search.gallery.labels, len(self.search.gallery.classes)
        by_class = self.search.compare(queries, shortlist).by_class(labels, classes, self.hidden)
        return self.factor * Evidence.of(by_class, classes, self.weights).novelty


@dataclass(frozen=True)
class ByVirtual:
    """Novelty is the distance per frame to the nearest virtual sequence."""

    search: VirtualSearch

    def __call__(self, queries: Batch, shortlist: int | None) -> Tensor:
        return self.search.log_distances(*self.search.compare(queries)).per_frame.amin(1).exp()


@dataclass(frozen=True)
class JointNovelty:
    """Joins the evidence of the learned space, of what was enrolled, and of the raw input."""

    space: ByNeighbors | ByVirtual
    rivals: Rivals
    described: DescribedRivals | None
    limits: Tensor | None
    shortlist: int | None = None

    def among_examples(self, queries: Batch) -> Tensor:
        """Give the (queries,) novelty among the classes that have sequences."""
        return self.space(queries, self.shortlist) * self._factors(queries).clamp_max(1)

    def __call__(self, queries: Batch) -> Tensor:
        found = self.among_examples(queries)
        if self.described is not None:
            found = self.described.novelty(queries, found)
        found = found * self._factors(queries).clamp_min(1)  # negatives favour no description
        if self.limits is None:
            return found
        return torch.where(are_unlike(queries.sequences, self.limits), UNLIKE * (1 + found), found)

    def _factors(self, queries: Batch) -> Tensor:
        if not self.rivals:
            return torch.ones(())
        return self.rivals.novelty_factors(self.rivals.logits(queries, self.shortlist))


class Novelty:
    """Measures novelty in a learned space for which sequences that it has not learned are at hand.

    - A model that cannot memorise its gallery leaves out each of that in turn.
    - A closed form has the scores of the training sequences that it leaves out in turn.
    - An ensemble holds some out. It measures in the space that suits classes it has not learned.
    - Any other model has its validation sequences. Without them a closed form stands in for it.

    Args:
        confidence: Has the encoded gallery of the trained classes.
        calibration: The scales from the fit.
        stand_in: Fits a closed form.
    """

    def __init__(
        self, confidence: Confidence, calibration: Calibration, stand_in: StandIn | None
    ) -> None:
        self.confidence, self._calibration, self._stand_in = confidence, calibration, stand_in

    @property
    def space(self) -> ByNeighbors | ByVirtual:
        """What computes the (queries,) novelties."""
        return self._chosen[0]

    def scale(self) -> ConfidenceScale:
        """Give the novelties of known sequences, or raise an InputError if there are none."""
        if self.confidence.encodings.gallery.sequences is None:
            raise InputError(
                "reject needs the training sequences, and this model was saved without them. Use "
                "the final checkpoint of a fit with keep_gallery=True."
            )
        scale = self.confidence.own_scale if self.confidence.searches_itself else self._chosen[1]
        if scale is None:
            raise InputError(
                "reject cannot tell how far apart the sequences of one class lie, since no class "
                "has two different ones. Enroll a second example of each."
            )
        return scale

    @cached_property
    def _chosen(self) -> tuple[ByNeighbors | ByVirtual, ConfidenceScale | None]:
        encodings, stored = self.confidence.encodings, self._calibration
        if encodings.gallery.sequences is None:
            return ByVirtual(encodings.virtual), None
        views = [view for view in encodings.views if view.weight]
        if self.confidence.searches_itself:
            return ByNeighbors(encodings.search, [one.confidence_weight for one in views]), None
        if stored.scores is not None:
            return ByVirtual(encodings.virtual), stored.scores
        if stored.transfer is not None:
            weights = [one.novelty_weight for one in views]
            return ByNeighbors(encodings.transfer, weights, self._validation()), stored.transfer
        if stored.trained is not None or self._stand_in is None:
            weights = [one.confidence_weight for one in views]
            return ByNeighbors(encodings.search, weights, self._validation()), stored.trained
        search, scale = self._stand_in.of(encodings.gallery)
        return ByVirtual(search), scale

    def _validation(self) -> Tensor | None:
        """Mark the validation sequences: they lie scattered, and make novel ones look familiar."""
        gallery = self.confidence.encodings.gallery
        held, labels = gallery.held_out, gallery.searched().labels
        return None if held is None or not held.any() else held & torch.isin(labels, labels[~held])
