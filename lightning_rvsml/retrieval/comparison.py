"""What a search finds out about a block of queries, beyond their nearest neighbours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences, blocks
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.index import Neighbors, smallest
from lightning_rvsml.measures.soft_dtw import SoftDTW

_DISTANCES_AT_ONCE = 1 << 22
_FLOOR = 1e-6  # of the frames' variance; below it, rounding would decide a logarithm


@dataclass(frozen=True)
class LogDistances:
    """The logarithms of one view's distances, each (queries, compared sequences or classes)."""

    ranking: Tensor  # the logarithms by which the view ranks
    per_frame: Tensor  # the same, made independent of the lengths
    floor: float  # added to each distance per frame before the logarithm
    weight: float = 1.0  # in probabilities and novelty, beside other views

    def by_class(self, labels: Tensor, classes: int) -> "LogDistances":
        """Keep the nearest of each class, or inf for a class that was not compared."""
        ranking, per_frame = (
            nearest_by_class(logs, labels, classes).double()
            for logs in (self.ranking, self.per_frame)
        )
        return replace(self, ranking=ranking, per_frame=per_frame)

    def without(self, hidden: Tensor) -> "LogDistances":
        """Set the distances that the mask `hidden` marks to infinity."""
        ranking = self.ranking.masked_fill(hidden, torch.inf)
        per_frame = self.per_frame.masked_fill(hidden, torch.inf)
        return replace(self, ranking=ranking, per_frame=per_frame)


@dataclass(frozen=True)
class Comparison:
    """The distances from queries to a whole gallery, or to each one's row of `candidates`."""

    distances: Tensor  # (queries, compared sequences)
    log_distances: Sequence[LogDistances]  # one for each view
    candidates: Tensor | None = None
    encoded: Sequences | None = None  # the encoded queries, if there is only one view

    def nearest(self, k: int) -> Neighbors:
        """Find the (queries, k) nearest of the compared sequences, as positions in the gallery."""
        distances, chosen = smallest(self.distances, k)
        indices = chosen if self.candidates is None else self.candidates.gather(1, chosen)
        return Neighbors(distances, indices)

    def without(self, hidden: Tensor) -> "Comparison":
        """Set the distances that the mask `hidden` marks to infinity."""
        distances = self.distances.masked_fill(hidden, torch.inf)
        logs = [one.without(hidden) for one in self.log_distances]
        return replace(self, distances=distances, log_distances=logs)

    def by_class(
        self, labels: Tensor, classes: int, hidden: Tensor | None = None
    ) -> list[LogDistances]:
        """Give each view's (queries, classes) distances to the nearest of each class.

        Args:
            labels: The class of each sequence of the whole gallery.
            classes: How many classes there are.
            hidden: What is skipped: a mask of (gallery,) or (queries, gallery).
        """
        chosen = ... if self.candidates is None else self.candidates
        seen = self if hidden is None else self.without(hidden[chosen])
        return [logs.by_class(labels[chosen], classes) for logs in seen.log_distances]


def nearest_by_class(distances: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Reduce (queries, sequences) to (queries, classes), with inf for a class that has none."""
    absent = distances.new_full((len(distances), classes), torch.inf)
    return absent.scatter_reduce(1, labels.expand_as(distances), distances, "amin")


def sums_frames(measure: Measure) -> bool:
    """Tell whether distances grow with the lengths. A transport plan adds up to 1 instead."""
    return isinstance(measure, DTW | SoftDTW)


def floor_for(encoded: Sequences) -> float:
    """Give the small constant that is added to distances before their logarithm is taken."""
    sample = encoded.frames[:: 1 + len(encoded.frames) // 4096].double()
    return _FLOOR * (float(sample.var(0, correction=0).sum()) or 1.0)


def query_blocks(
    queries: Sequences, compared: int, frames: int = FRAMES_PER_BLOCK
) -> Iterator[Batch]:
    """Split queries into batches that fit in memory with `compared` distances for each query."""
    for part in blocks(queries.lengths, frames):
        for rows in torch.arange(part.start, part.stop).split(1 + _DISTANCES_AT_ONCE // compared):
            yield Batch(queries[int(rows[0]) : int(rows[-1]) + 1], rows, rows)
