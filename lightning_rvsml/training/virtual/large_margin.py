"""Large-margin virtual sequences."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.virtual.base import Targets, VirtualSequences

_QUERIES_AT_ONCE = 128


@dataclass(frozen=True, kw_only=True)
class LargeMargin(VirtualSequences):
    """Each sequence goes to the nearest of a few members of its class that lie far from others.

    Finding them takes the distance between every two training sequences, a block at a time.
    A class in which no member has positive margins uses the one with the best average margin.
    """

    def generate(self, training: TrainingData, measure: Measure) -> Targets:
        sequences = training.take(torch.arange(len(training.labels)))
        smallest, average, mean_distance = _margins(sequences, training.labels, measure)
        chosen: list[int] = []
        index = torch.empty_like(training.labels)
        for class_index in range(len(training.classes)):
            members = training.members(class_index)
            ranked = members[average[members].argsort(descending=True, stable=True)]
            candidates = ranked[(smallest[ranked] > 0) & (average[ranked] > 0)]
            candidates = candidates if len(candidates) else ranked[:1]
            targets = candidates[_spread_out(sequences[candidates], measure, mean_distance / 2)]
            nearest = measure.nearest(sequences[members], sequences[targets])[1][:, 0]
            index[members] = len(chosen) + nearest
            chosen += targets.tolist()
        return Targets(Bank(sequences[chosen], training.labels[chosen]), index)


def _margins(
    sequences: Sequences, labels: Tensor, measure: Measure
) -> tuple[Tensor, Tensor, float]:
    """Compute each sequence's smallest and average margin, and the mean distance of all pairs."""
    count, gallery = len(sequences), measure.index(sequences)
    smallest, average, total = [], [], 0.0
    for start in range(0, count, _QUERIES_AT_ONCE):
        block = slice(start, start + _QUERIES_AT_ONCE)
        distances = gallery.distances(sequences[block]).double()
        other = labels[block, None] != labels
        same = ~other
        same.diagonal(start).fill_(False)
        least, mean = [], []
        for mask in (other, same):
            least.append(distances.where(mask, torch.inf).amin(1))
            mean.append((distances * mask).sum(1) / mask.sum(1).clamp_min(1))
        smallest.append(least[0] - least[1])
        average.append(mean[0] - mean[1])
        total += float(distances[other | same].sum())
    return torch.cat(smallest), torch.cat(average), total / max(1, count * (count - 1))


def _spread_out(candidates: Sequences, measure: Measure, threshold: float) -> list[int]:
    """Take candidates in order, each only if it is beyond `threshold` from all taken before."""
    gallery = measure.index(candidates, as_rows=True)
    still_open, taken = torch.ones(len(candidates), dtype=torch.bool), []
    while still_open.any():
        best = int(still_open.nonzero()[0])
        taken.append(best)
        still_open &= gallery.distances(candidates[best : best + 1])[0] > threshold
        still_open[best] = False
    return taken
