"""Searching a set of sequences, exactly or through a shortlist."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.shortlist import Shortlister

if TYPE_CHECKING:
    from lightning_rvsml.measures.base import Measure

_DISTANCES_AT_ONCE = 1 << 22
_PROBES = 16  # candidates beyond k that are aligned to get a bound for pruning
_WORTH_PRUNING = 32  # times as many sequences as probes


class Scanner(ABC):
    """A gallery as a measure has prepared it. Both methods also return the error of the plans.

    With `gallery_as_rows`, the gallery's sequences give the rows of the plans.
    """

    prunes = False

    @abstractmethod
    def all(
        self, queries: Sequences, gallery_as_rows: bool, bounds: Tensor | None = None
    ) -> tuple[Tensor, float]:
        """(queries, gallery) distances. If it `prunes`, one above its query's bound may be huge."""

    @abstractmethod
    def among(
        self, queries: Sequences, candidates: Tensor, gallery_as_rows: bool
    ) -> tuple[Tensor, float]:
        """The distance from each query to the gallery sequences in its row of `candidates`."""


class Gallery:
    """Sequences prepared once for many searches.

    With `gallery_as_rows`, they are the measure's first argument, as in the paper's evaluation;
    that matters for plans that have not converged. `labels` change no result, but alike sequences
    that are packed together are pruned, or redone, together. A missed tolerance is reported once.
    """

    def __init__(
        self,
        measure: "Measure",
        sequences: Sequences,
        *,
        gallery_as_rows: bool = False,
        labels: Tensor | None = None,
    ) -> None:
        self._measure, self._gallery_as_rows, self._warned = measure, gallery_as_rows, False
        self._sequences = sequences.with_frames(sequences.frames.detach().cpu())
        self._labels = labels
        self._scanners: dict[torch.device, Scanner] = {}

    def __len__(self) -> int:
        return len(self._sequences)

    def distances(self, queries: Sequences) -> Tensor:
        """(queries, gallery), on the CPU."""
        queries = self._local(queries)
        return self._checked(*self._scanner(queries).all(queries, self._gallery_as_rows))

    def nearest(
        self, queries: Sequences, k: int, *, skip_self: bool = False, shortlist: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Distances and indices of the k nearest; with `shortlist`, among that many candidates."""
        check_search(k, shortlist, len(self) - skip_self)
        queries, step, found = self._local(queries), max(1, _DISTANCES_AT_ONCE // len(self)), []
        for start in range(0, len(queries), step):
            block = queries[start : start + step]
            if shortlist is not None and shortlist < len(self) and not skip_self:
                found.append(self._shortlisted(block, k, shortlist))
                continue
            distances = self._pruned(block, k + skip_self)
            if skip_self:
                distances.diagonal(start).fill_(torch.inf)
            found.append(smallest(distances, k))
        nearest, indices = zip(*found, strict=True)
        return torch.cat(nearest), torch.cat(indices)

    def candidates(self, queries: Sequences, count: int) -> Tensor:
        """(queries, count) positions of likely neighbours, found without aligning."""
        return self._shortlister.candidates(self._local(queries).to("cpu"), count)

    def among(self, queries: Sequences, candidates: Tensor) -> Tensor:
        """The distance from each query to the sequences in its row of `candidates`."""
        queries = self._local(queries)
        found = self._scanner(queries).among(queries, candidates, self._gallery_as_rows)
        return self._checked(*found)

    def _shortlisted(self, queries: Sequences, k: int, count: int) -> tuple[Tensor, Tensor]:
        candidates = self.candidates(queries, count)
        distances, chosen = smallest(self.among(queries, candidates), k)
        return distances, candidates.gather(1, chosen)

    def _pruned(self, queries: Sequences, k: int) -> Tensor:
        """Distances that are exact wherever they could be among the k smallest."""
        scanner, bounds = self._scanner(queries), None
        if scanner.prunes and len(self) >= _WORTH_PRUNING * (k + _PROBES):
            # The margin covers a pair that scalar and vector code round differently.
            bounds = self._shortlisted(queries, k, k + _PROBES)[0][:, -1] * 1.001
        return self._checked(*scanner.all(queries, self._gallery_as_rows, bounds))

    @cached_property
    def _shortlister(self) -> Shortlister:
        return Shortlister(self._sequences)

    def _local(self, queries: Sequences) -> Sequences:
        device = self._measure.search_device(queries.frames.device)
        return queries.with_frames(
            queries.frames.detach().to(device).to(self._sequences.frames.dtype)
        )

    def _scanner(self, queries: Sequences) -> Scanner:
        """The gallery follows its queries to their device, once."""
        if (device := queries.frames.device) not in self._scanners:
            self._scanners[device] = self._measure.scanner(self._sequences.to(device), self._labels)
        return self._scanners[device]

    def _checked(self, distances: Tensor, error: float) -> Tensor:
        self._warned = self._warned or self._measure.warn_if_unconverged(error)
        return distances.cpu()


def check_search(k: int, shortlist: int | None, available: int) -> None:
    check_count("k", k)
    if shortlist is not None:
        check_count("shortlist", shortlist, minimum=k)
    if k > available:
        raise InputError(f"k is {k}, but there are only {available} sequences to search. Lower k.")


def smallest(distances: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's k smallest values and their columns. Unlike `topk`, ties keep their order."""
    values = distances.numpy()
    rows, columns = np.nonzero(values <= np.partition(values, k - 1)[:, k - 1 : k])
    ranked = columns[np.lexsort((values[rows, columns], rows))]
    firsts = np.searchsorted(rows, np.arange(len(values)))
    indices = torch.from_numpy(ranked[firsts[:, None] + np.arange(k)])
    return distances.gather(1, indices), indices
