"""Searching a set of sequences, exactly or through a shortlist."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.shortlist import Shortlister

if TYPE_CHECKING:
    from lightning_rvsml.measures.base import Measure

_PROBES = 16  # candidates beyond k that are aligned to get a bound for pruning
_WORTH_PRUNING = 32  # times as many sequences as probes


class Neighbors(NamedTuple):
    """The nearest sequences of each query, the nearest first. Both are (queries, k)."""

    distances: Tensor
    indices: Tensor

    @classmethod
    def joined(cls, blocks: Iterable["Neighbors"]) -> "Neighbors":
        """Concatenate the results for consecutive blocks of queries."""
        return cls(*map(torch.cat, zip(*blocks, strict=True)))


class Index(ABC):
    """Sequences that a measure has prepared once for many searches. It knows no encoder.

    A subclass supplies the two scans, which also return the error of the plans. A missed tolerance
    is reported once.

    Args:
        measure: What compares the sequences.
        sequences: What is searched. Queries are brought to its device and precision.
        as_rows: Make `sequences` the measure's first argument, as in the paper's evaluation. The
            order matters for plans that have not converged.
    """

    prunes = False
    distances_at_once = 1 << 22  # in a search for the nearest

    def __init__(self, measure: "Measure", sequences: Sequences, as_rows: bool) -> None:
        self.measure, self.as_rows, self._warned = measure, as_rows, False
        self.sequences = sequences.with_frames(sequences.frames.detach())

    @abstractmethod
    def scan(self, queries: Sequences, bounds: Tensor | None = None) -> tuple[Tensor, float]:
        """Compute (queries, sequences) distances. If it `prunes`, one above a bound may be huge."""

    @abstractmethod
    def scan_among(self, queries: Sequences, candidates: Tensor) -> tuple[Tensor, float]:
        """Compute the distance from each query to the sequences in its row of `candidates`."""

    def __len__(self) -> int:
        return len(self.sequences)

    def distances(self, queries: Sequences) -> Tensor:
        """Compute (queries, sequences) distances, onto the CPU."""
        return self._checked(*self.scan(self._local(queries))).cpu()

    def search(
        self, queries: Sequences, k: int, *, skip_self: bool = False, shortlist: int | None = None
    ) -> Neighbors:
        """Find the `k` nearest of each query, among all or among `shortlist` candidates."""
        check_search(k, shortlist, len(self) - skip_self)
        queries, step, found = self._local(queries), max(1, self.distances_at_once // len(self)), []
        for start in range(0, len(queries), step):
            block = queries[start : start + step]
            if shortlist is not None and shortlist < len(self) and not skip_self:
                found.append(self._shortlisted(block, k, shortlist))
                continue
            distances = self._pruned(block, k + skip_self)
            if skip_self:
                distances.diagonal(start).fill_(torch.inf)
            found.append(smallest(distances, k))
        return Neighbors.joined(found)

    def candidates(self, queries: Sequences, count: int) -> Tensor:
        """Find (queries, count) positions of likely neighbours, without aligning."""
        return self._shortlister.candidates(self._local(queries).to("cpu"), count)

    def among(self, queries: Sequences, candidates: Tensor) -> Tensor:
        """Compute the distances to each query's row of `candidates`, in its shape."""
        return self._checked(*self.scan_among(self._local(queries), candidates)).cpu()

    def _shortlisted(self, queries: Sequences, k: int, count: int) -> Neighbors:
        candidates = self.candidates(queries, count)
        distances, chosen = smallest(self.among(queries, candidates), k)
        return Neighbors(distances, candidates.gather(1, chosen))

    def _pruned(self, queries: Sequences, k: int) -> Tensor:
        """Compute distances that are exact wherever they could be among the k smallest."""
        bounds = None
        if self.prunes and len(self) >= _WORTH_PRUNING * (k + _PROBES):
            # The margin covers a pair that scalar and vector code round differently.
            bounds = self._shortlisted(queries, k, k + _PROBES)[0][:, -1] * 1.001
        return self._checked(*self.scan(queries, bounds))

    @cached_property
    def _shortlister(self) -> Shortlister:
        return Shortlister(self.sequences.to("cpu"))

    def _local(self, queries: Sequences) -> Sequences:
        own = self.sequences.frames
        return queries.with_frames(queries.frames.detach().to(own.device).to(own.dtype))

    def _checked(self, distances: Tensor, error: float) -> Tensor:
        self._warned = self._warned or self.measure.warn_if_unconverged(error)
        return distances


def check_search(k: int, shortlist: int | None, available: int) -> None:
    """Refuse a search for more neighbours than are `available`, or than its shortlist has."""
    check_count("k", k)
    if shortlist is not None:
        check_count("shortlist", shortlist, minimum=k)
    if k > available:
        raise InputError(f"k is {k}, but there are only {available} sequences to search. Lower k.")


def smallest(distances: Tensor, k: int) -> Neighbors:
    """Find each row's k smallest values and their columns. Unlike `topk`, ties keep their order."""
    if not distances.is_cpu:
        return Neighbors(*(one[:, :k].cpu() for one in distances.sort(dim=1, stable=True)))
    values = distances.numpy()
    rows, columns = np.nonzero(values <= np.partition(values, k - 1)[:, k - 1 : k])
    ranked = columns[np.lexsort((values[rows, columns], rows))]
    firsts = np.searchsorted(rows, np.arange(len(values)))
    indices = torch.from_numpy(ranked[firsts[:, None] + np.arange(k)])
    return Neighbors(distances.gather(1, indices), indices)
