"""What a fitted model searches: its training sequences, or its virtual sequences."""

from functools import cached_property

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import (
    FRAMES_PER_BLOCK,
    Sequences,
    blocks,
    frames_per_block,
    sum_frames,
)
from lightning_rvsml.measures.base import Measure, align_batch
from lightning_rvsml.measures.gallery import Gallery
from lightning_rvsml.retrieval.embedder import Embedder, encode_split
from lightning_rvsml.retrieval.fusion import FusedGallery, Fusion
from lightning_rvsml.retrieval.known_distances import KnownDistances
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.virtual.bank import UnitBank


class Index:
    """Galleries that are encoded and packed on first use, and hold for one set of weights."""

    def __init__(
        self, embedder: Embedder, measure: Measure, state: FittedState, fusion: Fusion | None = None
    ) -> None:
        self._embedder, self._measure, self._state = embedder, measure, state
        self._fusion, self.known_distances = fusion, KnownDistances()
        self._compact = embedder.for_search()
        # Copies, because a write through `.data`, as in weight averaging, leaves no other trace.
        self._weights = [tensor.detach().clone() for tensor in self._tensors()]
        self._formats = self._current_formats()

    def is_current(self) -> bool:
        alike = self._formats == self._current_formats()
        return alike and all(map(torch.equal, self._weights, self._tensors()))

    @cached_property
    def training(self) -> Gallery:
        split = self._state.stored_gallery()
        with self._embedder.evaluating():
            encoded = encode_split(self._compact, split)
        return Gallery(self._measure, encoded, gallery_as_rows=True, labels=split.labels)

    @cached_property
    def fused(self) -> FusedGallery | None:
        return FusedGallery(self._fusion, self._state.stored_gallery()) if self._fusion else None

    @cached_property
    def virtual(self) -> tuple[Gallery, Tensor]:
        """The virtual sequences, and the class index of each."""
        bank = self._state.bank
        if bank is None:
            raise InputError("search='virtual' needs an RVSML model. Use 'exact'.")
        return Gallery(self._measure, bank.sequences()), bank.classes

    def nearest(self, queries: Sequences, k: int, shortlist: int | None) -> tuple[Tensor, Tensor]:
        """Distances and positions of the nearest training sequences."""
        if self.fused is not None:
            return self.fused.nearest(queries, k, shortlist)
        return self._search(self.training, self._compact, queries, k, shortlist)

    def nearest_class(self, queries: Sequences) -> tuple[Tensor, Tensor]:
        """The (queries, 1) distances to the nearest virtual sequence, and its class index."""
        bank = self._state.bank
        if isinstance(bank, UnitBank) and bank.is_large:
            parts = blocks(queries.lengths, frames_per_block(bank.dimension))
            encoded = (x for p in parts for x in self._embedder.encode_all(queries[p], p.start))
            nearest = [_to_each_class(self._measure, bank, x).min(0) for x in encoded]
            distances, found = map(torch.stack, zip(*nearest, strict=True))
            return distances[:, None], found
        gallery, classes = self.virtual
        distances, indices = self._search(gallery, self._embedder, queries, 1, None)
        return distances, classes[indices[:, 0]]

    def _search(
        self,
        gallery: Gallery,
        embedder: Embedder,
        queries: Sequences,
        k: int,
        shortlist: int | None,
    ) -> tuple[Tensor, Tensor]:
        """A block of queries at a time, so that they are never all held encoded."""
        device, found = self._measure.search_device(self._weights[0].device), []
        for block in blocks(queries.lengths, 8 * FRAMES_PER_BLOCK):
            encoded = embedder.encode_all(queries[block], block.start).to(device)
            found.append(gallery.nearest(encoded, k, shortlist=shortlist))
        distances, indices = zip(*found, strict=True)
        return torch.cat(distances), torch.cat(indices)

    def _tensors(self) -> list[Tensor]:
        return [*self._embedder.network.parameters(), *self._embedder.network.buffers()]

    def _current_formats(self) -> list[tuple[object, ...]]:
        return [
            (t.dtype, t.device, torch.is_autocast_enabled(t.device.type)) for t in self._tensors()
        ]


def _to_each_class(measure: Measure, bank: UnitBank, encoded: Tensor) -> Tensor:
    """One sequence's distances, without writing the unit vectors out."""
    costs = (encoded.square().sum(1, keepdim=True) + 1 - 2 * encoded).clamp_min(0)
    by_class = costs.unflatten(1, (-1, bank.width)).transpose(0, 1).flatten(0, 1)
    stacked = Sequences.from_frames(by_class, [len(encoded)] * len(bank.classes))
    plans = align_batch(measure, stacked, bank.lengths)
    return sum_frames(stacked, (plans.weights * by_class).sum(1))
