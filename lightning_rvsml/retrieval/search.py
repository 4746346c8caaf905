"""Searching a gallery through a list of views."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property, partial

import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences, blocks, concatenate
from lightning_rvsml.encoders.embedder import encode_batch
from lightning_rvsml.measures.index import Index, Neighbors, check_search
from lightning_rvsml.retrieval.comparison import (
    Comparison,
    LogDistances,
    floor_for,
    query_blocks,
    sums_frames,
)
from lightning_rvsml.retrieval.known_distances import KnownDistances
from lightning_rvsml.retrieval.views import ScoreView, View


class EncodedGallery:
    """A gallery as one view has encoded it, with its index. Queries are raw sequences.

    Args:
        view: What encodes and compares.
        gallery: The raw sequences.
        new_classes: Whether they have a class that the view was not trained on.
    """

    def __init__(self, view: View, gallery: SequenceSet, new_classes: bool = False) -> None:
        self.view, self.embedder, self.new_classes = view, view.search_embedder(), new_classes
        self._labels = gallery.labels
        self._whole = view.encode_gallery(self.embedder.evaluated, gallery)

    @cached_property
    def encoded(self) -> Sequences:
        """What is compared of the gallery."""
        return self.view.compared(self._whole, self.new_classes)

    @cached_property
    def index(self) -> Index:
        device = self.embedder.device
        return self.view.measure.index(
            self.encoded, as_rows=True, labels=self._labels, device=device
        )

    @cached_property
    def floor(self) -> float:
        return floor_for(self.encoded)

    def edited(
        self, gallery: SequenceSet, kept: Tensor, new_classes: bool, floor: float | None = None
    ) -> "EncodedGallery":
        """Encode an edited gallery: the old sequences at `kept`, then new ones."""
        parts = [self._whole if len(kept) == len(self._whole) else self._whole[kept]]
        if added := len(gallery) - len(kept):
            parts.append(self.view.encode_gallery(self.embedder.evaluated, gallery.tail(added)))
        edited, whole = copy(self), concatenate(parts) if added else parts[0]
        for name in ("encoded", "index", "floor"):
            vars(edited).pop(name, None)
        vars(edited).update(new_classes=new_classes, _labels=gallery.labels, _whole=whole)
        if floor is not None:
            edited.floor = floor
        return edited

    def encode(self, queries: Batch) -> Sequences:
        """Encode raw queries into what this view compares."""
        encode = partial(encode_batch, self.embedder.evaluated, queries)
        return self.view.compared(queries.remembered(self.embedder, encode), self.new_classes)

    def candidates(self, queries: Batch, count: int) -> Tensor:
        """Find (queries, count) positions of likely neighbours, without aligning."""
        return self.index.candidates(self.encode(queries), count)

    def compare(self, queries: Batch, shortlist: int | Tensor | None = None) -> Comparison:
        """Compare queries with the gallery, or a `shortlist`: a count, or rows of positions."""
        encoded, candidates = self.encode(queries), shortlist
        if isinstance(candidates, int):
            few = candidates < len(self.index)
            candidates = self.index.candidates(encoded, candidates) if few else None
        if candidates is None:
            distances, lengths = self.index.distances(encoded), self.encoded.lengths
        else:
            distances = self.index.among(encoded, candidates)
            lengths = self.encoded.lengths[candidates]
        summed = sums_frames(self.view.measure)
        sizes = encoded.lengths[:, None] + lengths if summed else torch.ones(())
        per_frame = ((distances / sizes).double() + self.floor).log()
        ranking = per_frame if self.view.per_frame else (distances.double() + self.floor).log()
        logs = LogDistances(ranking, per_frame, self.floor, self.view.confidence_weight)
        return Comparison(distances, [logs], candidates, encoded)


class GallerySearch:
    """Ranks a gallery by the weighted geometric mean of the views' distances.

    The arguments are as in `EncodedGallery`. Views of weight 0 are left out.
    """

    def __init__(
        self,
        views: Sequence[View],
        gallery: SequenceSet,
        new_classes: bool = False,
        parts: Sequence[EncodedGallery] = (),
    ) -> None:
        self.views, self.gallery = [view for view in views if view.weight], gallery
        self.parts = parts or [EncodedGallery(view, gallery, new_classes) for view in self.views]
        self.weights = [
            view.transfer_weight if new_classes and view.transfer_weight else view.weight
            for view in self.views
        ]
        self.per_frame = all(view.per_frame for view in self.views)
        assert self.per_frame or len(self.views) == 1, "only distances per frame can be combined"

    @property
    def floor(self) -> float:
        return min(part.floor for part in self.parts)

    def __len__(self) -> int:
        return len(self.gallery)

    def edited(self, gallery: SequenceSet, kept: Tensor, new_classes: bool) -> "GallerySearch":
        """Follow an edit as `EncodedGallery.edited` does. Only the new sequences are encoded."""
        parts = [part.edited(gallery, kept, new_classes) for part in self.parts]
        return GallerySearch(self.views, gallery, new_classes, parts)

    def with_scores_of(self, views: Sequence[View]) -> "GallerySearch":
        """Take queries' class scores from other `views`. The gallery's are 0 and 1, and stay."""
        parts = list(self.parts)
        for place, view in enumerate(view for view in views if view.weight):
            if isinstance(view, ScoreView) and view.embedder is not parts[place].view.embedder:
                parts[place] = copy(parts[place])
                parts[place].view, parts[place].embedder = view, view.search_embedder()
        return GallerySearch(
            [part.view for part in parts], self.gallery, parts[0].new_classes, parts
        )

    def for_new_classes(self) -> "GallerySearch":
        """Search the same gallery in the space that suits classes that were not trained on."""
        if not self.per_frame or all(part.new_classes for part in self.parts):
            return self
        everything = torch.arange(len(self))
        parts = [
            part.edited(self.gallery, everything, True) if part.view.transfers else part
            for part in self.parts
        ]
        return GallerySearch(self.views, self.gallery, True, parts)

    def of_rivals(
        self, rivals: SequenceSet, kept: Tensor, like: "GallerySearch"
    ) -> "GallerySearch":
        """Search `Gallery.rivals` by the views that are no closed form, on the scale of `like`."""
        parts = [
            part.edited(rivals, kept, True, other.floor)
            for part, other in zip(self.parts, like.parts, strict=True)
            if not part.view.is_closed_form
        ]
        return GallerySearch([part.view for part in parts], rivals, True, parts)

    def compare(
        self,
        queries: Batch,
        shortlist: int | Tensor | None = None,
        known: KnownDistances | None = None,
    ) -> Comparison:
        """Compare as `EncodedGallery.compare` does. `known` caches the solved views' distances."""
        if isinstance(shortlist, Tensor):
            return self._compare(queries, shortlist, known)
        return queries.remembered(
            (self, shortlist), partial(self._compare, queries, shortlist, known)
        )

    def _compare(
        self, queries: Batch, shortlist: int | Tensor | None, known: KnownDistances | None
    ) -> Comparison:
        if not self.per_frame:
            return self.parts[0].compare(queries, shortlist)
        candidates = self._candidates(queries, shortlist)
        logs = [self._log_distances(part, queries, candidates, known) for part in self.parts]
        terms = [weight * one.ranking for weight, one in zip(self.weights, logs, strict=True)]
        distances = sum(terms[1:], terms[0]).exp().to(self.gallery.source.frames.dtype)
        return Comparison(distances, logs, candidates)

    def nearest(self, queries: Sequences, k: int, shortlist: int | None) -> Neighbors:
        """Find the `k` nearest of each raw query, among all or among `shortlist` candidates."""
        check_search(k, shortlist, len(self))
        if self.per_frame:
            found = [
                self.compare(b, shortlist).nearest(k) for b in query_blocks(queries, len(self))
            ]
        else:  # the index can prune
            [part], found = self.parts, []
            for block in blocks(queries.lengths, 8 * FRAMES_PER_BLOCK):
                encoded = part.embedder.encode_all(queries[block], block.start)
                found.append(part.index.search(encoded, k, shortlist=shortlist))
        return Neighbors.joined(found)

    def _candidates(self, queries: Batch, shortlist: int | Tensor | None) -> Tensor | None:
        """Take the shortlist from the view of highest weight that aligns."""
        if not isinstance(shortlist, int):
            return shortlist
        chooser = max(self.parts, key=lambda part: (part.view.aligns, part.view.weight))
        few = shortlist < len(self) and chooser.view.aligns
        return chooser.candidates(queries, shortlist) if few else None

    def _log_distances(
        self,
        part: EncodedGallery,
        queries: Batch,
        candidates: Tensor | None,
        known: KnownDistances | None,
    ) -> LogDistances:
        def compute() -> LogDistances:
            return part.compare(queries, candidates).log_distances[0]

        if candidates is not None:
            return compute()
        if known is None or not part.view.solved:
            return queries.remembered(part, compute)
        return known.get(part.view.embedder, self.gallery, queries, compute)
