"""Ridge regression of many descriptors onto the classes, in closed form and bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.core.workers import Workers
from lightning_rvsml.encoders.rocket import described_blocks, standardize
from lightning_rvsml.retrieval.balance import class_sizes, rarity_of, spread_over_classes
from lightning_rvsml.retrieval.calibration import ConfidenceScale
from lightning_rvsml.retrieval.sketches import MOST_SKETCHED, Sketches
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.emphasis import MOST_COMPARED, part_weights
from lightning_rvsml.training.objectives.left_out import (
    LandmarkFit,
    novelty_scale,
    principal_axes,
    regress,
)

LANDMARKS = 2048
_ROWS_AT_ONCE = 128

Describe = Callable[[Sequences], list[Tensor]]  # as `RocketEncoder.describe`


@dataclass(frozen=True)
class Ridge:
    """Class scores are `(descriptors - center) @ weight + bias`."""

    center: Tensor
    weight: Tensor
    bias: Tensor
    landmarks: LandmarkFit
    sketches: Sketches  # whose members are positions in the training set
    scale: ConfidenceScale | None


def solve_ridge(
    describe: Describe,
    data: TrainingData,
    beta: float | None,
    random: torch.Generator,
    workers: Workers,
) -> Ridge:
    """Regress the classes on descriptors. Without `beta`, leave-one-out chooses the ridge.

    The weights are a combination of the descriptors of up to `LANDMARKS` training sequences. Any
    others only add to sums, so they are never held. Each rank describes its own share.
    """
    train, ranks = data.split, data.ranks
    if len(train) > min(LANDMARKS, MOST_COMPARED) and rarity_of(class_sizes(train)).any():
        order = spread_over_classes(train.labels, random)  # or a rare class might get no landmark
    else:
        order = torch.randperm(len(train), generator=random)
    chosen, others = order[:LANDMARKS], order[LANDMARKS:].sort().values
    shapes = [part.shape[1:] for part in describe(train.take(chosen[:1]).sequences)]
    sizes = [shape.numel() for shape in shapes]

    def described(members: Tensor) -> Tensor:
        blocks = described_blocks(train.lengths[members])
        found = (describe(train.take(members[block]).sequences) for block in blocks)
        rows = [torch.cat([part.flatten(1) for part in parts], 1) for parts in found]
        return torch.cat(rows).cpu().float()

    def targets(members: Tensor) -> Tensor:
        return one_hot(train.labels[members], len(train.classes)).double()

    def fill(rows: Tensor) -> None:
        landmarks[rows] = described(chosen[rows])

    # NumPy's zeros cost nothing until they are written, and then come in large pages.
    landmarks = torch.from_numpy(np.zeros((len(chosen), sum(sizes)), np.float32))
    own = _own(torch.arange(len(chosen)), data)
    fills = (partial(fill, own[block]) for block in described_blocks(train.lengths[chosen[own]]))
    workers.run(train.units, *fills)  # the units are found meanwhile, and kept
    landmarks = ranks.sum(landmarks)
    scaled = landmarks.split(sizes, 1)
    parts = list(zip(scaled, shapes, strict=True))
    centers, gains = zip(*workers.map(lambda part: standardize(*part), parts), strict=True)
    center = torch.cat(centers)
    grams = torch.stack([_gram(part, workers) for part in scaled])
    weights = part_weights(grams, train, chosen, beta, workers)
    gain = torch.cat([one * weight for one, weight in zip(gains, weights, strict=True)])

    variances, axes = principal_axes(torch.tensordot(weights, grams, 1))
    basis, points, wanted = axes / variances.sqrt(), axes * variances.sqrt(), targets(chosen)
    mean, prior = points.new_zeros(len(variances)), wanted.mean(0)
    correlation = points.T @ (wanted - prior)
    if len(others):
        moments, own = _Moments(len(variances), len(train.classes)), _own(others, data)
        streamed = own.split(_ROWS_AT_ONCE) if len(own) else ()

        def coordinates(members: Tensor) -> Tensor:
            return (described(members).sub_(center).mul_(gain) @ landmarks.T).double() @ basis

        for members, found in zip(streamed, workers.map(coordinates, streamed), strict=True):
            moments.add(found, targets(members))
        moments.sum_over(data)
        moments.add(points, wanted)
        mean, prior, scatter, correlation = moments.centered()
        variances, turn = torch.linalg.eigh(scatter)
        basis, points, mean = basis @ turn, points @ turn, mean @ turn
        correlation = turn.T @ correlation

    fitted = regress(points - mean, variances, correlation, wanted - prior, len(train), beta)
    weight = gain[:, None] * ((basis @ fitted.solution).float().T @ landmarks).T
    bias = prior - mean @ fitted.solution
    fit = LandmarkFit(chosen, points @ fitted.solution + bias, fitted.roots)
    labels, units = train.labels[chosen], torch.from_numpy(train.units())[chosen]
    left_out = fit.left_out(labels, units)
    rows = spread_over_classes(labels, torch.Generator().manual_seed(0))[:MOST_SKETCHED]
    roots = weights.sqrt().repeat_interleave(torch.tensor(sizes))
    sketched = landmarks[rows].mul_(roots), torch.cat(gains) * roots, center, left_out[rows]
    sketches, scale = Sketches.of(chosen[rows], *sketched), novelty_scale(left_out, labels, units)
    return Ridge(center, weight, bias.float(), fit, sketches, scale)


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


def _own(members: Tensor, data: TrainingData) -> Tensor:
    return members[data.ranks.owns(torch.arange(len(members)))]


def _gram(rows: Tensor, workers: Workers) -> Tensor:
    """Compute `rows @ rows.T` from the blocks of one triangle, which halves the work."""
    gram, starts = rows.new_empty(len(rows), len(rows)), range(0, len(rows), _ROWS_AT_ONCE)
    strips = workers.map(lambda start: rows[start : start + _ROWS_AT_ONCE] @ rows[start:].T, starts)
    for start, strip in zip(starts, strips, strict=True):
        stop = start + len(strip)
        gram[start:stop, start:], gram[start:, start:stop] = strip, strip.T
    return gram
