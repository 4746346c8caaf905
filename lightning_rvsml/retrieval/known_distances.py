"""Distances that are kept, because every validation of a fit asks a solved model for the same."""

from collections.abc import Callable
from hashlib import blake2b

import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences

_MOST_VALUES = 2**23


class KnownDistances:
    """Tables of distances to the latest gallery, by the content of their queries."""

    def __init__(self) -> None:
        self._gallery: SequenceSet | None = None
        self._tables: dict[tuple[object, ...], Tensor] = {}

    def get(
        self, gallery: SequenceSet, queries: Sequences, compute: Callable[[], Tensor]
    ) -> Tensor:
        if gallery is not self._gallery:
            self._gallery, self._tables = gallery, {}
        values = queries.frames.cpu().flatten().contiguous().view(torch.uint8).numpy()
        key = (blake2b(values.data).digest(), *queries.lengths.tolist())
        if (table := self._tables.get(key)) is None:
            table = compute()
            if sum(one.numel() for one in (table, *self._tables.values())) <= _MOST_VALUES:
                self._tables[key] = table
        return table
