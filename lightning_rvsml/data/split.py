"""One part of a dataset, and the batches drawn from it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lightning_rvsml.distributed import is_mine
from lightning_rvsml.labels import Label
from lightning_rvsml.sequences import Sequences, blocks


class Batch:
    """What the loaders yield. A plain class, because Lightning cannot move a frozen dataclass.

    Attributes:
        sequences: The sequences, without padding.
        labels: Positions in the DataModule's `classes`; -1 for unlabelled sequences.
        indices: Positions in the split, on the CPU.
    """

    def __init__(self, sequences: Sequences, labels: Tensor, indices: Tensor) -> None:
        self.sequences, self.labels, self.indices = sequences, labels, indices

    def to(self, device: Any, **kwargs: Any) -> "Batch":
        return Batch(
            self.sequences.to(device, **kwargs), self.labels.to(device, **kwargs), self.indices
        )

    def select(self, mask: Tensor) -> "Batch":
        if mask.all():
            return self
        return Batch(
            self.sequences[mask], self.labels[mask.to(self.labels.device)], self.indices[mask]
        )

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(frozen=True, eq=False, repr=False)
class Split(Dataset[Batch]):
    """Some sequences of `source`, chosen by row so that memory-mapped frames are not copied.

    `rows`, `labels` (class indices), `ids` and `groups` have one entry per member.
    """

    source: Sequences
    rows: Tensor
    labels: Tensor
    ids: list[Label]
    groups: np.ndarray | None = None

    @property
    def lengths(self) -> Tensor:
        return self.source.lengths[self.rows]

    def sequences(self) -> Sequences:
        """All members at once; a copy unless they are the whole source."""
        whole = torch.equal(self.rows, torch.arange(len(self.source)))
        return self.source if whole else self.source[self.rows]

    def subset(self, mask: np.ndarray) -> "Split":
        members = np.flatnonzero(mask)
        return replace(
            self,
            rows=self.rows[members],
            labels=self.labels[members],
            ids=[self.ids[i] for i in members],
            groups=None if self.groups is None else self.groups[members],
        )

    def batches(self, max_frames: int = 16_384, *, own_share: bool = False) -> Iterator[Batch]:
        """Every member once, in order, without a DataLoader; or only this rank's members."""
        members = torch.arange(len(self))
        members = members[is_mine(members)] if own_share else members
        for block in blocks(self.lengths[members], max_frames):
            yield self.__getitems__(members[block].tolist())

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])

    def __getitems__(self, indices: list[int]) -> Batch:
        members = torch.as_tensor(indices, dtype=torch.int64)
        return Batch(self.source[self.rows[members]], self.labels[members], members)
