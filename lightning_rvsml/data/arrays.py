"""A DataModule for sequences that are already in memory."""

from dataclasses import dataclass
from typing import Any

from lightning_rvsml.core.axes import in_our_layout
from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.core.padding import has_lengths
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.data.base import BaseDataModule, Part, Parts
from lightning_rvsml.data.readers.dataframes import (
    Groups,
    has_names,
    labelled_frames,
    read_frames,
    unpacked,
)
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.recordings import Recordings


@dataclass(kw_only=True, eq=False, repr=False)
class SequenceDataModule(BaseDataModule):
    """Labelled sequences in any form that `Sequences` accepts.

    Examples:
        >>> data = SequenceDataModule(train=([[0, 1, 2], [0, 2], [5, 4], [5, 5, 3]], list("aabb")))
        >>> data.setup()
        >>> data.classes, len(data.splits["train"]), len(data.splits["val"])
        (['a', 'b'], 2, 2)
    """

    train: Any = None
    """A (sequences, labels) pair, or one DataFrame with the columns id and label."""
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
    channels_first: bool | None = None
    """Whether arrays are (features, frames), as in aeon. By default not; a doubt is an error."""

    def __post_init__(self) -> None:
        names = self.feature_names
        super().__post_init__()
        check_choice("channels_first", self.channels_first, (None, True, False))
        self.feature_names = self._named = None if names is None else [str(name) for name in names]
        self._model: Schema | None = None
        self._has_frames = False

    def match_model(self, schema: Schema | None) -> bool:
        self._model = schema
        if (
            schema
            and self._has_frames
            and not self._named
            and schema.feature_names != self.feature_names
        ):
            self._loaded = {}  # the DataFrames were read for no model, or for another
        return not self._loaded

    def load(self) -> Parts:
        model, parts, columns = self._model, dict[str, Any](), dict[str, str]()
        names, named = self._named or (model and model.feature_names), self._named
        width, reading = (model.features, dict(model.reading or {})) if model else (None, {})
        for name in ("train", "val", "test", "predict"):
            if vars(self)[name] is None:
                continue
            xs, labels = self._unpacked(name)
            groups = self.groups if name == "train" else None
            if has_names(xs, None if names else width):
                found = _from_frames(
                    name, xs, labels, names, name == "train" and groups is None, reading
                )
                names = named = names or (None if parts else found.feature_names)
                reading |= {"layout": found.layout} if found.layout else {}
                columns, self._has_frames = columns or found.columns, True
                groups = found.groups if groups is None else groups
                parts[name] = Part(found.sequences, found.labels, found.ids, groups)
            else:
                # Only the first arrays raise a doubt; later ones must have their features anyway.
                layout = self.channels_first if width is None else bool(self.channels_first)
                parts[name] = Part(
                    in_our_layout(xs, layout, name), labels, groups=groups, exact=has_lengths(xs)
                )
            width = width or parts[name].sequences[0].shape[1]
        return Parts(**parts, feature_names=named, columns=columns, reading=reading or None)

    def _unpacked(self, name: str) -> tuple[Any, Any]:
        """The sequences and their labels. A generator is kept as a list, to be read again."""
        given = vars(self)[name] = unpacked(vars(self)[name])
        is_pair = (
            isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given, Groups)
        )
        if name == "predict" or (has_names(given) and not is_pair):
            return given, None
        if not is_pair:
            raise InputError(
                f"{name} must be a (sequences, labels) pair, or a DataFrame with both."
            )
        vars(self)[name] = pair = unpacked(given[0]), given[1]
        return pair


def _from_frames(
    name: str, xs: Any, labels: Any, features: Any, wants_groups: bool, reading: dict[str, Any]
) -> Recordings:
    options = Options(features=features, wants_labels=name != "predict", wants_groups=wants_groups)
    if name == "predict":
        return read_frames(xs, options, name, reading)
    return labelled_frames(xs, labels, options, name, reading)
