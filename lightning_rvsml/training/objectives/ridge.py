"""Ridge regression of many descriptors onto the classes, in closed form and bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.retrieval.balance import class_sizes, rarity_of, spread_over_classes
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.left_out import LandmarkFit

LANDMARKS = 2048
_AT_ONCE = 256  # sequences
_RIDGES = torch.logspace(-4, 1, 11, dtype=torch.float64)  # over a descriptor's mean square length
_NEGLIGIBLE = 1e-7  # of the largest eigenvalue
_STAGE_WEIGHT = 0.5  # of all stages together, where the whole sequence has 1

Describe = Callable[[Sequences], Tensor]


@dataclass(frozen=True)
class Ridge:
    """Class scores are `(descriptors - center) @ weight + bias`."""

    center: Tensor
    weight: Tensor
    bias: Tensor
    landmarks: LandmarkFit


def solve_ridge(
    describe: Describe, data: TrainingData, beta: float | None, random: torch.Generator
) -> Ridge:
    """Regress the classes on descriptors. Without `beta`, leave-one-out chooses the ridge.

    The weights are a combination of the descriptors of up to `LANDMARKS` training sequences. Any
    others only add to sums, so they are never held. Each rank describes its own share.
    """
    train, ranks = data.split, data.ranks
    if len(train) > LANDMARKS and rarity_of(class_sizes(train)).any():
        order = spread_over_classes(train.labels, random)  # or a rare class might get no landmark
    else:
        order = torch.randperm(len(train), generator=random)
    chosen, others = order[:LANDMARKS].sort().values, order[LANDMARKS:].sort().values

    def described(members: Tensor) -> Tensor:
        return describe(train.take(members).sequences).cpu().float()

    def targets(members: Tensor) -> Tensor:
        return one_hot(train.labels[members], len(train.classes)).double()

    landmarks = torch.zeros(len(chosen), *described(chosen[:1]).shape[1:], dtype=torch.float32)
    for rows in _own_blocks(torch.arange(len(chosen)), data):
        landmarks[rows] = described(chosen[rows])
    landmarks = ranks.sum(landmarks)
    center = landmarks.mean(0)
    gain = _gains(landmarks.sub_(center))
    landmarks = landmarks.mul_(gain).flatten(1)

    variances, axes = torch.linalg.eigh((landmarks @ landmarks.T).double())
    kept = variances > _NEGLIGIBLE * variances[-1]
    variances, axes = variances[kept], axes[:, kept]
    basis, points, wanted = axes / variances.sqrt(), axes * variances.sqrt(), targets(chosen)
    moments = _Moments(len(variances), len(train.classes))
    for members in _own_blocks(others, data):
        scaled = described(members).sub_(center).mul_(gain).flatten(1)
        moments.add((scaled @ landmarks.T).double() @ basis, targets(members))
    moments.sum_over(data)
    moments.add(points, wanted)

    mean, prior, scatter, correlation = moments.centered()
    if len(others):
        variances, turn = torch.linalg.eigh(scatter)
        basis, points, mean = basis @ turn, points @ turn, mean @ turn
        correlation = turn.T @ correlation

    def left_out_error(ridge: float) -> float:
        shrunk = (points - mean) / (variances + ridge)
        leverage = (shrunk * (points - mean)).sum(1, keepdim=True) + 1 / len(train)
        return float(((wanted - prior - shrunk @ correlation) / (1 - leverage)).square().sum())

    beta = min(_RIDGES.tolist(), key=left_out_error) if beta is None else beta
    solution = correlation / (variances + beta)[:, None]
    weight = gain.flatten()[:, None] * (landmarks.T @ (basis @ solution).float())
    bias, roots = prior - mean @ solution, (points - mean) / (variances + beta).sqrt()
    roots = pad(roots, (0, 1), value=len(train) ** -0.5)  # the last column is the bias's
    fit = LandmarkFit(chosen, points @ solution + bias, roots)
    return Ridge(center.flatten(), weight, bias.float(), fit)


class _Moments:
    """Sums over sequences, of their coordinates among the landmarks and of their targets."""

    def __init__(self, coordinates: int, classes: int) -> None:
        self._products = torch.zeros(1 + coordinates, 1 + coordinates + classes).double()

    def add(self, points: Tensor, targets: Tensor) -> None:
        points = torch.cat([points.new_ones(len(points), 1), points], 1)
        self._products.addmm_(points.T, torch.cat([points, targets], 1))

    def sum_over(self, data: TrainingData) -> None:
        self._products = data.ranks.sum(self._products)

    def centered(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Give the mean coordinates and targets, the scatter, and the cross-covariance sums."""
        count, sums, size = self._products[0, 0], self._products[0, 1:], len(self._products) - 1
        products = self._products[1:, 1:] - torch.outer(sums[:size], sums) / count
        return sums[:size] / count, sums[size:] / count, products[:, :size], products[:, size:]


def _own_blocks(members: Tensor, data: TrainingData) -> tuple[Tensor, ...]:
    own = members[data.ranks.owns(torch.arange(len(members)))]
    return own.split(_AT_ONCE) if len(own) else ()


def _gains(centered: Tensor) -> Tensor:
    """Compute factors that give all descriptors a similar variance, and a norm near 1."""
    deviations = centered.norm(dim=0) / len(centered) ** 0.5
    # The floor keeps a descriptor that barely varies in training from exploding later.
    gains = 1 / (deviations + 0.05 * deviations.mean(2, keepdim=True) + 1e-3)
    gains[1:] *= (_STAGE_WEIGHT / (len(gains) - 1)) ** 0.5
    return gains / (gains * deviations).norm().clamp_min(1.0)
