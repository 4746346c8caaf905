"""What a fitted model knows besides its weights."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from lightning_rvsml.core.columns import by_name
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequences import Sequences, as_sequences, check_features
from lightning_rvsml.core.split import Split
from lightning_rvsml.virtual.bank import Bank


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
    gallery: Split | None  # the training sequences as given, with a list of classes of its own
    bank: Bank | None = None  # the virtual sequences
    word_vectors: str | None = None  # where a semantic bank's words came from
    word_center: Tensor | None = None

    def stored_gallery(self) -> Split:
        if self.gallery is None:
            raise InputError(
                "This model was saved without its training sequences. Predict with "
                "search='virtual', or use the final checkpoint of a fit with keep_gallery=True."
            )
        return self.gallery

    def checked(self, xs: Any, name: str = "xs") -> Sequences:
        """A user's sequences, with the features of training."""
        sequences = as_sequences(by_name(xs, self.feature_names), name=name)
        self.check_features(sequences, name)
        return sequences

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
