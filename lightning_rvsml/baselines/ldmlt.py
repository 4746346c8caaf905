"""LogDet metric learning with triplets, under DTW (Mei, Liu, Wang and Gao, 2016)."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.baselines.sampling import check_sample_size, mates_and_strangers
from lightning_rvsml.core.errors import InputError, check_count, check_number
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.linear import project
from lightning_rvsml.measures.dtw import DTW


@dataclass(frozen=True, kw_only=True)
class LDMLT(LinearMethod):
    """Ranks the training sequences by DTW, mends the worst triplets one by one, and repeats.

    Args:
        lr: Each update as a fraction of the largest that keeps the metric positive definite.
        cycles: How often the sequences are ranked anew.
        triplets: Triplets in each cycle.
        max_sequences: A cycle ranks this many random ones; time grows with the square.
    """

    lr: float = 0.02
    cycles: int = 10
    triplets: int = 200
    max_sequences: int = 1000

    def __post_init__(self) -> None:
        check_number("lr", self.lr)
        if self.lr >= 1:
            raise InputError(f"lr must be below 1, not {self.lr!r}.")
        check_count("cycles", self.cycles)
        check_count("triplets", self.triplets)
        check_sample_size("max_sequences", self.max_sequences)

    def learn(self, sequences: Sequences, labels: Tensor) -> Tensor:
        weight = torch.eye(sequences.features, dtype=torch.float64)
        for _ in range(self.cycles):
            chosen = torch.randperm(len(sequences))[: self.max_sequences]
            sample = sequences[chosen]
            distances = DTW().pairwise(project(sample, weight.float()))
            for triplet in self._triplets(distances, labels[chosen]):
                weight = self._update(weight, *(sample[i].double() for i in triplet))
        return weight

    def _triplets(self, distances: Tensor, labels: Tensor) -> Iterator[tuple[int, int, int]]:
        """Yield (anchor, mate, stranger), favouring disordered rankings and the worst placed."""
        order = distances.argsort(dim=1, stable=True)
        mates, strangers = (mask.gather(1, order) for mask in mates_and_strangers(labels))
        ahead = strangers.cumsum(1) * mates  # of each mate, how many strangers come before it
        disorder, used = ahead.sum(1).double(), [0] * len(labels)
        if not disorder.any():
            return
        for anchor in disorder.multinomial(self.triplets, replacement=True).tolist():
            late, early = order[anchor, ahead[anchor] > 0], order[anchor, strangers[anchor]]
            turn, used[anchor] = used[anchor], used[anchor] + 1
            yield anchor, int(late[-1 - turn % len(late)]), int(early[turn % len(early)])

    def _update(self, weight: Tensor, anchor: Tensor, mate: Tensor, stranger: Tensor) -> Tensor:
        """Apply M^-1 += eta (P P^T - Q Q^T) for M = W W^T, if the stranger is the nearer."""
        p, q = (_aligned_differences(anchor @ weight, other @ weight) for other in (mate, stranger))
        values, vectors = torch.linalg.eigh(p.T @ p - q.T @ q)
        if values.sum() <= 0:
            return weight
        # Without a negative eigenvalue any step is allowed, and the largest one sets the scale.
        limit = -values[0] if values[0] < -1e-9 * values[-1] else values[-1]
        weight = weight @ vectors * (1 + self.lr * values / limit).rsqrt()
        return weight * (len(weight) ** 0.5 / weight.norm())  # the scale decides nothing


def _aligned_differences(x: Tensor, y: Tensor) -> Tensor:
    i, j = DTW().align(x, y).plan.nonzero().T
    return x[i] - y[j]
