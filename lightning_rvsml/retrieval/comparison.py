"""What a search finds out about a block of queries, beyond their nearest neighbours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences, blocks
from lightning_rvsml.measures.index import smallest

_DISTANCES_AT_ONCE = 1 << 22
_FLOOR = 1e-6  # of the frames' variance; below it, rounding would decide a logarithm


@dataclass(frozen=True)
class Opinion:
    """One model's distances, as logarithms of (queries, compared sequences or classes)."""

    logs: Tensor  # by which it ranks
    per_frame: Tensor  # the same, made independent of the lengths
    floor: float  # that was added to each distance per frame
    say: float = 1.0  # in confidence and novelty, beside other models

    def by_class(self, labels: Tensor, classes: int) -> "Opinion":
        """The nearest of each class; inf for a class that was not compared."""

        def least(logs: Tensor) -> Tensor:
            absent = logs.new_full((len(logs), classes), torch.inf)
            return absent.scatter_reduce(1, labels.expand_as(logs), logs, "amin").double()

        return Opinion(least(self.logs), least(self.per_frame), self.floor, self.say)

    def without(self, hidden: Tensor) -> "Opinion":
        logs, per_frame = (t.masked_fill(hidden, torch.inf) for t in (self.logs, self.per_frame))
        return Opinion(logs, per_frame, self.floor, self.say)


@dataclass(frozen=True)
class Comparison:
    """The distances from queries to a whole gallery, or to each one's row of `candidates`."""

    distances: Tensor
    opinions: Sequence[Opinion]
    candidates: Tensor | None = None

    def nearest(self, k: int) -> tuple[Tensor, Tensor]:
        """Distances, and positions in the gallery."""
        distances, chosen = smallest(self.distances, k)
        return distances, chosen if self.candidates is None else self.candidates.gather(1, chosen)

    def without(self, hidden: Tensor) -> "Comparison":
        """Make the distances in a mask of their shape infinite."""
        opinions = [opinion.without(hidden) for opinion in self.opinions]
        return Comparison(self.distances.masked_fill(hidden, torch.inf), opinions, self.candidates)

    def by_class(self, labels: Tensor, classes: int, hidden: Tensor | None = None) -> list[Opinion]:
        """`labels` and `hidden` describe the whole gallery; the second may differ by query."""
        chosen = ... if self.candidates is None else self.candidates
        seen = (
            self.opinions if hidden is None else [x.without(hidden[chosen]) for x in self.opinions]
        )
        return [opinion.by_class(labels[chosen], classes) for opinion in seen]


def floor_for(encoded: Sequences) -> float:
    """What is added to distances from these sequences before a logarithm is taken."""
    sample = encoded.frames[:: 1 + len(encoded.frames) // 4096].double()
    return _FLOOR * (float(sample.var(0, correction=0).sum()) or 1.0)


def query_blocks(queries: Sequences, compared: int) -> Iterator[Batch]:
    """So that neither the encoded frames nor their distances to so many take much memory."""
    for part in blocks(queries.lengths, FRAMES_PER_BLOCK):
        for rows in torch.arange(part.start, part.stop).split(1 + _DISTANCES_AT_ONCE // compared):
            yield Batch(queries[int(rows[0]) : int(rows[-1]) + 1], rows, rows)
