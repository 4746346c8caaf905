"""One distance from those of several models: their weighted geometric mean."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences, concatenate
from lightning_rvsml.encoders.compact import compact_encoder
from lightning_rvsml.encoders.pyramid import PyramidEncoder
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.index import check_search
from lightning_rvsml.retrieval.comparison import Comparison, Opinion, query_blocks
from lightning_rvsml.retrieval.embedder import Embedder, encode_split
from lightning_rvsml.retrieval.encoded_gallery import EncodedGallery
from lightning_rvsml.retrieval.known_distances import KnownDistances


@dataclass(frozen=True)
class Member:
    """A model in a fusion.

    Its last layers are shaped to the trained classes, and tell others apart poorly. So when the
    fusion `transfers`, it compares a pyramid's inner frames, and only the direction of scores.
    """

    embedder: Embedder
    measure: Measure
    scored: list[Label] | None  # the class of each score, if it encodes to one frame of scores
    known: Callable[[], KnownDistances] | None = None  # for its current weights
    pyramid: PyramidEncoder | None = None  # its encoder, if that is one
    say: float = 1.0  # in confidence and novelty

    def with_every_view(self) -> Embedder:
        """One pass gives both views, so that a first new class needs no new pass over a gallery."""
        if self.pyramid is None:
            return self.embedder.for_search()
        return replace(self.embedder, embed=partial(_with_inner, compact_encoder(self.pyramid)))

    def view(self, encoded: Sequences, transfers: bool) -> Sequences:
        """The part that is compared, of what `with_every_view` gives."""
        if self.pyramid is not None:
            width = self.pyramid.width
            part = encoded.frames[:, :width] if transfers else encoded.frames[:, width:]
            return encoded.with_frames(part.contiguous())
        if self.scored is not None and transfers:
            return encoded.with_frames(normalize(encoded.frames))
        return encoded


@dataclass(frozen=True)
class Fusion:
    members: Sequence[Member]
    weights: Sequence[float]  # that add up to 1

    def counting(self) -> list[tuple[Member, float]]:
        return [pair for pair in zip(self.members, self.weights, strict=True) if pair[1] > 0]

    def pairwise(self, batch: Batch, transfers: bool) -> Tensor:
        """Distances within a batch, to which its labels contribute nothing."""
        unlabelled = SequenceSet.of(batch.sequences, [math.inf] * len(batch))
        return FusedGallery(self, unlabelled, transfers).compare(batch).distances


class MemberGallery:
    """A gallery as one member sees it. Queries are raw sequences."""

    def __init__(
        self, member: Member, split: SequenceSet, transfers: bool, encoded: Sequences | None = None
    ) -> None:
        self.member, self._split, self.aligns = member, split, member.scored is None
        self._encode = member.with_every_view().evaluated
        self._encoded = self._stand_ins(split) if encoded is None else encoded
        self.seen = EncodedGallery(
            lambda sequences: member.view(self._encode(sequences), transfers),
            member.measure,
            split,
            member.view(self._encoded, transfers),
        )

    def edited(self, split: SequenceSet, kept: Tensor, transfers: bool) -> "MemberGallery":
        """As `EncodedGallery.edited`."""
        parts = [self._encoded[kept]]
        if len(added := split.tail(len(split) - len(kept))):
            parts.append(self._stand_ins(added))
        return MemberGallery(self.member, split, transfers, concatenate(parts))

    def log_distances(self, queries: Batch, candidates: Tensor | None = None) -> Tensor:
        """(queries, gallery), or to each query's row of `candidates`.

        They are per frame, since sums along paths would favour short sequences.
        """
        return self.seen.compare(queries, candidates).opinions[0].per_frame

    def recurring_log_distances(self, queries: Batch) -> Tensor:
        """`log_distances` for queries that are likely to come again."""
        if self.member.known is None:
            return self.log_distances(queries)
        known = self.member.known()
        return known.get(self._split, queries.sequences, lambda: self.log_distances(queries))

    def opinion(self, logs: Tensor) -> Opinion:
        return Opinion(logs, logs, self.seen.floor, self.member.say)

    def _stand_ins(self, split: SequenceSet) -> Sequences:
        """Scores are 1 for a sequence's own class and 0 for the others, if that class has one."""
        if (scored := self.member.scored) is None:
            return encode_split(self._encode, split)
        columns = match_classes(split.classes, scored)[0][split.labels]
        new = columns >= len(scored)
        scores = one_hot(columns.where(~new, 0), len(scored)).float()
        if new.any():
            scores[new] = encode_split(self._encode, split.subset(new.numpy())).frames.float()
        return Sequences.from_frames(scores, [1] * len(split))


class FusedGallery:
    """A gallery that every member has encoded. Queries are raw sequences."""

    def __init__(
        self,
        fusion: Fusion,
        split: SequenceSet,
        transfers: bool,
        parts: Sequence[MemberGallery] | None = None,
    ) -> None:
        members, self.weights = zip(*fusion.counting(), strict=True)
        self.parts = parts or [MemberGallery(member, split, transfers) for member in members]
        self.floor = min(part.seen.floor for part in self.parts)
        self._fusion, self._size, self._dtype = fusion, len(split), split.source.frames.dtype

    def __len__(self) -> int:
        return self._size

    def edited(self, split: SequenceSet, kept: Tensor, transfers: bool) -> "FusedGallery":
        """As `EncodedGallery.edited`."""
        parts = [part.edited(split, kept, transfers) for part in self.parts]
        return FusedGallery(self._fusion, split, transfers, parts)

    def compare(self, queries: Batch, shortlist: int | Tensor | None = None) -> Comparison:
        """As `EncodedGallery.compare`. The weightiest member that aligns draws up a shortlist."""
        candidates = shortlist
        if isinstance(candidates, int):
            weighted = zip(self.parts, self.weights, strict=True)
            chooser, _ = max(weighted, key=lambda pair: (pair[0].aligns, pair[1]))
            few = candidates < self._size and chooser.aligns
            candidates = chooser.seen.candidates(queries, candidates) if few else None
        logs = [part.log_distances(queries, candidates) for part in self.parts]
        return self._fused(logs, candidates)

    def compare_recurring(self, queries: Batch) -> Comparison:
        """`compare` for queries that are likely to come again."""
        return self._fused([part.recurring_log_distances(queries) for part in self.parts], None)

    def nearest(self, queries: Sequences, k: int, shortlist: int | None) -> tuple[Tensor, Tensor]:
        """As `Gallery.nearest`."""
        check_search(k, shortlist, self._size)
        found = [self.compare(b, shortlist).nearest(k) for b in query_blocks(queries, self._size)]
        nearest, indices = zip(*found, strict=True)
        return torch.cat(nearest), torch.cat(indices)

    def _fused(self, logs: list[Tensor], candidates: Tensor | None) -> Comparison:
        terms = [weight * one for weight, one in zip(self.weights, logs, strict=True)]
        opinions = [part.opinion(one) for part, one in zip(self.parts, logs, strict=True)]
        return Comparison(sum(terms[1:], terms[0]).exp().to(self._dtype), opinions, candidates)


def _with_inner(encoder: torch.nn.Module, sequences: Sequences) -> Sequences:
    return encoder(sequences.to(next(encoder.parameters())), with_inner=True)
