"""The result of a prediction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.labels import Label, label_array


@dataclass(frozen=True)
class Prediction:
    """Labels, neighbours and confidence, with one row for each sequence."""

    classes: list[Label]
    winners: Tensor  # positions in `classes`
    distances: Tensor  # (sequences, neighbours), or one column for the nearest virtual sequence
    neighbors: Tensor | None = None  # positions in the gallery
    probabilities: Tensor | None = None  # (sequences, classes)
    novelty: Tensor | None = None

    @classmethod
    def joined(cls, blocks: Iterable["Prediction"]) -> "Prediction":
        """Concatenate the predictions for consecutive blocks of sequences."""
        classes, *columns = zip(*(vars(block).values() for block in blocks), strict=True)
        tensors: list[Any] = [None if one[0] is None else torch.cat(one) for one in columns]
        return cls(classes[0], *tensors)

    @property
    def labels(self) -> np.ndarray:
        return label_array(self.classes)[self.winners.numpy()]

    def as_dict(self) -> dict[str, Any]:
        """Give what `Trainer.predict` returns: the columns that were computed, by name."""
        confidence = None if self.probabilities is None else self.probabilities.amax(1)
        columns = {"labels": self.labels, "distances": self.distances, "neighbors": self.neighbors}
        columns |= {"confidence": confidence, "novelty": self.novelty}
        return {name: column for name, column in columns.items() if column is not None}


def unless_novel(labels: np.ndarray, novel: Any, others: Sequence[Any]) -> np.ndarray:
    """Replace the labels that the mask `novel` marks by `others`: one for each, or one for all."""
    choices, rows = label_array([*labels.tolist(), *others]), np.arange(len(labels))
    return choices[np.where(np.asarray(novel), len(labels) + rows % len(others), rows)]
