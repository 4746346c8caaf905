"""A cache of distances, since a solved view gives the same ones at every validation of a fit."""

from collections.abc import Callable, Hashable
from hashlib import blake2b

import torch

from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.retrieval.comparison import LogDistances

_MOST_VALUES = 2**24


class KnownDistances:
    """Tables of distances to the latest gallery, by their owner and the content of the queries."""

    def __init__(self) -> None:
        self._gallery: SequenceSet | None = None
        self._tables: dict[tuple[object, ...], LogDistances] = {}

    def get(
        self,
        owner: Hashable,
        gallery: SequenceSet,
        queries: Batch,
        compute: Callable[[], LogDistances],
    ) -> LogDistances:
        """Give the cached table, or else call `compute` and cache its result if there is room."""
        if gallery is not self._gallery:
            self._gallery, self._tables = gallery, {}
        values = queries.sequences.frames.cpu().flatten().contiguous().view(torch.uint8).numpy()
        key = (owner, blake2b(values.data).digest(), *queries.sequences.lengths.tolist())
        table = self._tables.get(key) or compute()
        if sum(one.ranking.numel() for one in (table, *self._tables.values())) <= _MOST_VALUES:
            self._tables[key] = table
        return table
