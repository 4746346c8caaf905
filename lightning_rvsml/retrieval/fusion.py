"""One distance from those of several models: their weighted geometric mean."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences, blocks
from lightning_rvsml.core.split import Batch, Split
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.gallery import Gallery, check_search, smallest
from lightning_rvsml.measures.soft_dtw import SoftDTW
from lightning_rvsml.retrieval.embedder import Embedder, encode_batch, encode_split
from lightning_rvsml.retrieval.known_distances import KnownDistances

_DISTANCES_AT_ONCE = 1 << 22
_FLOOR = 1e-6  # of the frames' variance; below it, rounding would decide a logarithm


@dataclass(frozen=True)
class Member:
    embedder: Embedder
    measure: Measure
    scored: list[Label] | None  # the class of each score, if it encodes to one frame of scores
    known: Callable[[], KnownDistances] | None = None  # for its current weights


@dataclass(frozen=True)
class Fusion:
    members: Sequence[Member]
    weights: Sequence[float]  # that add up to 1

    def pairwise(self, batch: Batch) -> Tensor:
        """Distances within a batch, to which its labels contribute nothing."""
        blind = replace(self, members=[replace(one, scored=None) for one in self.members])
        return FusedGallery(blind, Split.of(batch.sequences, batch.labels)).distances(batch)


class MemberGallery:
    """A gallery as one member sees it. Queries are raw sequences, and distances logarithms."""

    def __init__(self, member: Member, gallery: Split) -> None:
        self._split, self._known = gallery, member.known
        self._embedder, self.aligns = member.embedder.for_search(), member.scored is None
        with self._embedder.evaluating():
            encoded = (
                encode_split(self._embedder, gallery)
                if member.scored is None
                else _ideal_scores(self._embedder, member.scored, gallery)
            )
        self._gallery = Gallery(
            member.measure, encoded, gallery_as_rows=True, labels=gallery.labels
        )
        # A sum along a path grows with the lengths, which would favour short sequences.
        self._lengths = encoded.lengths if isinstance(member.measure, DTW | SoftDTW) else None
        sample = encoded.frames[:: 1 + len(encoded.frames) // 4096].double()
        self._floor = _FLOOR * (float(sample.var(0, correction=0).sum()) or 1.0)

    def log_distances(self, queries: Batch, candidates: Tensor | None = None) -> Tensor:
        """(queries, gallery), or to each query's row of `candidates`."""
        encoded = self._encoded(queries)
        if candidates is None:
            distances, candidates = self._gallery.distances(encoded), torch.arange(len(self))
        else:
            distances = self._gallery.among(encoded, candidates)
        if self._lengths is not None:
            distances = distances / (encoded.lengths[:, None] + self._lengths[candidates])
        return (distances.double() + self._floor).log()

    def recurring_log_distances(self, queries: Batch) -> Tensor:
        """`log_distances` for queries that are likely to come again."""
        if self._known is None:
            return self.log_distances(queries)
        return self._known().get(
            self._split, queries.sequences, lambda: self.log_distances(queries)
        )

    def candidates(self, queries: Batch, count: int) -> Tensor:
        return self._gallery.candidates(self._encoded(queries), count)

    def __len__(self) -> int:
        return len(self._gallery)

    def _encoded(self, queries: Batch) -> Sequences:
        with self._embedder.evaluating():
            return encode_batch(self._embedder, queries)


class FusedGallery:
    """A gallery that every member has encoded. Queries are raw sequences."""

    def __init__(self, fusion: Fusion, gallery: Split) -> None:
        weighted = zip(fusion.members, fusion.weights, strict=True)
        self._members = [(MemberGallery(one, gallery), w) for one, w in weighted if w > 0]
        self._size, self._dtype = len(gallery), gallery.source.frames.dtype

    def __len__(self) -> int:
        return self._size

    def distances(self, queries: Batch, candidates: Tensor | None = None) -> Tensor:
        """(queries, gallery), or to each query's row of `candidates`."""
        return self._fused(lambda member: member.log_distances(queries, candidates))

    def recurring_distances(self, queries: Batch) -> Tensor:
        """`distances` for queries that are likely to come again."""
        return self._fused(lambda member: member.recurring_log_distances(queries))

    def nearest(self, queries: Sequences, k: int, shortlist: int | None) -> tuple[Tensor, Tensor]:
        """As `Gallery.nearest`. The weightiest member that aligns draws up a shortlist."""
        check_search(k, shortlist, self._size)
        chooser, _ = max(self._members, key=lambda pair: (pair[0].aligns, pair[1]))
        found = []
        for block in _blocks(queries, max(1, _DISTANCES_AT_ONCE // self._size)):
            if shortlist is None or shortlist >= self._size or not chooser.aligns:
                found.append(smallest(self.distances(block), k))
                continue
            candidates = chooser.candidates(block, shortlist)
            distances, chosen = smallest(self.distances(block, candidates), k)
            found.append((distances, candidates.gather(1, chosen)))
        nearest, indices = zip(*found, strict=True)
        return torch.cat(nearest), torch.cat(indices)

    def _fused(self, log_distances: Callable[[MemberGallery], Tensor]) -> Tensor:
        logs = [weight * log_distances(member) for member, weight in self._members]
        return sum(logs[1:], logs[0]).exp().to(self._dtype)


def _blocks(queries: Sequences, most: int) -> Iterator[Batch]:
    """So that neither the encoded frames nor the distances take much memory."""
    for part in blocks(queries.lengths, FRAMES_PER_BLOCK):
        for rows in torch.arange(len(queries))[part].split(most):
            yield Batch(queries[rows], rows, rows)


def _ideal_scores(embedder: Embedder, scored: list[Label], gallery: Split) -> Sequences:
    """1 for a sequence's own class and 0 for the others. If it has no score, its encoding."""
    columns = match_classes(gallery.classes, scored)[0][gallery.labels]
    unknown = columns >= len(scored)
    scores = one_hot(columns.where(~unknown, 0), len(scored)).float()
    if unknown.any():
        scores[unknown] = encode_split(embedder, gallery.subset(unknown.numpy())).frames.float()
    return Sequences.from_frames(scores, [1] * len(gallery))
