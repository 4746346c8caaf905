"""One solve of Algorithm 1: sums over the aligned training set, then W."""

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import Sequences, per_frame
from lightning_rvsml.encoders.embedder import Encode
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.objectives.regression import NormalEquations

_VALUES_AT_ONCE = 2**18  # keeps the float64 copies in cache


class Solve:
    """Counts every training sequence exactly once, whichever batches it is shown.

    A refresh moves few frames of a DTW plan. So a solve takes over the sums of the finished solve
    `before` it, and adds only what has changed. That holds while no hook alters a batch's frames.
    """

    def __init__(self, alignments: Alignments, before: "Solve | None" = None) -> None:
        self.alignments, self._data = alignments, alignments.data
        self.plans, self.altered = alignments.current(), False
        self._start(None if before is None or before.altered else before)

    def add(self, batch: Batch) -> None:
        """Add the sequences of a batch that this solve has not counted yet."""
        batch = batch.select(self._due[batch.indices])
        if not len(batch):
            return
        if not self.altered:
            given, own = batch.sequences.frames, self._data.split.view(batch.indices).frames
            self.altered = given.dtype != own.dtype or not np.array_equal(
                given.detach().cpu().numpy(), own.detach().cpu().numpy()
            )
            if self.altered and self._counted is not None:
                self._start(None)
        self._count(batch)

    def weight(self, beta: float) -> Tensor:
        """Solve for W, (features, dimension), after adding any sequences that no batch brought."""
        if self._due.any():
            for batch in self._data.split.batches(ranks=self._data.ranks):
                due = self._due[batch.indices]
                if due.any():
                    self._count(batch.select(due))
        return self.equations.solve(beta * len(self._due), self._data.ranks)

    def _start(self, before: "Solve | None") -> None:
        train = self._data.split
        sizes = train.source.features, self.alignments.bank.dimension
        self.equations: NormalEquations = before.equations if before else NormalEquations(*sizes)
        self._counted = before.plans if before else None
        self._due = self._data.ranks.owns(torch.arange(len(train)))

    def _count(self, batch: Batch) -> None:
        self._due[batch.indices] = False
        plans, source = self.plans(batch.indices), batch.sequences.frames.cpu()
        change = plans.frames.double()
        if self._counted is not None:
            change = change - self._counted(batch.indices).frames
        which = per_frame(self.alignments.index[batch.indices], plans.lengths)
        changed, step = change.any(1).nonzero()[:, 0], max(_VALUES_AT_ONCE // source.shape[1], 256)
        for rows in changed.split(step) if len(changed) else ():
            raw, weights = source.index_select(0, rows).double(), change[rows]
            frames = self._data.normalizer(Sequences.from_frames(raw, [len(raw)])).frames
            correlation = self.alignments.bank.correlate(frames, weights, which[rows])
            self.equations.add(frames, weights.sum(1), correlation)


def alternate(
    solve: Solve, measure: Measure, beta: float, tol: float, refreshes: int
) -> tuple[Tensor, Solve]:
    """Run Algorithm 1 without a Trainer. Give W, (features, dimension), and the last solve."""
    alignments, weight = solve.alignments, solve.weight(beta)
    for _ in range(refreshes):
        alignments.refresh(projection(alignments.data, weight), measure, weight)
        solve = Solve(alignments, solve)
        previous, weight = weight, solve.weight(beta)
        if relative_change(weight, previous) <= tol:
            break
    return weight, solve


def projection(data: TrainingData, weight: Tensor) -> Encode:
    """Make the function that normalises raw sequences and multiplies them by `weight`."""
    return lambda xs: xs.with_frames(data.normalizer(xs).frames @ weight.to(xs.frames))


def relative_change(new: Tensor, old: Tensor) -> float:
    """Compute the norm of `new - old` as a fraction of the norm of `new`."""
    return float((new - old).norm() / new.norm().clamp_min(torch.finfo(new.dtype).tiny))
