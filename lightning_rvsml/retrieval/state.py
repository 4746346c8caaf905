"""What a fitted model knows besides its weights."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.outliers import (
    usual_range_of,
    warn_of_outliers,
    warn_of_outliers_in,
    widened,
)
from lightning_rvsml.core.padding import End, ends_without_zeros, has_lengths, trimmed
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, as_sequences, check_features
from lightning_rvsml.data.readers.dataframes import (
    has_names,
    labelled_frames,
    read_frames,
    unpacked,
)
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.calibration import Calibration


@dataclass(frozen=True, eq=False)
class FittedState:
    """The facts about the training data, and the sequences that a prediction searches.

    They are not buffers, which would follow the model to the GPU and be broadcast at every step.
    """

    classes: list[Label]  # that the weights were trained on
    features: int
    feature_names: list[str] | None
    dtype: torch.dtype  # of the training frames
    typical_length: int  # their median
    gallery: (
        SequenceSet | None
    )  # the training sequences as given, with a list of classes of its own
    bank: Bank | None = None  # the virtual sequences
    word_vectors: str | None = None  # where a semantic bank's words came from
    word_center: Tensor | None = None
    usual_range: Tensor | None = None  # of each feature in training
    reading: dict[str, Any] | None = None  # the options with which its files were read
    selection: dict[str, Any] | None = None  # the "trials" that replaced its "given" settings
    member_weights: list[float] | None = None  # that an ensemble has learned
    enrolled: int | None = None  # sequences at the end of the gallery; None if it is as trained
    held_out: Tensor | None = None  # marks those of the gallery that only served to validate
    calibration: Calibration | None = None  # from sequences that the fit held out
    transfer_calibration: Calibration | None = None  # the same, for a gallery with new classes
    gate: float | None = None  # the `reject` that best parts seen classes from unseen ones
    padded_ends: list[End] | None = None  # at which a query's frames of zeros are padding

    @cached_property
    def current_range(self) -> Tensor | None:
        """The usual range of each feature, (2, features), in training and in what was enrolled."""
        usual, gallery = self.usual_range, self.gallery
        if not gallery:
            return usual
        if usual is None:  # format 1 does not store it
            usual = usual_range_of(gallery)
        return widened(usual, gallery.tail(self.enrolled)) if self.enrolled else usual

    @cached_property
    def current_padded_ends(self) -> list[End]:
        """The ends at which neither the training sequences nor the enrolled ones have zeros."""
        ends = self.padded_ends or []
        if not self.enrolled:
            return ends
        added = self.stored_gallery().tail(self.enrolled)
        return [end for end in ends if end in ends_without_zeros(added.source, added.rows)]

    @property
    def schema(self) -> Schema:
        classes = list(dict.fromkeys(self.classes + self.current_classes()))
        facts = self.features, self.feature_names, self.dtype, self.typical_length
        return Schema(
            classes, *facts, self.current_range, (*self.current_padded_ends,), self.reading
        )

    def current_classes(self) -> list[Label]:
        """Those that a prediction chooses among."""
        return self.classes if self.gallery is None else self.gallery.classes

    def has_new_classes(self, gallery: SequenceSet | None = None) -> bool:
        """Whether that gallery, or else its own, has a class that it was not trained on."""
        classes = self.current_classes() if gallery is None else gallery.present_classes()
        return len(match_classes(classes, self.classes)[1]) > len(self.classes)

    def current_calibration(self) -> Calibration | None:
        return self.transfer_calibration if self.has_new_classes() else self.calibration

    def with_gallery_of(self, other: "FittedState") -> "FittedState":
        return replace(
            self, gallery=other.gallery, enrolled=other.enrolled, held_out=other.held_out
        )

    def without_gallery(self) -> "FittedState":
        return replace(self, gallery=None, enrolled=None, held_out=None)

    def searched_gallery(self) -> SequenceSet:
        if not len(gallery := self.stored_gallery()):
            raise InputError("This model has forgotten all its sequences. Enroll some first.")
        return gallery

    def stored_gallery(self) -> SequenceSet:
        if self.gallery is None:
            raise InputError(
                "This model was saved without its training sequences. Predict with "
                "search='virtual', or use the final checkpoint of a fit with keep_gallery=True."
            )
        return self.gallery

    def checked(self, xs: Any, name: str = "xs") -> Sequences:
        """Read a user's sequences, without padding, and check them against those of training."""
        if has_names(xs := unpacked(xs), None if self.feature_names else self.features):
            options = Options(features=self.feature_names, wants_labels=False, wants_groups=False)
            xs = read_frames(xs, options, name, self.reading).source
            xs = self.unpadded(xs) if xs.features == self.features else xs
        sequences = as_sequences(xs, name=name)
        self.check_features(sequences, name)
        if not has_lengths(xs):
            sequences = self.unpadded(sequences)
        if (usual := self.current_range) is not None:
            warn_of_outliers(sequences, usual, name, range(len(sequences)), self.feature_names)
        return sequences

    def unpadded(self, sequences: Sequences) -> Sequences:
        """Drop frames of zeros at the ends where the training sequences had none."""
        return trimmed(sequences, self.current_padded_ends)

    def labelled_tables(self, xs: Any, labels: Any, name: str = "xs") -> SequenceSet | None:
        """Unpacked DataFrames with their labels, taken as a fit does; None for other sequences."""
        if not has_names(xs, None if self.feature_names else self.features):
            return None
        options = Options(features=self.feature_names, wants_groups=False)
        return labelled_frames(xs, labels, options, name, self.reading)

    def check_split(
        self, split: SequenceSet, name: str, feature_names: list[str] | None = None
    ) -> None:
        self.check_features(split.source, name, feature_names)
        if (usual := self.current_range) is not None:
            warn_of_outliers_in(split, usual, name, self.feature_names)

    def check_features(
        self, sequences: Sequences, name: str, feature_names: list[str] | None = None
    ) -> None:
        reference = f"the model was fitted on (frames, {self.features})"
        check_features(sequences, self.features, name=f"{name}[0]", reference=reference)
        given, fitted = feature_names, self.feature_names
        if given and fitted and [n.casefold() for n in given] != [n.casefold() for n in fitted]:
            raise InputError(
                f"The data has the features {given}, but the model was fitted on {fitted}. Read "
                "the data with features=model.feature_names."
            )

    def check_classes(self, classes: list[Label]) -> None:
        if classes != self.classes:
            raise InputError(
                f"This model was fitted on the classes {self.classes}, but the data has "
                f"{classes}. Create a new model for them."
            )

    def layer_sizes(self) -> tuple[Any, ...]:
        """All that decides the shapes of a model's layers."""
        return self.features, self.dtype, self.typical_length, self.bank and self.bank.dimension

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes, and its frames may be a map of a huge file
