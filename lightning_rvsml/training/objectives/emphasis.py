"""How much the closed form relies on each part of its descriptors."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.workers import Workers
from lightning_rvsml.training.objectives.left_out import LandmarkFit, principal_axes, regress

MOST_COMPARED = 768  # landmarks; each weighting that is tried costs the cube of this

# The weights of the parts of `RocketEncoder.describe`. These were chosen on the development sets.
_TRIED = torch.tensor(
    [
        # convolutions, stages, shapes, quantiles
        [4 / 7, 0, 3 / 7, 0],  # for patterns that may come at any time
        [12 / 35, 1 / 5, 9 / 35, 1 / 5],
        [1 / 7, 3 / 8, 3 / 28, 3 / 8],  # for patterns that keep their place
        [2 / 3, 1 / 3, 0, 0],  # for classes that differ in level or size, to which shapes are blind
    ],
    dtype=torch.float32,
)
_EVIDENCE = 0.25  # of one sequence; half of a Gaussian likelihood's, since errors are correlated


def part_weights(
    grams: Tensor, train: SequenceSet, members: Tensor, beta: float | None, workers: Workers
) -> Tensor:
    """Weigh the parts of the descriptors. The (parts,) weights add up to 1.

    A few weightings are tried. They are averaged by how well each predicts the
    landmarks that are left out, together with whatever belongs to them.

    Args:
        grams: Each part's products between the landmarks, (parts, landmarks, landmarks).
        train: The training set.
        members: The landmarks' positions in it, in a random order.
        beta: The weight of the ridge, or None to choose it for each weighting.
        workers: What tries the weightings side by side.
    """
    members, grams = members[:MOST_COMPARED], grams[:, :MOST_COMPARED, :MOST_COMPARED]
    labels, units = train.labels[members], torch.from_numpy(train.units())[members]
    mixed = torch.tensordot(_TRIED, grams, 1).unbind()
    errors = list(workers.map(lambda gram: _error(gram, labels, units, beta), mixed))
    return (-_EVIDENCE * len(members) * torch.stack(errors).log()).softmax(0).float() @ _TRIED


def _error(gram: Tensor, labels: Tensor, units: Tensor, beta: float | None) -> Tensor:
    """Give the mean squared error of the scores of left-out landmarks."""
    variances, axes = principal_axes(gram - gram.mean(0) - gram.mean(1, True) + gram.mean())
    points, wanted = axes * variances.sqrt(), one_hot(labels).double()
    centered = wanted - wanted.mean(0)
    fitted = regress(points, variances, points.T @ centered, centered, len(labels), beta)
    scores = points @ fitted.solution + wanted.mean(0)
    fit = LandmarkFit(torch.arange(len(labels)), scores, fitted.roots)
    return (fit.left_out(labels, units) - wanted).square().mean().nan_to_num(1.0).clamp_min(1e-12)
