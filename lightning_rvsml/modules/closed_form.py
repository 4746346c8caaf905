"""One solve of Algorithm 1: sums over the aligned training set, then W."""

import torch
from torch import Tensor

from lightning_rvsml.data.split import Batch
from lightning_rvsml.distributed import is_mine
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.modules.alignments import Alignments
from lightning_rvsml.regression import NormalEquations
from lightning_rvsml.sequences import Sequences

_VALUES_AT_ONCE = 2**18  # keeps the float64 copies in cache


class Solve:
    """Counts every training sequence exactly once, whichever batches it is shown."""

    def __init__(self, alignments: Alignments, normalizer: Normalizer) -> None:
        self._alignments, self._normalizer = alignments, normalizer
        train = alignments.train
        self._equations = NormalEquations(train.source.features, alignments.bank.dimension)
        self._due = is_mine(torch.arange(len(train)))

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
            frames = self._normalizer(Sequences.from_frames(raw.double(), [len(raw)])).frames
            correlation = self._alignments.bank.correlate(frames, weights, owners)
            self._equations.add(frames, weights.sum(1), correlation)

    def weight(self, beta: float) -> Tensor:
        """W. Sequences that no batch brought, as after a resume in mid-epoch, are added first."""
        if self._due.any():
            for batch in self._alignments.train.batches(own_share=True):
                self.add(batch)
        return self._equations.solve(beta * len(self._due))


def relative_change(new: Tensor, old: Tensor) -> float:
    return float((new - old).norm() / new.norm().clamp_min(torch.finfo(new.dtype).tiny))
