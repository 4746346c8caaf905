"""The labelled sequences that a prediction searches."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.outliers import widened
from lightning_rvsml.core.padding import ends_without_zeros
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet


@dataclass(frozen=True, eq=False)
class Gallery:
    """Raw sequences, and which of them were trained on, held out or enrolled.

    They are no buffers, which would follow a model to the GPU and be broadcast at every step.
    """

    trained_classes: list[Label]
    sequences: SequenceSet | None = None  # with a list of classes of its own; None if not kept
    enrolled: int | None = None  # sequences at the end; None if the gallery is as trained
    held_out: Tensor | None = None  # marks the sequences that only served to validate

    @property
    def classes(self) -> list[Label]:
        """The classes that a prediction chooses among."""
        return self.trained_classes if self.sequences is None else self.sequences.classes

    @property
    def is_edited(self) -> bool:
        return self.enrolled is not None

    def has_new_classes(self, searched: SequenceSet | None = None) -> bool:
        """Tell whether `searched`, or else the gallery, has a class that was not trained on."""
        classes = self.classes if searched is None else searched.present_classes()
        return len(match_classes(classes, self.trained_classes)[1]) > len(self.trained_classes)

    def unlearned_among(self, split: SequenceSet) -> Tensor:
        """Mark the (members,) of `split` that this gallery has as held out or enrolled."""
        if self.sequences is None:
            return torch.zeros(len(split), dtype=torch.bool)
        marked = torch.arange(len(self.sequences)) >= len(self.sequences) - (self.enrolled or 0)
        marked = marked if self.held_out is None else marked | self.held_out
        ids = set(self.sequences.subset(marked.numpy()).ids)
        return torch.tensor([one in ids for one in split.ids])

    def without_sequences(self) -> "Gallery":
        """Keep only the trained classes, as for a model that is saved without its gallery."""
        return Gallery(self.trained_classes)

    def stored(self) -> SequenceSet:
        """Give the sequences, or raise an InputError if they were not kept."""
        if self.sequences is None:
            raise InputError(
                "This model was saved without its training sequences. Predict with "
                "search='virtual', or use the final checkpoint of a fit with keep_gallery=True."
            )
        return self.sequences

    def searched(self) -> SequenceSet:
        """Give the sequences to search, or raise an InputError if there are none."""
        if not len(self.stored()):
            raise InputError("This model has forgotten all its sequences. Enroll some first.")
        return self.stored()

    def widen(self, schema: Schema) -> Schema:
        """Adapt the training schema, so that what was enrolled is neither outlier nor padding."""
        if not self.enrolled:
            return schema
        added = self.stored().tail(self.enrolled)
        usual = None if schema.usual_range is None else widened(schema.usual_range, added)
        unpadded = ends_without_zeros(added.source, added.rows)
        ends = tuple(end for end in schema.padded_ends if end in unpadded)
        return replace(schema, usual_range=usual, padded_ends=ends)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes, and its frames may be a map of a huge file
