"""Barycenter virtual sequences."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.barycenter import barycenter
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.virtual.base import Targets, VirtualSequences

_REASSIGNMENTS = 10


@dataclass(frozen=True, kw_only=True)
class Barycenter(VirtualSequences):
    """Each sequence goes to the barycenter of its class, or of its cluster within the class.

    Under DTW the averaging gives each frame to exactly one element, as in the paper.

    Args:
        length: Elements of each barycenter.
        clusters: Barycenters per class, found by k-means under the measure; fewer where a class
            has too few distinct sequences.
        seed: Seeds the k-means.
    """

    length: int = 20
    clusters: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("length", self.length)
        check_count("clusters", self.clusters)

    def generate(self, training: TrainingData, measure: Measure) -> Targets:
        measure = replace(measure, strict=True) if isinstance(measure, DTW) else measure
        rng = np.random.default_rng(self.seed)
        centers: list[Tensor] = []
        classes, index = [], torch.empty_like(training.labels)
        for class_index in range(len(training.classes)):
            members = training.members(class_index)
            found, cluster = self._cluster(training.take(members), measure, rng)
            index[members] = len(centers) + cluster
            centers += found
            classes += [class_index] * len(found)
        return Targets(Bank(Sequences(centers), torch.tensor(classes)), index)

    def _cluster(
        self, sequences: Sequences, measure: Measure, rng: np.random.Generator
    ) -> tuple[list[Tensor], Tensor]:
        nearest = _seed_clusters(sequences, measure, self.clusters, rng)
        for _ in range(_REASSIGNMENTS):
            used, cluster = nearest.unique(return_inverse=True)
            centers = [
                barycenter(sequences[cluster == i], length=self.length, measure=measure)
                for i in range(len(used))
            ]
            nearest = measure.nearest(sequences, centers)[1][:, 0]
            if torch.equal(nearest, cluster):
                break
        return centers, cluster


def _seed_clusters(
    sequences: Sequences, measure: Measure, clusters: int, rng: np.random.Generator
) -> Tensor:
    """Assign initial clusters by k-means++, which prefers seeds far from the earlier ones."""
    if clusters == 1:
        return torch.zeros(len(sequences), dtype=torch.int64)
    columns: list[Tensor] = []
    weights = np.ones(len(sequences))
    while len(columns) < clusters and weights.any():
        seed = int(rng.choice(len(sequences), p=weights / weights.sum()))
        columns.append(measure.pairwise(sequences, sequences[seed : seed + 1])[:, 0])
        columns[-1][seed] = 0  # a self-distance need not be 0
        weights = torch.stack(columns).amin(0).double().numpy()
    return torch.stack(columns).argmin(0)
