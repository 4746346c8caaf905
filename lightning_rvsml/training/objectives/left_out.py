"""The class scores that a ridge regression gives to sequences that it has not learned from."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.retrieval.balance import (
    Balance,
    class_sizes,
    fit_balance,
    left_out_units,
    rarity_of,
)
from lightning_rvsml.retrieval.comparison import floor_for, nearest_by_class
from lightning_rvsml.retrieval.decision import costs_of


@dataclass(frozen=True)
class LandmarkFit:
    """The regression on the landmarks alone, from which any of them can be left out exactly."""

    members: Tensor  # (landmarks,) positions in the training set
    axes: Tensor  # (landmarks, components) eigenvectors of their centred Gram matrix
    variances: Tensor  # (components,) its eigenvalues

    def scores(self, targets: Tensor, units: Tensor, beta: float) -> tuple[Tensor, Tensor]:
        """Give (landmarks, classes) scores: as fitted, and with each of the `units` left out."""
        roots = self.axes * (self.variances / (self.variances + beta)).sqrt()
        roots = torch.cat([roots, roots.new_full((len(roots), 1), len(roots) ** -0.5)], 1)
        fitted = roots @ (roots.T @ targets)  # the hat matrix is roots @ roots.T
        residuals = targets - fitted
        errors = residuals / (1 - roots.square().sum(1, keepdim=True))
        for rows in units.argsort().split(units.unique(return_counts=True)[1].tolist()):
            if 1 < len(rows) < len(units):
                rest = torch.eye(len(rows)) - roots[rows] @ roots[rows].T
                errors[rows] = torch.linalg.solve(rest, residuals[rows])
        return fitted, targets - errors

    def balances(self, train: SequenceSet, beta: float) -> tuple[Balance, Balance]:
        """Fit the rare classes' shifts for the highest score, and for the nearest neighbours."""
        labels, units = train.labels[self.members], left_out_units(train)[self.members]
        sizes = class_sizes(train)
        fitted, left_out = self.scores(one_hot(labels, len(sizes)).double(), units, beta)
        floor = floor_for(Sequences.from_frames(fitted, [len(fitted)]))
        distances = torch.cdist(left_out, fitted).square()
        nearest = nearest_by_class(
            distances.masked_fill(units[:, None] == units, torch.inf), labels, len(sizes)
        )
        # Up to a constant for each row, this is the squared distance to a class's unit vector.
        to_units = (-2 * left_out).where(nearest.isfinite(), torch.inf)
        return (
            fit_balance(to_units, labels, sizes, rarity_of(sizes)),
            fit_balance(costs_of(nearest, floor), labels, sizes, rarity_of(sizes)),
        )
