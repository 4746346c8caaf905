"""A user's preference among the classes."""

from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_number
from lightning_rvsml.core.labels import Label, as_labels, match_classes

ClassWeight = Literal["balanced"] | dict[Label, float] | None


def checked_class_weight(class_weight: object) -> ClassWeight:
    """Check the argument, and give it as plain values that a checkpoint can hold."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        return "balanced"
    if not isinstance(class_weight, Mapping):
        raise InputError(
            "class_weight must be None, 'balanced' or a dict from labels to weights, not "
            f"{class_weight!r}."
        )
    for label, weight in class_weight.items():
        check_number(f"class_weight[{label!r}]", weight)
    labels = as_labels(list(class_weight), len(class_weight), name="The labels of class_weight")
    return dict(zip(labels, map(float, class_weight.values()), strict=True))


def check_weighted_labels(class_weight: ClassWeight, classes: Sequence[Label]) -> None:
    """Refuse a weight for a label that is not among `classes`."""
    labels = class_weight if isinstance(class_weight, dict) else ()
    if unknown := match_classes(labels, classes)[1][len(classes) :]:
        listed = ", ".join(map(repr, classes[:20])) + ", ..." * (len(classes) > 20)
        raise InputError(
            f"class_weight has the label {unknown[0]!r}, but the classes are {listed}."
        )


def log_weights(
    class_weight: Literal["balanced"] | dict[Label, float], classes: Sequence[Label], sizes: Tensor
) -> Tensor:
    """Give the (classes,) logarithms of the weights, relative to that of the largest class."""
    if isinstance(class_weight, str):
        weights = 1 / sizes.double().clamp_min(1)
    else:
        positions, known = match_classes(class_weight, classes)
        weights = torch.ones(len(known), dtype=torch.float64)
        weights[positions] = weights.new_tensor(list(class_weight.values()))
    logs = weights[: len(classes)].log()
    return logs - logs[sizes.argmax()]
