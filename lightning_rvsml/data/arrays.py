"""A DataModule for sequences that are already in memory."""

from dataclasses import dataclass, replace
from typing import Any

from lightning_rvsml.core.axes import in_our_layout
from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.data.base import BaseDataModule, Part, Parts
from lightning_rvsml.io.dataframes import has_names, labelled_frames, read_frames, unpacked
from lightning_rvsml.io.options import Options
from lightning_rvsml.retrieval.state import FittedState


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
    """Whether arrays are (features, frames), as in aeon. By default not; a doubt is warned of."""

    def __post_init__(self) -> None:
        names = self.feature_names
        super().__post_init__()
        check_choice("channels_first", self.channels_first, (None, True, False))
        self.feature_names = self._named = None if names is None else [str(name) for name in names]
        self._model: FittedState | None = None
        self._has_frames = False

    def match_model(self, state: FittedState | None) -> bool:
        self._model = state and replace(state, gallery=None)
        if (
            state
            and self._has_frames
            and not self._named
            and state.feature_names != self.feature_names
        ):
            self._loaded = {}  # the DataFrames were read for no model, or for another
        return not self._loaded

    def load(self) -> Parts:
        model, parts, columns = self._model, dict[str, Any](), dict[str, str]()
        names, named = self._named or (model and model.feature_names), self._named
        width, remembered = model.features if model else None, dict((model and model.reading) or {})
        for name in ("train", "val", "test", "predict"):
            if (given := vars(self)[name]) is None:
                continue
            xs, labels = (given, None) if name == "predict" else _pair(name, given)
            if (listed := unpacked(xs)) is not xs:  # a generator cannot be read twice
                vars(self)[name] = listed if name == "predict" else (listed, labels)
            groups = self.groups if name == "train" else None
            if has_names(listed, None if names else width):
                wants = {
                    "wants_labels": name != "predict",
                    "wants_groups": name == "train" and groups is None,
                }
                options = Options.among({"features": names, **wants})
                if name == "predict":
                    found = read_frames(listed, options, name, remembered)
                else:
                    found = labelled_frames(listed, labels, options, name, remembered)
                names = named = names or (None if parts else found.feature_names)
                remembered |= {"layout": "wide"} if found.layout else {}
                columns, self._has_frames = columns or found.columns, True
                parts[name] = Part(
                    found.sequences,
                    found.labels,
                    found.ids,
                    found.groups if groups is None else groups,
                )
                width = width or found.sequences[0].shape[1]
            else:
                layout = (
                    self.channels_first if self.channels_first or not (parts or model) else False
                )
                parts[name] = Part(in_our_layout(listed, layout, name), labels, groups=groups)
                width = width or parts[name].sequences.features
        return Parts(**parts, feature_names=named, columns=columns, reading=remembered or None)


def _pair(name: str, given: Any) -> Any:
    if has_names(unpacked(given)) and (not isinstance(given, list | tuple) or len(given) != 2):
        return given, None
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"{name} must be a (sequences, labels) pair, or a DataFrame with both.")
    return given
