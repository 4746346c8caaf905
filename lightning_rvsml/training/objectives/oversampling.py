"""Showing a network its rare classes more often, since it may otherwise never learn them."""

import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import concatenate
from lightning_rvsml.retrieval.balance import DEFAULT_POWER, GREAT_RARITY, class_sizes, rarity_of


class Oversampling:
    """Swaps sequences of rare classes into batches, as often as their default weights say."""

    def __init__(self, train: SequenceSet) -> None:
        rarity = rarity_of(class_sizes(train))
        uneven = rarity.max() > GREAT_RARITY  # less uneven sets gained nothing
        extra = (DEFAULT_POWER * rarity * uneven).expm1()[train.labels]
        self._train, self._rare = train, extra.nonzero()[:, 0]
        self._chances, self._share = extra[self._rare], float(extra.mean() / (1 + extra.mean()))

    def __call__(self, batch: Batch) -> Batch:
        if not self._share or (kept := torch.rand(len(batch)) >= self._share).all():
            return batch
        drawn = torch.multinomial(self._chances, int((~kept).sum()), replacement=True)
        return refilled(batch, kept, self._train.take(self._rare[drawn]))


def refilled(batch: Batch, kept: Tensor, others: Batch) -> Batch:
    """Join the sequences that the (batch,) mask `kept` marks with `others`."""
    added = others.sequences.to(batch.sequences.frames)
    if not kept.any():
        return Batch(added, others.labels, others.indices)
    own = batch.select(kept)
    return Batch(
        concatenate([own.sequences, added]),
        torch.cat([own.labels, others.labels]),
        torch.cat([own.indices, others.indices]),
    )
