"""The user's labels, and the class indices that stand for them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError

Label = str | int | float | bool


def as_labels(labels: Any, count: int, *, name: str = "labels") -> list[Label]:
    """One plain Python value per sequence, which a weights-only checkpoint can hold."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"{name} must hold one value per sequence, not {labels!r}.")
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    values = [value.tolist() if isinstance(value, Tensor) else value for value in values]
    if len(values) != count:
        raise InputError(f"There are {count} sequences but {len(values)} {name}. Give one each.")
    for i, value in enumerate(values):
        if type(value) not in (str, int, float, bool) or (
            isinstance(value, float) and math.isnan(value)
        ):
            raise InputError(f"{name}[{i}] is {value!r}. Use a string or a number.")
    return values


def sorted_classes(labels: Iterable[Label]) -> list[Label]:
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def class_indices(labels: Iterable[Label], classes: Sequence[Label]) -> Tensor:
    """Each label's position in `classes`, or -1 for one that is not there."""
    position = {label: i for i, label in enumerate(classes)}
    return torch.tensor([position.get(label, -1) for label in labels], dtype=torch.int64)


def match_classes(labels: Iterable[Label], classes: Sequence[Label]) -> tuple[Tensor, list[Label]]:
    """Each label's position in `classes`, and `classes` with those that it lacked at its end.

    Spelling counts too, since a file that holds only the labels 1 and 2 reads them as numbers.
    """
    known, indices = list(classes), []
    position = {key: i for spell in (str, lambda c: c) for i, key in enumerate(map(spell, known))}
    for label in labels:
        if label not in position and str(label) not in position:
            position[label] = len(known)
            known.append(label)
        indices.append(position[label if label in position else str(label)])
    return torch.tensor(indices, dtype=torch.int64), known


def label_array(classes: Sequence[Label]) -> np.ndarray:
    """Classes as an array that class indices can index; numbers among strings stay numbers."""
    mixed = len({isinstance(label, str) for label in classes}) > 1
    return np.array(classes, dtype=object if mixed else None)
