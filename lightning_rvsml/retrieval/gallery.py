"""The labelled sequences that a prediction searches."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, match_classes, sorted_classes
from lightning_rvsml.core.outliers import widened
from lightning_rvsml.core.padding import ends_without_zeros
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import concatenate
from lightning_rvsml.retrieval.descriptions import Described
from lightning_rvsml.retrieval.sketches import Sketches

_MOST_NEGATIVES = 1000  # that are learned from and compared with
NO_CLASS = "(negatives)"  # the label under which they are searched


@dataclass(frozen=True, eq=False)
class Gallery:
    """Raw sequences, and which of them were trained on, held out or enrolled.

    They are no buffers, which would follow a model to the GPU and be broadcast at every step.
    """

    trained_classes: list[Label]
    sequences: SequenceSet | None = None  # with a list of classes of its own; None if not kept
    enrolled: int | None = None  # sequences at the end; None if the gallery is as trained
    held_out: Tensor | None = None  # marks the sequences that only served to validate
    negatives: SequenceSet | None = None  # examples of no class; pieces of one have one id
    sketches: dict[int, Sketches] = field(default_factory=dict)  # by the place of a closed form
    described: Described | None = None  # classes that were enrolled by description

    @property
    def classes(self) -> list[Label]:
        """The classes that have sequences, or had if those were not kept."""
        return self.trained_classes if self.sequences is None else self.sequences.classes

    @property
    def all_classes(self) -> list[Label]:
        """The classes that a prediction chooses among, the described ones too."""
        if self.described is None:
            return self.classes
        return self._ordered(match_classes(self.described.labels, self.classes)[1])

    @property
    def descriptions(self) -> dict[Label, str]:
        """The description of each class that was enrolled with one."""
        return dict(self.described.phrases) if self.described else {}

    @property
    def ids(self) -> list[Label]:
        """The ids of the sequences, and then of the negatives."""
        return self.stored().ids + ([] if self.negatives is None else self.negatives.ids)

    @property
    def is_edited(self) -> bool:
        return self.enrolled is not None

    def has_new_classes(self, searched: SequenceSet | None = None) -> bool:
        """Tell whether `searched`, or else the gallery, has a class that was not trained on."""
        classes = self.classes if searched is None else searched.present_classes()
        return len(match_classes(classes, self.trained_classes)[1]) > len(self.trained_classes)

    def new_classes(self) -> list[Label]:
        """List the classes that were not trained on."""
        return match_classes(self.classes, self.trained_classes)[1][len(self.trained_classes) :]

    def trained_mask(self) -> Tensor:
        """Mark the (members,) of trained classes."""
        places = match_classes(self.classes, self.trained_classes)[0]
        return (places < len(self.trained_classes))[self.stored().labels]

    def enrolled_mask(self) -> Tensor:
        """Mark the (members,) that were enrolled."""
        return torch.arange(len(self.stored())) >= len(self.stored()) - (self.enrolled or 0)

    def of_trained_classes(self) -> tuple["Gallery", Tensor]:
        """Leave out the new classes, unless there are no others. Give the positions that stay."""
        if not self.has_new_classes() or not (stays := self.trained_mask()).any():
            return self, torch.arange(len(self.sequences or ()))
        kept, part = stays.nonzero()[:, 0], self.stored().subset(stays.numpy())
        return self.edited(part, kept), kept

    def edited(self, sequences: SequenceSet, kept: Tensor) -> "Gallery":
        """Make the gallery of `sequences`: the old ones at the ascending `kept`, then new ones.

        It lists only classes with members. They stay sorted, unless the data had another order.
        """
        classes, added = self._ordered(sequences.present_classes()), len(sequences) - len(kept)
        return replace(
            self,
            sequences=sequences.relabelled(classes),
            enrolled=int(self.enrolled_mask()[kept].sum()) + added,
            held_out=None if self.held_out is None else pad(self.held_out[kept], (0, added)),
            sketches={place: one.edited(kept) for place, one in self.sketches.items()},
        )

    def used_negatives(self) -> SequenceSet | None:
        """Give the negatives, or an even sample of very many."""
        if self.negatives is None or len(self.negatives) <= _MOST_NEGATIVES:
            return self.negatives
        chosen = np.arange(_MOST_NEGATIVES) * len(self.negatives) // _MOST_NEGATIVES
        return self.negatives.subset(np.isin(np.arange(len(self.negatives)), chosen))

    def rivals(self) -> tuple[SequenceSet, Tensor]:
        """Give the new classes' members and then any negatives, with the former's positions."""
        new = ~self.trained_mask()
        split = self.stored().subset(new.numpy()).relabelled(self.new_classes())
        return self.before_negatives(split), new.nonzero()[:, 0]

    def before_negatives(self, split: SequenceSet) -> SequenceSet:
        """Append any negatives to `split`, as one more class."""
        if (negatives := self.used_negatives()) is None:
            return split
        parts = [one.sequences() for one in (split, negatives) if len(one)]
        labels = pad(split.labels, (0, len(negatives)), value=len(split.classes))
        rows, classes = torch.arange(len(labels)), [*split.classes, NO_CLASS]
        return SequenceSet(concatenate(parts), rows, labels, rows.tolist(), classes)

    def unlearned_among(self, split: SequenceSet) -> Tensor:
        """Mark the (members,) of `split` that this gallery has as held out or enrolled."""
        if self.sequences is None:
            return torch.zeros(len(split), dtype=torch.bool)
        marked = self.enrolled_mask()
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
        ends = tuple(end for end in schema.padded_ends if end in unpadded or schema.front)
        return replace(schema, usual_range=usual, padded_ends=ends)

    def _ordered(self, classes: list[Label]) -> list[Label]:
        is_sorted = self.trained_classes == sorted_classes(self.trained_classes)
        return sorted_classes(classes) if is_sorted else classes

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # it never changes, and its frames may be a map of a huge file
