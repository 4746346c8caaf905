"""Choosing a class from distances, where some classes are favoured."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_rvsml.measures.index import smallest
from lightning_rvsml.retrieval.calibration import compressed
from lightning_rvsml.retrieval.comparison import nearest_by_class
from lightning_rvsml.retrieval.ranking import vote


@dataclass(frozen=True)
class DecisionRule:
    """Turns distances into (queries, classes) scores, of which the highest decides.

    Without shifts, it would choose the nearest class, or the winner of the vote.
    """

    shifts: Tensor  # (classes,), in the unit of the costs
    sharpness: float  # logits for each unit of the costs
    floor: float | None  # added to distances before their logarithm; None takes no logarithm
    least_votes: Tensor  # (classes,), from 1: a rare class has too few sequences to win a vote
    handicaps: Tensor | None = None  # (gallery,), added to the costs of single sequences

    def costs(self, distances: Tensor) -> Tensor:
        """Convert distances of any shape into the unit of the shifts."""
        return costs_of(distances, self.floor)

    def by_class(self, distances: Tensor) -> Tensor:
        """Score (queries, classes) distances."""
        return self.shifts - self.costs(distances)

    def by_neighbors(
        self, distances: Tensor, labels: Tensor, k: int, candidates: Tensor | None = None
    ) -> Tensor:
        """Score (queries, compared) distances to a gallery, or to each row of `candidates`.

        `labels` is (gallery,). The winner of the vote counts as the nearest class, and leads by
        the ratio of the votes.
        """
        chosen = ... if candidates is None else candidates
        labels, classes = labels[chosen].expand_as(distances), len(self.shifts)
        voters = labels.gather(1, smallest(distances, k)[1])
        winners, costs = one_hot(vote(voters), classes).bool(), self.costs(distances)
        ahead = costs.amin(1, keepdim=True) - 1e-9
        costs = costs if self.handicaps is None else costs + self.handicaps[chosen]
        by_class = nearest_by_class(costs, labels, classes)
        votes = torch.zeros_like(by_class).scatter_add(1, voters, torch.ones_like(costs[:, :k]))
        lead = votes.clamp(self.least_votes, votes.amax(1, keepdim=True)).log() / self.sharpness
        return self.shifts + lead - ahead.where(winners, by_class)

    def probabilities(self, scores: Tensor) -> Tensor:
        """Give (queries, classes) probabilities, in the order of the scores."""
        return (-self.sharpness * compressed(scores.amax(1, keepdim=True) - scores)).softmax(1)


def costs_of(distances: Tensor, floor: float | None) -> Tensor:
    """Take the logarithms of `distances + floor`, or without a floor the distances themselves."""
    if floor is None:
        return distances.double()
    return (distances.double().clamp_min(0) + floor).log()
