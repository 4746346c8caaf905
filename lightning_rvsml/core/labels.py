"""The user's labels, and the class indices that stand for them."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, warn

Label = str | int | float | bool


def as_labels(labels: Any, count: int, *, name: str = "labels") -> list[Label]:
    """Check `count` labels, and return plain values that a weights-only checkpoint can hold."""
    if hasattr(labels, "columns") or (
        hasattr(labels, "__array__") and not isinstance(labels, Iterable)
    ):
        labels = np.asarray(labels, object)
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"{name} must hold one value per sequence, not {labels!r}.")
    values = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    values = [v.tolist() if isinstance(v, np.generic | np.ndarray | Tensor) else v for v in values]
    if values and all(isinstance(value, list) for value in values):
        if any(len(row) != 1 for row in values):
            raise InputError(
                f"{name} has several values for each sequence, but takes one. If they are one-hot, "
                "pass numpy.argmax(labels, axis=1)."
            )
        return as_labels([row[0] for row in values], count, name=name)
    if len(values) != count:
        raise InputError(f"There are {count} sequences but {len(values)} {name}. Give one each.")
    for i, value in enumerate(values):
        if type(value) not in (str, int, float, bool) or (
            isinstance(value, float) and math.isnan(value)
        ):
            raise InputError(f"{name}[{i}] is {value!r}. Use a string or a number.")
    return values


def is_single(value: Any) -> bool:
    """Tell one label or id, also as an array of no dimension, from several."""
    return isinstance(value, str) or getattr(value, "ndim", None) == 0 or not np.iterable(value)


def sorted_classes(labels: Iterable[Label]) -> list[Label]:
    """List the different labels in order, with numbers before text."""
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def class_indices(labels: Iterable[Label], classes: Sequence[Label]) -> Tensor:
    """Return each label's position in `classes`, (labels,), or -1 for one that is not there."""
    position = {label: i for i, label in enumerate(classes)}
    return torch.tensor([position.get(label, -1) for label in labels], dtype=torch.int64)


def match_classes(labels: Iterable[Label], classes: Sequence[Label]) -> tuple[Tensor, list[Label]]:
    """Find labels among `classes`, also in another spelling, as 1 is found in "1.0".

    Returns:
        Each label's position, (labels,), and `classes` extended by the labels that it lacked.
    """
    known, indices = list(classes), []
    spelled = {_spelling(label): i for i, label in reversed(list(enumerate(known)))}
    position = {label: i for i, label in enumerate(known)}
    for label in labels:
        if label not in position:
            position[label] = spelled.get(_spelling(label), len(known))
            known += [label] * (position[label] == len(known))
        indices.append(position[label])
    return torch.tensor(indices, dtype=torch.int64), known


def label_array(classes: Sequence[Label]) -> np.ndarray:
    """Turn classes into an array that class indices can index, without changing any value."""
    array = np.array(classes)
    return array if array.tolist() == list(classes) else np.array(classes, dtype=object)


def warn_of_lookalikes(classes: Iterable[Label]) -> None:
    """Warn of classes that differ only in case, spacing or the way a number is written."""
    seen: dict[object, Label] = {}
    for label in classes:
        text = re.sub(r"[\s_-]+(?=\D)", " ", _spelling(label).casefold())
        key = float(text) if re.fullmatch(r"[-+]?\d{1,15}(\.\d{0,15})?", text) else text
        if (other := seen.setdefault(key, label)) is not label:
            warn(
                f"The labels {other!r} and {label!r} are taken as two classes. If they are one, "
                "spell them alike."
            )
            return


def check_discrete(classes: Sequence[Label], sequences: int) -> None:
    """Refuse the `classes` of so many `sequences` if they look like continuous measurements."""
    fractions = sum(bool(re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", _spelling(one))) for one in classes)
    if fractions >= 6 and fractions > 0.75 * sequences:
        raise InputError(
            f"The labels look like continuous measurements: {len(classes):,} values, such as "
            f"{classes[0]!r}, for {sequences:,} sequences. Bin them into classes: numpy.digitize."
        )


def _spelling(label: Label) -> str:
    """Spell 1, 1.0 and "1.0" alike. Zeros in front, as in "007", may matter and so stay."""
    text = unicodedata.normalize("NFC", str(label).strip())
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)
