"""The plans between the training sequences and their virtual sequences."""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lightning_rvsml.core.sequences import (
    Sequences,
    frames_per_block,
    per_frame,
    sum_frames,
)
from lightning_rvsml.encoders.compact import triangular_factor
from lightning_rvsml.encoders.embedder import Encode, encode_batch
from lightning_rvsml.measures.base import Measure, Plans, align_batch
from lightning_rvsml.measures.starts import Start, start_plans
from lightning_rvsml.retrieval.bank import UnitBank, align_to_bank
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.plan_store import PlanStore
from lightning_rvsml.training.virtual.base import Targets


class Alignments:
    """The current plans, on the CPU. Every rank holds all of them, since samples change ranks.

    They live with the model, because state set on a dataset does not reach loader workers.
    `lengths` are those of the encoded sequences.
    """

    def __init__(self, data: TrainingData, targets: Targets, lengths: Tensor, start: Start) -> None:
        self.data, self.bank, self.index = data, targets.bank, targets.index
        self._lengths, self._start = lengths, start
        self._store: PlanStore | None = None  # the starting plans are cheaper to make than to keep
        self._warned = False

    @property
    def refreshed(self) -> bool:
        return self._store is not None

    def of(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Give the stacked (frames, width) plans at `indices`, and each row's virtual sequence."""
        plans = self._plans(self._store, indices)
        return plans.frames, per_frame(self.index[indices], plans.lengths)

    def current(self) -> Callable[[Tensor], Sequences]:
        """Give a function from indices to the current plans, which a refresh does not change."""
        return partial(self._plans, self._store)

    def refresh(
        self, encode: Encode, measure: Measure, weight: Tensor | None = None
    ) -> tuple[float, float]:
        """Solve Eq. 16 for every sequence, each rank for its own share.

        Returns the mean of <T, D> + R(T), and the mean share of a plan's mass that moved. A linear
        model gives its `weight` too, so that the frames of many classes need not be encoded.
        """
        found, totals, error = [], torch.zeros(2, dtype=torch.float64), 0.0
        for members, encoded, costs, plans in self._aligned(encode, measure, weight):
            new = encoded.with_frames(plans.weights.cpu())
            found.append((members, PlanStore.pack(new)))
            for terms in (plans.weights * costs, plans.regularizers):
                totals[0] += terms.cpu().sum(dtype=torch.float64)
            old = self._plans(self._store, members)
            totals[1] += (_shares(new) - _shares(old)).abs().sum() / 2
            error = max(error, plans.error)
        self._warned = self._warned or measure.warn_if_unconverged(error)
        indices, stores = zip(*self.data.ranks.gather(found), strict=True)
        self._store = PlanStore.join(stores, torch.cat(indices).argsort())
        objective, change = (self.data.ranks.sum(totals) / len(self.data.split)).tolist()
        return objective, change

    def state(self) -> dict[str, Any]:
        return {"layout": self._layout(), "store": self._store and self._store.state()}

    def restore(self, state: dict[str, Any]) -> bool:
        """Load saved plans, unless they were made for other sequences. Tell whether they loaded."""
        if state["layout"] != self._layout():
            return False
        self._store = state["store"] and PlanStore.from_state(state["store"])
        return True

    def _aligned(
        self, encode: Encode, measure: Measure, weight: Tensor | None
    ) -> Iterator[tuple[Tensor, Sequences, Tensor, Plans]]:
        bank, split, ranks = self.bank, self.data.split, self.data.ranks
        if weight is None or not isinstance(bank, UnitBank) or not _worth_compacting(bank, weight):
            for batch in split.batches(frames_per_block(bank.dimension), ranks):
                encoded = encode_batch(encode, batch)
                index = self.index[batch.indices]
                yield batch.indices, encoded, *align_to_bank(measure, bank, encoded, index)
            return
        dtype = torch.promote_types(weight.dtype, split.source.frames.dtype)
        weight = weight.detach().cpu().to(dtype).T.contiguous().T  # each column in one piece
        factor = triangular_factor(weight)
        for members in split.shares(frames_per_block(len(weight)), ranks):
            xs, index = self.data.normalizer(split.view(members)).to(weight), self.index[members]
            costs = bank.projected_costs(xs.frames, weight, factor, per_frame(index, xs.lengths))
            plans = align_batch(measure, xs.with_frames(costs), bank.lengths[index])
            yield members, xs, costs, plans

    def _layout(self) -> int:
        parts = [self._lengths, self.data.split.rows, self.index, self.bank.lengths]
        return zlib.crc32(torch.cat(parts).numpy().tobytes())

    def _plans(self, store: PlanStore | None, indices: Tensor) -> Sequences:
        if store is not None:
            return store.unpack(indices, self.bank.width)
        lengths, columns = self._lengths[indices], self.bank.lengths[self.index[indices]]
        return start_plans(self._start, lengths, columns, self.bank.width)


def _worth_compacting(bank: UnitBank, weight: Tensor) -> bool:
    return bank.is_large or (weight.is_cpu and bank.dimension > max(len(weight), 64))


def _shares(plans: Sequences) -> Tensor:
    """Divide each plan by its own mass."""
    return plans.frames / per_frame(sum_frames(plans, plans.frames.sum(1)), plans.lengths)[:, None]
