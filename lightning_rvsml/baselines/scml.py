"""Sparse compositional metric learning, global variant (Shi, Bellet and Sha, AAAI 2014)."""

import math
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.baselines.sampling import (
    check_sample_size,
    mates_and_strangers,
    nearest_among,
    sample_frames,
)
from lightning_rvsml.core.errors import check_count, check_number, require
from lightning_rvsml.core.sequences import Sequences

_MATES, _STRANGERS = 3, 10  # each frame's nearest, which form its triplets
_SCALES = (10, 20, 50)  # frames of each class around a region's centre
_SHRINKAGE = 0.01
_TRIPLETS_PER_STEP = 1024


@dataclass(frozen=True, kw_only=True)
class SCML(LinearMethod):
    """Weighs directions from local discriminant analyses, using few, to satisfy triplets.

    Args:
        beta: The weight of the L1 penalty.
        bases: How many directions to choose among.
        max_frames: Learn from this many random frames. Memory grows with the square.
        steps: Steps of stochastic descent.
    """

    beta: float = 1e-4
    bases: int = 400
    max_frames: int = 3000
    steps: int = 2000

    def __post_init__(self) -> None:
        check_number("beta", self.beta, allow_zero=True)
        check_count("bases", self.bases)
        check_sample_size("max_frames", self.max_frames)
        check_count("steps", self.steps)

    def learn(self, sequences: Sequences, labels: Tensor) -> Tensor:
        frames, labels = sample_frames(sequences, labels, self.max_frames)
        bases = self._bases(frames, labels)
        return bases * self._weights(frames @ bases, _triplets(frames, labels)).sqrt()

    def _bases(self, frames: Tensor, labels: Tensor) -> Tensor:
        """Find unit columns: Fisher's directions around k-means centres, at several scales."""
        classes = [frames[labels == label] for label in labels.unique()]
        each = max(1, min(len(classes) - 1, frames.shape[1]))
        regions = min(math.ceil(self.bases / (each * len(_SCALES))), len(frames))
        k_means = require("sklearn.cluster", extra="baselines").KMeans(
            regions, random_state=int(torch.randint(2**31, ()))
        )
        with warnings.catch_warnings(action="ignore"):  # of repeated frames, which do no harm
            centers = torch.from_numpy(k_means.fit(frames.numpy()).cluster_centers_)
        found = []
        for center in centers:
            ranked = [members[(members - center).norm(dim=1).argsort()] for members in classes]
            found += [_fisher([near[:size] for near in ranked], each) for size in _SCALES]
        return torch.stack(found, 2).flatten(1)[:, : self.bases]  # the strongest come first

    def _weights(self, projected: Tensor, triplets: Tensor) -> Tensor:
        """Minimise the mean hinge loss plus beta times the sum, over weights of 0 or more."""
        if not len(triplets):
            return torch.ones_like(projected[0])
        points = projected.float()
        unit = 1 / points.var(0).sum().clamp_min(1e-12)  # equal weights of this give distances of 2
        weights = torch.full_like(points[0], float(unit))
        optimizer = torch.optim.Adam([weights])
        for step in range(self.steps):
            drawn = triplets[torch.randint(len(triplets), [_TRIPLETS_PER_STEP])]
            anchor, mate, stranger = (points[rows] for rows in drawn.T)
            gaps = (anchor - mate).square_() - (anchor - stranger).square_()
            weights.grad = (gaps @ weights > -1).float() @ gaps / len(gaps) + self.beta
            optimizer.param_groups[0]["lr"] = float(unit) * (1 - step / self.steps)
            optimizer.step()
            weights.clamp_(min=0)
        return weights.double()


def _fisher(classes: list[Tensor], count: int) -> Tensor:
    """Find the directions that best separate the frames of `classes`, the strongest first."""
    within = torch.cat([members - members.mean(0) for members in classes]).T
    means = torch.stack([members.mean(0) for members in classes])
    spreads, axes = torch.linalg.eigh(within @ within.T)
    whitening = axes * (spreads + _SHRINKAGE * spreads.mean() + 1e-12).rsqrt()
    directions = torch.linalg.svd((means - means.mean(0)) @ whitening, full_matrices=False).Vh
    return normalize(whitening @ directions[:count].T, dim=0)


def _triplets(frames: Tensor, labels: Tensor) -> Tensor:
    """List rows of three positions: a frame, a near one of its class, a near one of another."""
    distances, (mates, strangers) = torch.cdist(frames, frames), mates_and_strangers(labels)
    mate, has_mate = nearest_among(distances, mates, _MATES)
    stranger, has_stranger = nearest_among(distances, strangers, _STRANGERS)
    anchor, i, j = (has_mate[:, :, None] & has_stranger[:, None]).nonzero().T
    return torch.stack([anchor, mate[anchor, i], stranger[anchor, j]], 1)
