"""The class scores that a ridge regression gives to sequences that it has not learned from."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.retrieval.balance import (
    ScoreBalances,
    class_sizes,
    fit_balance,
    rarity_of,
)
from lightning_rvsml.retrieval.calibration import ConfidenceScale, scale_of
from lightning_rvsml.retrieval.comparison import floor_for, nearest_by_class
from lightning_rvsml.retrieval.decision import costs_of
from lightning_rvsml.retrieval.virtual_search import VIRTUAL_FLOOR

_RIDGES = torch.logspace(-4, 1, 11, dtype=torch.float64)  # over a descriptor's mean square length
_NEGLIGIBLE = 1e-7  # of the largest eigenvalue


@dataclass(frozen=True)
class Regression:
    """A ridge regression on principal coordinates."""

    solution: Tensor  # (components, classes)
    roots: Tensor  # as in `LandmarkFit`


@dataclass(frozen=True)
class LandmarkFit:
    """How a regression fits its landmarks, from which follows what it would give without some."""

    members: Tensor  # (landmarks,) positions in the training set
    scores: Tensor  # (landmarks, classes)
    roots: Tensor  # (landmarks, components); their part of the hat matrix is `roots @ roots.T`

    def left_out(self, labels: Tensor, units: Tensor) -> Tensor:
        """Give each landmark's (classes,) scores from a fit without the landmarks of its unit."""
        targets = one_hot(labels, self.scores.shape[1])
        residuals = targets - self.scores
        errors = residuals / (1 - self.roots.square().sum(1, keepdim=True))
        for rows in units.argsort().split(units.unique(return_counts=True)[1].tolist()):
            if 1 < len(rows) < len(units):
                rest = torch.eye(len(rows)) - self.roots[rows] @ self.roots[rows].T
                errors[rows] = torch.linalg.solve(rest, residuals[rows])
        return targets - errors

    def balances(self, train: SequenceSet) -> ScoreBalances:
        """Fit the rare classes' shifts to the scores of the landmarks that are left out."""
        labels, units = train.labels[self.members], torch.from_numpy(train.units())[self.members]
        sizes, fitted, left_out = class_sizes(train), self.scores, self.left_out(labels, units)
        floor = floor_for(Sequences.from_frames(fitted, [len(fitted)]))
        distances = torch.cdist(left_out, fitted).square()
        nearest = nearest_by_class(
            distances.masked_fill(units[:, None] == units, torch.inf), labels, len(sizes)
        )
        ideal = left_out.square().sum(1, keepdim=True) + 1 - 2 * left_out
        ideal = ideal.where(nearest.isfinite(), torch.inf)  # a class may be left out whole
        costs = ideal, costs_of(nearest, floor), costs_of(ideal, floor)
        return ScoreBalances(*(fit_balance(one, labels, sizes, rarity_of(sizes)) for one in costs))


def units_per_class(labels: Tensor, units: Tensor) -> Tensor:
    """Count the different units, such as speakers, among each class's sequences."""
    return torch.stack([labels, units]).unique(dim=1)[0].bincount()


def novelty_scale(left_out: Tensor, labels: Tensor, units: Tensor) -> ConfidenceScale | None:
    """Collect the distances from (landmarks, classes) left-out scores to the nearest unit vector.

    A landmark does not count if its whole class is left out with it.
    """
    distances = left_out.square().sum(1) + 1 - 2 * left_out.amax(1)
    fair = (units_per_class(labels, units)[labels] > 1) & distances.isfinite()
    return scale_of(distances[fair].clamp_min(0) + VIRTUAL_FLOOR) if fair.any() else None


def principal_axes(gram: Tensor) -> tuple[Tensor, Tensor]:
    """Give the eigenvalues of a Gram matrix that are more than rounding, and their vectors."""
    variances, axes = torch.linalg.eigh(gram.double())
    kept = variances > _NEGLIGIBLE * variances[-1]
    return variances[kept], axes[:, kept]


def regress(
    points: Tensor,
    variances: Tensor,
    correlation: Tensor,
    wanted: Tensor,
    count: int,
    beta: float | None,
) -> Regression:
    """Solve a ridge regression. Without `beta`, leaving out one landmark at a time chooses it.

    Args:
        points: The landmarks' centred coordinates, (landmarks, components).
        variances: The sums of squares along each component, over all sequences.
        correlation: The sums of coordinates times targets over all, (components, classes).
        wanted: The landmarks' centred targets, (landmarks, classes).
        count: How many sequences there are in all.
        beta: The weight of the ridge.
    """
    squares = points.square()

    def left_out_error(ridge: float) -> float:
        shrinking = 1 / (variances + ridge)[:, None]
        residuals = wanted - points @ (shrinking * correlation)
        return float((residuals / (1 - 1 / count - squares @ shrinking)).square().sum())

    beta = min(_RIDGES.tolist(), key=left_out_error) if beta is None else beta
    # The last column of the roots is the bias's.
    roots = pad(points / (variances + beta).sqrt(), (0, 1), value=count**-0.5)
    return Regression(correlation / (variances + beta)[:, None], roots)
