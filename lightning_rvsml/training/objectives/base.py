"""The interface of every objective, and the data that one is made from."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.retrieval.embedder import Embedder
from lightning_rvsml.training.virtual.base import Targets, TrainingSet, VirtualSequences


@dataclass(frozen=True)
class TrainingData:
    """The sequences that a fit learns from."""

    split: SequenceSet  # its classes are the model's
    normalizer: Normalizer
    ranks: Ranks
    indexed: bool  # whether a batch's indices are positions in `split`
    descriptions: Callable[[], Any]  # of the classes, for semantic targets

    def targets(self, virtual: VirtualSequences, measure: Measure) -> Targets:
        training = TrainingSet(
            self.split.classes,
            self.split.labels,
            lambda members: self.normalizer(self.split.take(members).sequences),
            self.descriptions,
        )
        with torch.no_grad():
            return virtual.generate(training, measure)


@dataclass(frozen=True)
class Progress:
    step: int
    steps: float  # in the whole fit

    @property
    def has_end(self) -> bool:
        return 0 < self.steps < math.inf


class Objective(Protocol):
    """Gives the "loss" of a batch, and any other mean to log. Labels are the model's indices."""

    def __call__(
        self, embedder: Embedder, batch: Batch, progress: Progress
    ) -> dict[str, Tensor]: ...
