"""The weights of an ensemble's members, from sequences that none of them has learned from."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK
from lightning_rvsml.retrieval.calibration import ConfidenceScale, Evidence, fit_scale
from lightning_rvsml.retrieval.comparison import LogDistances
from lightning_rvsml.retrieval.search import EncodedGallery
from lightning_rvsml.retrieval.views import View
from lightning_rvsml.training.objectives.oversampling import refilled

_HELD_OUT = 0.25
_MOST_QUERIES = 500
_MOST_SEARCHED = 4000
_STEPS, _RATE = 80, 0.1


class HeldOut:
    """Divides a training set into `queries` and the `rest`, as its `division` allows."""

    def __init__(self, train: SequenceSet, seed: int) -> None:
        fraction = min(_HELD_OUT, _MOST_QUERIES / len(train))
        self.rest, held = train.split(fraction, seed)
        self._train, self._held = train, ~torch.isin(train.rows, self.rest.rows)
        self.queries = held.thinned(2 * _MOST_QUERIES, seed)  # a group may be large
        self._searched = self.rest.thinned(_MOST_SEARCHED, seed)

    def without_queries(self, batch: Batch, *, indexed: bool) -> Batch:
        """Replace a batch's held-out sequences by others; all of them, unless it is `indexed`."""
        kept = ~self._held[batch.indices] if indexed else torch.zeros(len(batch), dtype=torch.bool)
        if kept.all():
            return batch
        choices = (~self._held).nonzero()[:, 0]
        others = self._train.take(choices[torch.randint(len(choices), [int((~kept).sum())])])
        return refilled(batch, kept, others)

    def class_distances(self, view: View, ranks: Ranks, new_classes: bool = False) -> LogDistances:
        """Compute a view's (queries, classes) distances to the nearest of each class."""
        gallery = EncodedGallery(view, self._searched, new_classes)
        labels, classes = self._searched.labels, len(self._train.classes)
        found = torch.zeros(len(self.queries), classes, dtype=torch.float64)
        for batch in self.queries.batches(FRAMES_PER_BLOCK, ranks):
            found[batch.indices] = gallery.compare(batch).by_class(labels, classes)[0].ranking
        found = ranks.sum(found)
        return LogDistances(found, found, gallery.floor, view.confidence_weight)

    def scale(
        self, by_class: Sequence[LogDistances], shares: Sequence[float] = ()
    ) -> ConfidenceScale | None:
        """Fit a scale to the views' `class_distances`, weighed as in `Evidence.of`."""
        evidence = Evidence.of(by_class, len(self._train.classes), shares)
        return fit_scale([evidence.sample(self.queries.labels)])


def stacked_weights(distances: Tensor, labels: Tensor, priors: Sequence[float]) -> list[float]:
    """Find weights under which a softmax over the classes fits the labels, near the `priors`.

    `distances` are the (members, queries, classes) logarithms. The weights add up to 1.
    """
    with torch.inference_mode(False), torch.enable_grad():
        prior = distances.new_tensor(priors)
        logs = distances.new_zeros(1 + len(prior), requires_grad=True)  # a sharpness, then factors
        optimizer = torch.optim.Adam([logs], _RATE)
        for _ in range(_STEPS):
            fused = torch.tensordot(prior * logs[1:].exp(), distances, 1)
            misfit = cross_entropy(-(logs[0] + 1).exp() * fused, labels, reduction="sum")
            optimizer.zero_grad()
            (misfit + logs.square().sum() / 2).backward()
            optimizer.step()
    weights = prior * logs.detach()[1:].exp()
    return (weights / weights.sum()).tolist()
