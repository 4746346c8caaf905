"""The interface of every objective."""

import math
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.encoders.embedder import Embedder


@dataclass(frozen=True)
class Progress:
    """How many of a fit's steps are done."""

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
