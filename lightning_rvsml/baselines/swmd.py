"""Supervised word mover's distance (Huang et al., NIPS 2016), with uniform weights on frames."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.core.errors import check_count, check_number
from lightning_rvsml.core.sequences import Sequences, sum_frames
from lightning_rvsml.measures.base import align_batch
from lightning_rvsml.measures.sinkhorn import Sinkhorn

_ANCHORS = 16  # in each step


@dataclass(frozen=True, kw_only=True)
class SWMD(LinearMethod):
    """Neighbourhood components analysis under optimal transport, which ignores the frames' order.

    It starts from the same analysis of the sequences' mean frames.

    Args:
        lr: Adam's rate.
        reg: Sinkhorn's smoothing.
        steps: Steps of 16 sequences on the mean frames, and as many again under transport.
        neighbors: Each sequence is compared with this many others, those of the nearest means.
        length: Each sequence is represented by this many evenly spaced frames.
    """

    lr: float = 0.01
    reg: float = 0.1
    steps: int = 200
    neighbors: int = 50
    length: int = 24

    def __post_init__(self) -> None:
        check_number("lr", self.lr)
        check_number("reg", self.reg)
        for name in ("steps", "neighbors", "length"):
            check_count(name, getattr(self, name))

    def learn(self, sequences: Sequences, labels: Tensor) -> Tensor:
        means = sum_frames(sequences, sequences.frames) / sequences.lengths[:, None]
        spaced = (torch.arange(self.length) + 0.5) / self.length * sequences.lengths[:, None]
        bags = sequences.frames[sequences.offsets[:-1, None] + spaced.long()]
        weight = torch.eye(sequences.features, dtype=means.dtype, requires_grad=True)

        def between_means(anchors: Tensor, others: Tensor) -> Tensor:
            return ((means[anchors, None] - means[others]) @ weight).square().sum(2)

        def by_transport(anchors: Tensor, others: Tensor) -> Tensor:
            needed, places = others.unique(return_inverse=True)
            return self._transport(bags[anchors] @ weight, (bags[needed] @ weight)[places])

        for distances in (between_means, by_transport):
            self._descend(weight, distances, means, labels)
        return weight.detach().double()

    def _descend(
        self,
        weight: Tensor,
        distances: Callable[[Tensor, Tensor], Tensor],
        means: Tensor,
        labels: Tensor,
    ) -> None:
        optimizer = torch.optim.Adam([weight], self.lr)
        for _ in range(self.steps):
            anchors, centers = torch.randperm(len(labels))[:_ANCHORS], means @ weight.detach()
            apart = torch.cdist(centers[anchors], centers).scatter_(1, anchors[:, None], torch.inf)
            others = apart.topk(min(self.neighbors, len(labels) - 1), largest=False).indices
            mates = labels[others] == labels[anchors, None]
            usable = mates.any(1)
            if usable.any():
                picks = (-distances(anchors[usable], others[usable])).log_softmax(1)
                optimizer.zero_grad()
                (-picks.where(mates[usable], -torch.inf).logsumexp(1).mean()).backward()
                optimizer.step()

    def _transport(self, anchors: Tensor, others: Tensor) -> Tensor:
        """Compute <T, D> from (a, frames, d) to (a, n, frames, d). Gradients hold T fixed."""
        columns = others.flatten(1, 2)
        costs = columns.square().sum(2, keepdim=True) + anchors.square().sum(2)[:, None]
        costs = costs.baddbmm(columns, anchors.mT, alpha=-2).clamp_min(0).flatten(0, 1)
        sizes = torch.full([others.shape[:2].numel()], anchors.shape[1])
        plans = align_batch(Sinkhorn(reg=self.reg), Sequences.from_frames(costs, sizes), sizes)
        return (plans.weights * costs).view(*others.shape[:2], -1).sum(2)
