"""The one evaluator: scores any views by searching a gallery."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_rvsml.core.ranks import ALONE, Ranks
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences
from lightning_rvsml.encoders.embedder import Embedder, Encode
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.retrieval.calibration import ConfidenceScale, Evidence, fit_scale
from lightning_rvsml.retrieval.comparison import Comparison
from lightning_rvsml.retrieval.decision import DecisionRule
from lightning_rvsml.retrieval.known_distances import KnownDistances
from lightning_rvsml.retrieval.own_sequences import OwnSequences
from lightning_rvsml.retrieval.ranking import average_precisions, knn_labels
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.views import View

NEIGHBORS_REPORTED = 5
_COLUMNS = ("indices", "labels", "predicted", "average_precisions", "neighbors", "distances")


@dataclass(frozen=True)
class Evaluation:
    """The result for each query that was scored. Labels are positions in `gallery.classes`."""

    indices: Tensor  # positions among the queries, ascending
    labels: Tensor
    predicted: Tensor
    average_precisions: Tensor  # NaN where the gallery lacks the query's class
    neighbors: Tensor  # (queries, up to NEIGHBORS_REPORTED) positions in the gallery
    distances: Tensor  # to those neighbours
    queries: SequenceSet
    gallery: SequenceSet
    own: OwnSequences | None = None  # keeps a query from finding itself

    def select(self, mask: Tensor) -> "Evaluation":
        """Keep the rows that a mask marks."""
        return replace(self, **{name: vars(self)[name][mask] for name in _COLUMNS})

    def scores(self) -> dict[str, float]:
        """Give the `accuracy` and the `map`, as fractions."""
        return {
            "accuracy": float((self.predicted == self.labels).double().mean()),
            "map": float(self.average_precisions.double().nanmean().nan_to_num()),
        }


@dataclass
class Evaluator:
    """Ranks a gallery for blocks of queries. With several ranks, each scores its own share."""

    search: GallerySearch
    k: int = 1  # neighbours that vote
    ranks: Ranks = ALONE
    own: OwnSequences | None = None  # recognises the queries that must not find themselves
    scored: Tensor | None = None  # set if class scores decide: the label of each score
    calibrates: bool = False
    known: KnownDistances | None = None
    rule: DecisionRule | None = None  # set if some classes are favoured
    decide: Callable[[Sequences, Tensor | None], Tensor] | None = None  # also gets what is hidden

    def __post_init__(self) -> None:
        self._samples: list[Tensor] = []
        self._blocks: list[tuple[Tensor, ...]] = []

    def update(self, batch: Batch) -> None:
        """Score a batch, whose labels are positions in the gallery's classes."""
        batch = batch.select(self.ranks.owns(batch.indices))
        if not len(batch):
            return
        labels, gallery = batch.labels.cpu(), self.search.gallery
        found = self.search.compare(batch, known=self.known)
        if self.calibrates:  # before hiding anything, so that `sample` can recognise copies
            by_class = found.by_class(gallery.labels, len(gallery.classes))
            self._samples.append(Evidence.of(by_class, len(gallery.labels.unique())).sample(labels))
        hidden = None if self.own is None else self.own.hidden(batch.sequences)
        if hidden is not None and hidden.any():
            found = found.without(hidden)
        nearest, neighbors = found.nearest(min(NEIGHBORS_REPORTED, len(gallery)))
        predicted = self.decide(batch.sequences, hidden) if self.decide else self._predicted(found)
        precisions = average_precisions(found.distances, labels, gallery.labels, hidden)
        self._blocks.append((batch.indices, labels, predicted, precisions, neighbors, nearest))

    def scale(self) -> ConfidenceScale | None:
        """Fit a scale to the queries, if it `calibrates`. Every rank must call this."""
        return fit_scale(self.ranks.gather(self._samples)) if self.calibrates else None

    def evaluation(self, queries: SequenceSet) -> Evaluation:
        """Gather the results of all batches of `queries`. Every rank must call this."""
        columns = [torch.cat(one) for one in zip(*self.ranks.gather(self._blocks), strict=True)]
        order = columns[0].argsort()
        ordered = {name: column[order] for name, column in zip(_COLUMNS, columns, strict=True)}
        return Evaluation(**ordered, queries=queries, gallery=self.search.gallery, own=self.own)

    def _predicted(self, found: Comparison) -> Tensor:
        labels = self.search.gallery.labels
        if self.scored is not None and found.encoded is not None:
            scores = found.encoded.frames.cpu()
            if self.rule is not None:  # it takes the squared distances to the unit vectors
                scores = self.rule.by_class(scores.square().sum(1, keepdim=True) + 1 - 2 * scores)
            return self.scored[scores.argmax(1)]
        voted = knn_labels(found.distances, labels, self.k)  # which also checks k
        if self.rule is None:
            return voted
        return self.rule.by_neighbors(found.distances, labels, self.k).argmax(1)


def evaluator_for(
    encode: Encode,
    measure: Measure,
    gallery: SequenceSet,
    k: int = 1,
    ranks: Ranks = ALONE,
    own: OwnSequences | None = None,
    device: torch.device | None = None,
) -> Evaluator:
    """Make the evaluator of any function from raw sequences to those that `measure` compares."""
    views = [View(Embedder.of(encode, device), measure)]
    return Evaluator(GallerySearch(views, gallery), k, ranks, own)


def evaluate(
    encode: Encode,
    measure: Measure,
    gallery: SequenceSet,
    queries: SequenceSet,
    k: int = 1,
    ranks: Ranks = ALONE,
    own: OwnSequences | None = None,
    device: torch.device | None = None,
) -> Evaluation:
    """Score all of `queries`, which share the gallery's classes, as `evaluator_for` sets it up."""
    evaluator = evaluator_for(encode, measure, gallery, k, ranks, own, device)
    for batch in queries.batches(FRAMES_PER_BLOCK):
        evaluator.update(batch)
    return evaluator.evaluation(queries)
