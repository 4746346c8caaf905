"""What new data must match."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.front import SAMPLE_RATE, Front
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.outliers import warn_of_outliers_in
from lightning_rvsml.core.padding import End, trimmed
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, check_features
from lightning_rvsml.core.timing import Step


@dataclass(frozen=True, eq=False)
class Schema:
    """The facts about a model's training data.

    With a `front`, the sizes, the type and the range are those of the frames that it makes. The
    names, the padding, the reading options and the step are always those of the raw input.
    """

    classes: list[Label]  # that the weights were trained on
    features: int
    feature_names: list[str] | None
    dtype: torch.dtype  # of the training frames
    typical_length: int  # their median
    usual_range: Tensor | None = None  # (2, features); values far outside it are outliers
    padded_ends: tuple[End, ...] = ()  # at which a query's frames of zeros are padding
    reading: dict[str, Any] | None = None  # the options with which the files were read
    step: Step | None = None  # between the frames, if the data had times
    raw_shape: tuple[int, int] | None = None  # the typical length and the features before a front
    front_settings: list[dict[str, Any]] | None = None  # of the steps that made the frames
    front: Front | None = None  # the model's, which stores it

    @property
    def input_features(self) -> int:
        """How many features the raw input has."""
        return self.raw_shape[1] if self.raw_shape else self.features

    @property
    def input_range(self) -> Tensor | None:
        """The usual range of the raw input, if that is known."""
        return None if self.front else self.usual_range

    @property
    def takes_sound(self) -> bool:
        return self.front is not None and self.front.takes_sound

    @property
    def training_rate(self) -> int:
        """The rate whose frequencies the training sound had."""
        return min((self.reading or {}).get("sample_rate") or SAMPLE_RATE, SAMPLE_RATE)

    def through_front(self, raw: Sequences) -> Sequences:
        """Turn checked raw sequences into the frames that the model works on."""
        return self.front.frames_of(raw).to(raw.frames.device) if self.front else raw

    def set_through_front(self, raw: SequenceSet) -> SequenceSet:
        """Do the same for a set, unless it has already passed the front."""
        return self.front.of_set(raw) if self.front and raw.raw is None else raw

    def unpadded(self, sequences: Sequences) -> Sequences:
        """Drop frames of zeros at the ends where the training sequences had none."""
        return trimmed(sequences, list(self.padded_ends))

    def check_set(
        self, data: SequenceSet, name: str, feature_names: list[str] | None = None
    ) -> None:
        """Refuse a set with other features, and warn of its outliers. Messages call it `name`."""
        self.check_features(data.source, name, feature_names)
        if self.input_range is not None:
            warn_of_outliers_in(data, self.input_range, name, self.feature_names)

    def check_features(
        self, sequences: Sequences, name: str, feature_names: list[str] | None = None
    ) -> None:
        """Refuse another number of features, or other names where both sides have names."""
        reference = f"the model was fitted on (frames, {self.input_features})"
        check_features(sequences, self.input_features, name=f"{name}[0]", reference=reference)
        given, fitted = feature_names, self.feature_names
        if given and fitted and [n.casefold() for n in given] != [n.casefold() for n in fitted]:
            raise InputError(
                f"The data has the features {given}, but the model was fitted on {fitted}. Read "
                "the data with features=model.feature_names."
            )

    def check_classes(self, classes: list[Label]) -> None:
        """Refuse to go on training with other classes."""
        if classes != self.classes:
            raise InputError(
                f"This model was fitted on the classes {self.classes}, but the data has "
                f"{classes}. Create a new model for them."
            )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes
