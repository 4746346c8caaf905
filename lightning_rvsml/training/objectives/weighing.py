"""The weights of an ensemble's members, from sequences that none of them has learned from."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lightning_rvsml.core.holdout import hold_out, thin_out
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, concatenate
from lightning_rvsml.retrieval.calibration import Calibration, Evidence, calibrate
from lightning_rvsml.retrieval.comparison import Opinion
from lightning_rvsml.retrieval.fusion import Member, MemberGallery

_HELD_OUT = 0.25
_MOST_QUERIES = 500
_MOST_SEARCHED = 4000
_STEPS, _RATE = 80, 0.1


class HeldOut:
    """Divides a training set into `queries` and the `rest`, by whole groups where that works."""

    def __init__(self, train: SequenceSet, seed: int) -> None:
        labels, fraction = train.labels.numpy(), min(_HELD_OUT, _MOST_QUERIES / len(train))
        held = hold_out(labels, fraction, seed, train.groups)
        held = held if held.any() else hold_out(labels, fraction, seed)
        self._train, self._held = train, torch.from_numpy(held)
        self.queries = _at_most(train.subset(held), 2 * _MOST_QUERIES, seed)  # a group may be large
        self.rest = train.subset(~held)
        self._searched = _at_most(self.rest, _MOST_SEARCHED, seed)

    def without_queries(self, batch: Batch, *, indexed: bool) -> Batch:
        """With others in their place. Unless the batch is `indexed`, any might be one of them."""
        kept = ~self._held[batch.indices] if indexed else torch.zeros(len(batch), dtype=torch.bool)
        if kept.all():
            return batch
        choices = (~self._held).nonzero()[:, 0]
        others = self._train.take(choices[torch.randint(len(choices), [int((~kept).sum())])])
        if not kept.any():
            return others
        own = batch.select(kept)
        return Batch(
            concatenate([own.sequences, others.sequences.to(own.sequences.frames)]),
            torch.cat([own.labels, others.labels]),
            torch.cat([own.indices, others.indices]),
        )

    def class_distances(self, member: Member, ranks: Ranks, transfers: bool = False) -> Opinion:
        """The member's distances from the queries to the nearest of each class."""
        gallery, classes = (
            MemberGallery(member, self._searched, transfers),
            len(self._train.classes),
        )
        found = torch.zeros(len(self.queries), classes, dtype=torch.float64)
        for batch in self.queries.batches(FRAMES_PER_BLOCK, ranks):
            opinion = gallery.opinion(gallery.log_distances(batch))
            found[batch.indices] = opinion.by_class(self._searched.labels, classes).logs
        return gallery.opinion(ranks.sum(found))

    def calibration(self, by_class: Sequence[Opinion]) -> Calibration | None:
        """From the members' `class_distances`."""
        evidence = Evidence.of(by_class, len(self._train.classes))
        return calibrate([evidence.sample(self.queries.labels)])


def stacked_weights(distances: Tensor, labels: Tensor, priors: Sequence[float]) -> list[float]:
    """Weights under which a softmax over the classes fits the labels, drawn towards the `priors`.

    `distances` are the logs of the members' `class_distances`. The weights add up to 1.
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


def _at_most(split: SequenceSet, count: int, seed: int) -> SequenceSet:
    return split.subset(thin_out(split.labels.numpy(), count, seed))
