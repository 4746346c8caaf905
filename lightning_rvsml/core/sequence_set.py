"""One part of a dataset, and the batches drawn from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lightning_rvsml.core.holdout import assign_folds, hold_out, thin_out
from lightning_rvsml.core.labels import (
    Label,
    as_labels,
    class_indices,
    match_classes,
    sorted_classes,
)
from lightning_rvsml.core.ranks import ALONE, Ranks
from lightning_rvsml.core.sequences import Sequences, blocks, moved


class Batch:
    """What the loaders yield. A plain class, because Lightning cannot move a frozen dataclass.

    Attributes:
        sequences: The sequences, without padding.
        labels: Positions in `classes`; -1 for unlabelled sequences.
        indices: Positions in the split, on the CPU.
        classes: The DataModule's `classes`.
        unrounded: The batch as it was on the CPU, if its device lacks float64; else None.
    """

    def __init__(
        self, sequences: Sequences, labels: Tensor, indices: Tensor, classes: Sequence[Label] = ()
    ) -> None:
        self.sequences, self.labels, self.indices = sequences, labels, indices
        self.classes = classes
        self.unrounded: Batch | None = None

    def to(self, device: Any, **kwargs: Any) -> "Batch":
        if isinstance(device, torch.dtype):
            return Batch(self.sequences.to(device), self.labels, self.indices, self.classes)
        sequences, labels = (
            moved(self.sequences, device, **kwargs),
            self.labels.to(device, **kwargs),
        )
        batch = Batch(sequences, labels, self.indices, self.classes)
        batch.unrounded = self if sequences.frames.dtype != self.sequences.frames.dtype else None
        return batch

    def select(self, mask: Tensor) -> "Batch":
        if mask.all():
            return self
        labels = self.labels[mask.to(self.labels.device)]
        return Batch(self.sequences[mask], labels, self.indices[mask], self.classes)

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True, eq=False, repr=False)
class SequenceSet(Dataset[Batch]):
    """Some sequences of `source`, chosen by row so that memory-mapped frames are not copied.

    `rows`, `labels` (positions in `classes`), `ids` and `groups` have one entry per member.
    """

    source: Sequences
    rows: Tensor
    labels: Tensor
    ids: list[Label]
    classes: list[Label]
    groups: np.ndarray | None = None

    @classmethod
    def of(cls, sequences: Sequences, labels: Any) -> "SequenceSet":
        """All of `sequences`, with a user's labels."""
        labels = as_labels(labels, len(sequences))
        classes, rows = sorted_classes(labels), torch.arange(len(labels))
        return cls(sequences, rows, class_indices(labels, classes), rows.tolist(), classes)

    @property
    def lengths(self) -> Tensor:
        return self.source.lengths[self.rows]

    def sequences(self) -> Sequences:
        """All members at once; a copy unless they are the whole source."""
        whole = torch.equal(self.rows, torch.arange(len(self.source)))
        return self.source if whole else self.source[self.rows]

    def subset(self, mask: np.ndarray) -> "SequenceSet":
        members = np.flatnonzero(mask)
        return replace(
            self,
            rows=self.rows[members],
            labels=self.labels[members],
            ids=[self.ids[i] for i in members],
            groups=None if self.groups is None else self.groups[members],
        )

    def split(self, fraction: float, seed: int) -> tuple["SequenceSet", "SequenceSet"]:
        """Divide into the rest and about `fraction` of each class, without parting a group."""
        held = hold_out(self.labels.numpy(), fraction, seed, self.groups)
        return self.subset(~held), self.subset(held)

    def folds(self, count: int, seed: int) -> Iterator[tuple["SequenceSet", "SequenceSet"]]:
        """Give the training and test part of each stratified fold, without parting a group."""
        folds = assign_folds(self.labels.numpy(), count, seed, self.groups)
        return ((self.subset(folds != i), self.subset(folds == i)) for i in range(count))

    def thinned(self, count: int, seed: int) -> "SequenceSet":
        """Keep about `count` members, with some of every class."""
        return self.subset(thin_out(self.labels.numpy(), count, seed))

    def tail(self, count: int) -> "SequenceSet":
        """The last so many members."""
        return self.subset(np.arange(len(self)) >= len(self) - count)

    def present_classes(self) -> list[Label]:
        return [self.classes[i] for i in self.labels.unique().tolist()]

    def relabelled(self, classes: Sequence[Label]) -> "SequenceSet":
        """With labels that count in `classes`, followed by any that only this split has."""
        present, positions = self.labels.unique(return_inverse=True)
        indices, classes = match_classes((self.classes[i] for i in present.tolist()), classes)
        return replace(self, labels=indices[positions], classes=classes)

    def typical(self, members: Tensor) -> int:
        """The one of median length: chosen blind to how well a model does on it."""
        return int(members[self.lengths[members].argsort(stable=True)[(len(members) - 1) // 2]])

    def take(self, members: Any) -> Batch:
        members = torch.as_tensor(members, dtype=torch.int64)
        return Batch(self.source[self.rows[members]], self.labels[members], members, self.classes)

    def view(self, members: Tensor) -> Sequences:
        """Their sequences, only to be read: those that lie side by side are not copied."""
        rows = self.rows[members]
        if len(rows) and (rows.diff() == 1).all():
            return self.source[int(rows[0]) : int(rows[-1]) + 1]
        return self.source[rows]

    def shares(self, max_frames: int, ranks: Ranks = ALONE) -> Iterator[Tensor]:
        """This rank's share of the members, in order, about `max_frames` frames at a time."""
        members = torch.arange(len(self))
        members = members[ranks.owns(members)]
        return (members[block] for block in blocks(self.lengths[members], max_frames))

    def batches(self, max_frames: int = 16_384, ranks: Ranks = ALONE) -> Iterator[Batch]:
        """Those members as batches, without a DataLoader."""
        return map(self.take, self.shares(max_frames, ranks))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Batch:
        return self.take([index])

    def __getitems__(self, indices: list[int]) -> Batch:
        return self.take(indices)
