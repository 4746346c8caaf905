"""One solve of Algorithm 1: sums over the aligned training set, then W."""

import torch
from torch import Tensor

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.core.split import Batch
from lightning_rvsml.objectives.alignments import Alignments
from lightning_rvsml.objectives.regression import NormalEquations

_VALUES_AT_ONCE = 2**18  # keeps the float64 copies in cache


class Solve:
    """Counts every training sequence exactly once, whichever batches it is shown."""

    def __init__(self, alignments: Alignments) -> None:
        self._alignments, self._data, train = alignments, alignments.data, alignments.data.split
        self._equations = NormalEquations(train.source.features, alignments.bank.dimension)
        self._due = self._data.ranks.owns(torch.arange(len(train)))

    def add(self, batch: Batch) -> None:
        batch = batch.select(self._due[batch.indices])
        if not len(batch):
            return
        self._due[batch.indices] = False
        plans, which = self._alignments.of(batch.indices)
        step = max(_VALUES_AT_ONCE // batch.sequences.features, 256)
        pieces = (
            part.split(step) for part in (batch.sequences.frames.cpu(), plans.double(), which)
        )
        for raw, weights, owners in zip(*pieces, strict=True):
            frames = self._data.normalizer(Sequences.from_frames(raw.double(), [len(raw)])).frames
            correlation = self._alignments.bank.correlate(frames, weights, owners)
            self._equations.add(frames, weights.sum(1), correlation)

    def weight(self, beta: float) -> Tensor:
        """W. Sequences that no batch brought, as after a resume in mid-epoch, are added first."""
        if self._due.any():
            for batch in self._data.split.batches(ranks=self._data.ranks):
                self.add(batch)
        return self._equations.solve(beta * len(self._due), self._data.ranks)


def relative_change(new: Tensor, old: Tensor) -> float:
    return float((new - old).norm() / new.norm().clamp_min(torch.finfo(new.dtype).tiny))
