"""Large-margin nearest neighbours (Weinberger and Saul, JMLR 2009)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.baselines.sampling import (
    check_sample_size,
    mates_and_strangers,
    nearest_among,
    sample_frames,
)
from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences


@dataclass(frozen=True, kw_only=True)
class LMNN(LinearMethod):
    """Pulls in each frame's nearest frames of its class, and pushes other classes a margin away.

    Pulling and pushing weigh the same.

    Args:
        neighbors: How many frames of its class each frame pulls in.
        max_frames: Learn from this many random frames. Time and memory grow with the square.
        max_iter: The most steps of L-BFGS.
    """

    neighbors: int = 3
    max_frames: int = 2000
    max_iter: int = 50

    def __post_init__(self) -> None:
        check_count("neighbors", self.neighbors)
        check_sample_size("max_frames", self.max_frames)
        check_count("max_iter", self.max_iter)

    def learn(self, sequences: Sequences, labels: Tensor) -> Tensor:
        frames, labels = sample_frames(sequences, labels, self.max_frames)
        mates, strangers = mates_and_strangers(labels)
        targets, exists = nearest_among(torch.cdist(frames, frames), mates, self.neighbors)
        weight = torch.eye(frames.shape[1], dtype=frames.dtype, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [weight], max_iter=self.max_iter, line_search_fn="strong_wolfe"
        )

        def evaluate() -> Tensor:
            optimizer.zero_grad()
            loss = _objective(frames @ weight, targets, exists, strangers)
            loss.backward()
            return loss.detach()

        optimizer.step(evaluate)
        return weight.detach()


def _objective(points: Tensor, targets: Tensor, exists: Tensor, strangers: Tensor) -> Tensor:
    squares = points.square().sum(1)
    pulls = (points[:, None] - points[targets]).square().sum(2)
    to_strangers = (squares[:, None] + squares).addmm(points, points.T, alpha=-2)
    # Counting the violated triplets first spares autograd a (frames, neighbours, frames) tensor.
    of_target, of_stranger = torch.zeros_like(pulls), torch.zeros_like(strangers, dtype=torch.int32)
    for n in range(targets.shape[1]):
        violated = (to_strangers < 1 + pulls[:, n, None]) & strangers & exists[:, n, None]
        of_target[:, n] = violated.count_nonzero(1)
        of_stranger += violated
    pushes = (of_target * (1 + pulls)).sum() - (of_stranger * to_strangers).sum()
    return (pulls[exists].sum() + pushes) / len(points)
