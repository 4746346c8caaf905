"""A DataModule for sequences that are already in memory."""

from dataclasses import dataclass
from typing import Any

from lightning_rvsml.data.base import BaseDataModule, Part, Parts
from lightning_rvsml.errors import InputError


@dataclass(kw_only=True, eq=False, repr=False)
class SequenceDataModule(BaseDataModule):
    """Labelled sequences in any form that `Sequences` accepts.

    Example:
        >>> data = SequenceDataModule(train=([[0, 1, 2], [0, 2], [5, 4], [5, 5, 3]], list("aabb")))
        >>> data.setup()
        >>> data.classes, len(data.splits["train"]), len(data.splits["val"])
        (['a', 'b'], 2, 2)
    """

    train: Any = None
    """A (sequences, labels) pair."""
    val: Any = None
    """A (sequences, labels) pair to validate on, instead of a part of `train`."""
    test: Any = None
    """A (sequences, labels) pair."""
    predict: Any = None
    """Unlabelled sequences."""
    groups: Any = None
    """The speaker or subject of each training sequence; validation keeps groups apart."""
    feature_names: list[str] | None = None
    """Stored in the model, which then matches the columns of files by name."""

    def __post_init__(self) -> None:
        names = self.feature_names
        super().__post_init__()
        self.feature_names = None if names is None else [str(name) for name in names]

    def load(self) -> Parts:
        return Parts(
            train=_labelled("train", self.train, self.groups),
            val=_labelled("val", self.val),
            test=_labelled("test", self.test),
            predict=None if self.predict is None else Part(self.predict),
            feature_names=self.feature_names,
        )


def _labelled(name: str, pair: Any, groups: Any = None) -> Part | None:
    if pair is None:
        return None
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{name} must be a (sequences, labels) pair.")
    return Part(pair[0], pair[1], groups=groups)
