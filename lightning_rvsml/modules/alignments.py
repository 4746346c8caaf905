"""The plans between the training sequences and their virtual sequences."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.data.split import Split
from lightning_rvsml.distributed import summed
from lightning_rvsml.evaluation import Encode, encode_batch
from lightning_rvsml.losses import align_to_bank
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start, start_plans
from lightning_rvsml.sequences import Sequences, blocks, frame_rows, per_frame
from lightning_rvsml.virtual.base import Targets

_FRAMES_PER_BLOCK = 8192


@dataclass(frozen=True)
class Refresh:
    objective: float  # the mean of <T, D> + R(T)
    change: float  # the share of the plans' mass that moved, from 0 to 1


class Alignments:
    """One row of weights per encoded frame, on the CPU. Every rank holds all of them.

    They live with the model, because state set on a dataset does not reach loader workers.
    """

    def __init__(self, train: Split, targets: Targets, lengths: Tensor, start: Start) -> None:
        self.train, self.bank, self._index = train, targets.bank, targets.index
        weights = torch.empty(int(lengths.sum()), self.bank.width, dtype=train.source.frames.dtype)
        self.plans = Sequences.from_frames(weights, lengths)
        for block in blocks(lengths, _FRAMES_PER_BLOCK):
            part, columns = self.plans[block], self.bank.lengths[self._index[block]]
            part.frames.copy_(start_plans(start, part, columns, self.bank.width))
        self._warned = False

    def of(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """The stacked plans of these sequences, and the virtual sequence of each row."""
        plans = self.plans[indices]
        return plans.frames, per_frame(self._index[indices], plans.lengths)

    def refresh(self, encode: Encode, measure: Measure) -> Refresh:
        """Solve Eq. 16 for every sequence, each rank for its own share."""
        weights, objective, error = torch.zeros_like(self.plans.frames), 0.0, 0.0
        for batch in self.train.batches(_FRAMES_PER_BLOCK, own_share=True):
            encoded = encode_batch(encode, batch)
            costs, plans = align_to_bank(measure, self.bank, encoded, self._index[batch.indices])
            weights[frame_rows(self.plans, batch.indices)] = plans.weights.to(weights)
            for terms in (plans.weights * costs, plans.regularizers):
                objective += float(terms.cpu().sum(dtype=torch.float64))
            error = max(error, plans.error)
        self._warned = self._warned or measure._warn_if_unconverged(error)
        old, new = self.plans.frames, summed(weights)
        change = (new / new.sum()).sub_(old / old.sum()).abs_().sum() / 2
        self.plans = self.plans.with_frames(new)
        total = summed(torch.tensor(objective, dtype=torch.float64))
        return Refresh(float(total) / len(self.train), float(change))
