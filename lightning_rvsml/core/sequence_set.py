"""The type that carries data from the readers to the gallery, and the batches drawn from it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lightning_rvsml.core.division import Division
from lightning_rvsml.core.events import Span, Times
from lightning_rvsml.core.holdout import thin_out
from lightning_rvsml.core.labels import (
    Label,
    as_labels,
    class_indices,
    label_array,
    match_classes,
    sorted_classes,
)
from lightning_rvsml.core.overlaps import find_places
from lightning_rvsml.core.ranks import ALONE, Ranks
from lightning_rvsml.core.sequences import Sequences, as_sequences, blocks, frames_per_block, moved

Result = TypeVar("Result")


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
        self._remembered: dict[Hashable, Any] = {}

    def remembered(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Compute something about these sequences once, however many searches ask for it."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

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
    """Sequences with their ids and, optionally, their labels, groups, events and times.

    The members are rows of `source`, so that sets can share memory-mapped frames.

    Attributes:
        source: The frames of the members, and perhaps of other sequences.
        rows: (members,) positions in `source`.
        labels: (members,) positions in `classes`; -1 for an unlabelled sequence.
        ids: The name of each member.
        classes: The labels as the user spells them. Empty if nothing is labelled.
        groups: (members,) speakers or subjects, which `split` and `folds` keep whole.
        events: The labelled spans of each member, if the members are continuous recordings.
        times: The time of each frame of each member, or None where it has no clock. A DataModule
            keeps them only for continuous recordings.
        spans: (members, 2) times of the first and the last frame, which may show sessions.
        places: (members, 2) from `find_places`, kept once resampling has hidden shared frames.
        feature_names: The name of each feature, if the data had names.
        columns: The role of each column of the table that was read, such as "id" or "feature".
        reading: The reading options that a model should remember for later data.
        may_be_padded: Whether frames of zeros at the ends may be padding.
        raw: What a model's front steps made `source` from, row by row. It is not stored.
    """

    source: Sequences
    rows: Tensor
    labels: Tensor
    ids: list[Label]
    classes: list[Label]
    groups: np.ndarray | None = None
    events: list[list[Span]] | None = None
    times: list[Times | None] | None = None
    feature_names: list[str] | None = None
    columns: dict[str, str] = field(default_factory=dict)
    reading: dict[str, Any] | None = None
    may_be_padded: bool = False
    spans: np.ndarray | None = None
    places: np.ndarray | None = None
    raw: Sequences | None = None

    @classmethod
    def of(cls, sequences: Sequences, labels: Any) -> "SequenceSet":
        """Wrap checked sequences and a label for each. The ids count from 0."""
        labels = as_labels(labels, len(sequences))
        classes, rows = sorted_classes(labels), torch.arange(len(labels))
        return cls(sequences, rows, class_indices(labels, classes), rows.tolist(), classes)

    @property
    def lengths(self) -> Tensor:
        return self.source.lengths[self.rows]

    def sequences(self) -> Sequences:
        """Return all members' sequences, which are copied unless they are the whole source."""
        whole = torch.equal(self.rows, torch.arange(len(self.source)))
        return self.source if whole else self.source[self.rows]

    def member_labels(self) -> list[Label]:
        """Return each member's label as the user spells it. The set must be labelled."""
        return [self.classes[i] for i in self.labels.tolist()]

    def member_events(self) -> list[list[Span]]:
        """List the start, the exclusive stop and the label of each event, for each member."""
        return self.events or [[] for _ in range(len(self))]

    def member_times(self) -> list[Times | None]:
        """List the times of each member's frames, with None for one without a clock."""
        return self.times or [None] * len(self)

    def are_clips(self) -> list[bool]:
        """Tell of each member whether it is nothing but one event."""
        return [
            len(own) == 1 and own[0][:2] == (0, length)
            for own, length in zip(self.member_events(), self.lengths.tolist(), strict=True)
        ]

    def subset(self, mask: np.ndarray) -> "SequenceSet":
        """Keep the members where `mask`, (members,), is true. No frames are copied."""
        members = np.flatnonzero(mask)
        return replace(
            self,
            rows=self.rows[members],
            labels=self.labels[members],
            ids=[self.ids[i] for i in members],
            groups=None if self.groups is None else self.groups[members],
            events=None if self.events is None else [self.events[i] for i in members],
            times=None if self.times is None else [self.times[i] for i in members],
            spans=None if self.spans is None else self.spans[members],
            places=None if self.places is None else self.places[members],
        )

    def find_places(self) -> np.ndarray:
        """Give (members, 2) spans that overlap where the members share frames."""
        return joint_places(self)[0] if self.places is None else self.places

    @cached_property
    def division(self) -> Division:
        """What belongs together: groups, sessions, or sequences that share frames."""
        # A copy, since spawning a process moves a tensor's memory from under its NumPy views.
        labels = self.labels.numpy().copy()
        return Division.of(labels, self.find_places(), self.groups, self.spans)

    def units(self) -> np.ndarray:
        """Number the members, (members,), so that those which belong together are alike."""
        return self.division.units()

    def split(self, fraction: float, seed: int) -> tuple["SequenceSet", "SequenceSet"]:
        """Divide into a part to learn from and about `fraction` of each class, by `division`."""
        everything = np.ones(len(self), dtype=bool)
        rest, held = self.division.split(fraction, seed) if fraction else (everything, ~everything)
        return self.subset(rest), self.subset(held)

    def folds(self, count: int, seed: int) -> Iterator[tuple["SequenceSet", "SequenceSet"]]:
        """Give the training and the test part of up to `count` stratified folds, by `division`."""
        masks = self.division.folds(count, seed)
        return ((self.subset(rest), self.subset(held)) for rest, held in masks)

    def thinned(self, count: int, seed: int) -> "SequenceSet":
        """Keep about `count` members, with some of every class."""
        return self.subset(thin_out(self.labels.numpy(), count, seed))

    def tail(self, count: int) -> "SequenceSet":
        """Keep the last `count` members."""
        return self.subset(np.arange(len(self)) >= len(self) - count)

    def present_classes(self) -> list[Label]:
        """List the classes that have a member, in the order of `classes`."""
        return [self.classes[i] for i in self.labels.unique().tolist()]

    def relabelled(self, classes: Sequence[Label]) -> "SequenceSet":
        """Index the labels into `classes`, extended by any class that only this set has."""
        present, positions = self.labels.unique(return_inverse=True)
        indices, classes = match_classes((self.classes[i] for i in present.tolist()), classes)
        return replace(self, labels=indices[positions], classes=classes)

    def typical(self, members: Tensor) -> int:
        """Pick the one of `members` with the median length, a choice that favours no model."""
        return int(members[self.lengths[members].argsort(stable=True)[(len(members) - 1) // 2]])

    def take(self, members: Any) -> Batch:
        """Copy the members at the given positions into a batch."""
        members = torch.as_tensor(members, dtype=torch.int64)
        return Batch(self.source[self.rows[members]], self.labels[members], members, self.classes)

    def view(self, members: Tensor) -> Sequences:
        """Return the sequences of `members` for reading only. Adjacent rows are not copied."""
        rows = self.rows[members]
        if len(rows) and (rows.diff() == 1).all():
            return self.source[int(rows[0]) : int(rows[-1]) + 1]
        return self.source[rows]

    def shares(self, max_frames: int, ranks: Ranks = ALONE) -> Iterator[Tensor]:
        """Yield the positions of this rank's members in order, in blocks of about `max_frames`."""
        members = torch.arange(len(self))
        members = members[ranks.owns(members)]
        return (members[block] for block in blocks(self.lengths[members], max_frames))

    def batches(self, max_frames: int = 16_384, ranks: Ranks = ALONE) -> Iterator[Batch]:
        """Yield this rank's members in order, as batches of about `max_frames` frames."""
        return map(self.take, self.shares(max_frames, ranks))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Batch:
        return self.take([index])

    def __getitems__(self, indices: list[int]) -> Batch:
        return self.take(indices)


def unlabelled(sequences: Sequences, ids: list[Label]) -> SequenceSet:
    """Wrap checked sequences that have no class."""
    return SequenceSet(sequences, torch.arange(len(ids)), torch.full([len(ids)], -1), ids, [])


def joint_places(*sets: SequenceSet) -> list[np.ndarray]:
    """Give (members, 2) spans for each set, which overlap where any members share frames."""
    same = len({one.source.frames.dtype for one in sets}) == 1
    size = frames_per_block(sets[0].source.features)
    views = (one.view(members) for one in sets for members in one.shares(size))
    places = find_places(view if same else view.to(torch.float32) for view in views)
    return np.split(places, np.cumsum([len(one) for one in sets[:-1]], dtype=int))


def as_sequence_set(
    xs: Any,
    labels: Any = None,
    ids: Any = None,
    groups: Any = None,
    *,
    name: str,
    classes: Sequence[Label] | None = None,
    rows: Sequence[int] | None = None,
) -> SequenceSet:
    """Check sequences and their labels, ids and groups, and make a set of them on the CPU.

    Args:
        xs: Any collection of (frames, features) sequences that `Sequences` accepts.
        labels: A label for each member, or None for an unlabelled set.
        ids: A name for each member. By default they count from 0.
        groups: A speaker or subject for each member.
        name: What messages call the set, such as "train".
        classes: All classes, in the order of their indices. By default the sorted labels.
        rows: The positions in `xs` of the members, so that sets can share a memory map. By
            default all sequences are members, and `may_be_padded` is true.
    """
    source = as_sequences(xs, name=name)
    source = source.with_frames(source.frames.detach().cpu())
    members = torch.arange(len(source)) if rows is None else torch.tensor(rows, dtype=torch.int64)
    count = len(members)
    values = [] if labels is None else as_labels(labels, count, name=f"{name} labels")
    classes = sorted_classes(values) if classes is None else list(classes)
    indices = torch.full([count], -1) if labels is None else class_indices(values, classes)
    ids = list(range(count)) if ids is None else as_labels(ids, count, name="ids")
    if groups is not None:
        groups = label_array(as_labels(groups, count, name="groups"))
        groups = groups.astype(str) if groups.dtype == object else groups
    return SequenceSet(source, members, indices, ids, classes, groups, may_be_padded=rows is None)
