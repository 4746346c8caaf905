"""Regressive virtual metric learning (Perrot and Habrard, NIPS 2015)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.core.errors import check_number
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences, per_frame


@dataclass(frozen=True, kw_only=True)
class RVML(LinearMethod):
    """Ridge regression of every frame onto the unit vector of its class.

    Args:
        beta: The weight of the ridge, against the mean squared error of a frame.
    """

    beta: float = 1e-3

    def __post_init__(self) -> None:
        check_number("beta", self.beta, allow_zero=True)

    def learn(self, sequences: Sequences, labels: Tensor) -> Tensor:
        classes, labels = int(labels.max()) + 1, per_frame(labels, sequences.lengths)
        gram = self.beta * len(labels) * torch.eye(sequences.features, dtype=torch.float64)
        correlation = gram.new_zeros(sequences.features, classes)
        for start in range(0, len(labels), FRAMES_PER_BLOCK):
            block = slice(start, start + FRAMES_PER_BLOCK)
            frames = sequences.frames[block].double()
            gram += frames.T @ frames
            correlation += frames.T @ one_hot(labels[block], classes).double()
        return torch.linalg.solve(gram, correlation)
