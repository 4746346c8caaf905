"""A DataModule for sequences that are already in memory."""

from dataclasses import dataclass, replace
from typing import Any

from lightning_rvsml.core.axes import in_our_layout
from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.core.padding import has_lengths
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet, as_sequence_set
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.preparation import UNLABELLED, Sets, with_shared_classes
from lightning_rvsml.data.readers.audio import within_band
from lightning_rvsml.data.readers.dataframes import (
    Groups,
    has_names,
    labelled_frames,
    read_frames,
    unpacked,
)
from lightning_rvsml.data.readers.formats import are_audio_paths, read_audio_paths
from lightning_rvsml.data.readers.options import Options


@dataclass(kw_only=True, eq=False, repr=False)
class SequenceDataModule(BaseDataModule):
    """Labelled sequences in any form that `Sequences` accepts, or as lists of audio files.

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
    negatives: Any = None
    """Unlabelled sequences of no class, which `reject` should turn away. Long ones are cut."""
    groups: Any = None
    """The speaker or subject of each training sequence, or of each row of one long DataFrame. By
    default the column group. Validation keeps groups apart."""
    feature_names: list[str] | None = None
    """Stored in the model, which then matches the columns of files by name."""
    channels_first: bool | None = None
    """Whether arrays are (features, frames), as in aeon. By default not; a doubt is an error."""

    def __post_init__(self) -> None:
        names = self.feature_names
        super().__post_init__()
        check_choice("channels_first", self.channels_first, (None, True, False))
        self.feature_names = self._named = None if names is None else [str(name) for name in names]
        self._has_frames = False

    def match_model(self, schema: Schema | None) -> bool:
        super().match_model(schema)
        if (
            schema
            and self._has_frames
            and not self._named
            and schema.feature_names != self.feature_names
        ):
            self._loaded = {}  # the DataFrames were read for no model, or for another
        return not self._loaded

    def load(self) -> Sets:
        model = self._fitted
        names = self._named or (model.feature_names if model else None)  # the columns to read
        width, reading = (model.input_features, dict(model.reading or {})) if model else (None, {})
        sets: Sets = {}
        reported_names, columns = self._named, dict[str, str]()
        for name in ("train", "val", "test", *UNLABELLED):
            if vars(self)[name] is None:
                continue
            xs, labels = self._unpacked(name)
            if are_audio_paths(xs):
                read = read_audio_paths(xs, names, reading, name)
                found = self._from_arrays(name, read.source, labels, knows_features=True)
                names = reported_names = read.feature_names
                reading |= read.reading or {}
            elif has_names(xs, None if names else width):
                found = self._from_frames(name, xs, labels, names, reading)
                names = reported_names = names or (None if sets else found.feature_names)
                reading |= found.reading or {}
                columns, self._has_frames = columns or found.columns, True
            else:
                found = self._from_arrays(name, xs, labels, knows_features=width is not None)
                if model and model.takes_sound and found.source.features == 1:
                    found = replace(found, source=within_band(found.source, model.training_rate))
            sets[name], width = found, width or found.source.features
        return {
            name: replace(
                one, feature_names=reported_names, columns=columns, reading=reading or None
            )
            for name, one in with_shared_classes(sets).items()
        }

    def _from_frames(
        self, name: str, xs: Any, labels: Any, features: list[str] | None, reading: dict[str, Any]
    ) -> SequenceSet:
        options = Options(features=features, wants_groups=name == "train")
        if name in UNLABELLED:
            return read_frames(xs, replace(options, wants_labels=False), name, reading)
        groups = self.groups if name == "train" else None
        return labelled_frames(xs, labels, options, name, reading, groups)

    def _from_arrays(self, name: str, xs: Any, labels: Any, *, knows_features: bool) -> SequenceSet:
        # Once the number of features is known, transposed arrays fail on that.
        channels_first = bool(self.channels_first) if knows_features else self.channels_first
        sequences = in_our_layout(xs, channels_first, name)
        if labels is None and name not in UNLABELLED:
            raise InputError(f"{name} labels must hold one value per sequence, not None.")
        groups = self.groups if name == "train" else None
        found = as_sequence_set(sequences, labels, groups=groups, name=name)
        return replace(found, may_be_padded=not has_lengths(xs))

    def _unpacked(self, name: str) -> tuple[Any, Any]:
        """Return a split's sequences and labels. A generator is kept as a list, to be reread."""
        given = vars(self)[name] = unpacked(vars(self)[name])
        is_pair = (
            isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given, Groups)
        )
        if name in UNLABELLED or (has_names(given) and not is_pair):
            return given, None
        if not is_pair:
            raise InputError(
                f"{name} must be a (sequences, labels) pair, or a DataFrame with both."
            )
        vars(self)[name] = pair = unpacked(given[0]), given[1]
        return pair
