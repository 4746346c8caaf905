"""A DataModule for sequences that are already in memory."""

from dataclasses import dataclass
from typing import Any

from lightning_rvsml.core.columns import by_name, column_names
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.data.base import BaseDataModule, Part, Parts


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
        pairs = {name: _pair(name, getattr(self, name)) for name in ("train", "val", "test")}
        names = self.feature_names or column_names(pairs["train"] and pairs["train"][0])
        parts: dict[str, Any] = {
            name: Part(
                by_name(pair[0], names), pair[1], groups=self.groups if name == "train" else None
            )
            for name, pair in pairs.items()
            if pair is not None
        }
        predict = None if self.predict is None else Part(by_name(self.predict, names))
        return Parts(**parts, predict=predict, feature_names=names)


def _pair(name: str, pair: Any) -> Any:
    if pair is not None and (not isinstance(pair, tuple | list) or len(pair) != 2):
        raise InputError(f"{name} must be a (sequences, labels) pair.")
    return pair
