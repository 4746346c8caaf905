"""What a fitted model searches: its training sequences, or its virtual sequences."""

from copy import copy

import torch
from torch import Tensor

from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences, blocks
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.retrieval.embedder import Embedder, encode_split
from lightning_rvsml.retrieval.encoded_gallery import EncodedGallery
from lightning_rvsml.retrieval.fusion import FusedGallery, Fusion
from lightning_rvsml.retrieval.known_distances import KnownDistances
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.retrieval.virtual_gallery import VirtualGallery


class Index:
    """Galleries that are encoded and packed on first use, and hold for one set of weights."""

    def __init__(
        self, embedder: Embedder, measure: Measure, state: FittedState, fusion: Fusion | None = None
    ) -> None:
        self._embedder, self._measure, self.state = embedder, measure, state
        self._fusion, self.known_distances = fusion, KnownDistances()
        self._compact = embedder.for_search()
        self._searched: EncodedGallery | FusedGallery | None = None
        self._virtual: VirtualGallery | None = None
        # Copies, because a write through `.data`, as in weight averaging, leaves no other trace.
        self._weights = [tensor.detach().clone() for tensor in self._tensors()]
        self._formats = self._current_formats()

    def is_current(self) -> bool:
        alike = self._formats == self._current_formats()
        return alike and all(map(torch.equal, self._weights, self._tensors()))

    @property
    def searched(self) -> EncodedGallery | FusedGallery:
        """The training sequences and the enrolled ones."""
        if self._searched is None:
            split = self.state.searched_gallery()
            self._searched = (
                EncodedGallery(self._compact.evaluated, self._measure, split)
                if self._fusion is None
                else FusedGallery(self._fusion, split, self.state.has_new_classes())
            )
        return self._searched

    @property
    def virtual(self) -> VirtualGallery:
        if self._virtual is None:
            self._virtual = VirtualGallery(self._embedder, self._measure, self.state)
        return self._virtual

    def edited(self, state: FittedState, kept: Tensor) -> "Index":
        """For a gallery of the sequences at `kept` and then new ones, which alone are encoded."""
        split, searched = state.stored_gallery(), self._searched
        if isinstance(searched, FusedGallery) and len(split):
            searched = searched.edited(split, kept, state.has_new_classes())
        elif isinstance(searched, EncodedGallery) and len(split):
            searched = searched.edited(split, kept)
        else:
            searched = None
            if len(added := split.tail(len(split) - len(kept))):
                encode_split(self._compact.evaluated, added)  # so that one which fails does so now
        index = copy(self)
        vars(index).update(state=state, _searched=searched, _virtual=None)
        return index

    def nearest(self, queries: Sequences, k: int, shortlist: int | None) -> tuple[Tensor, Tensor]:
        """Distances and positions of the nearest training sequences."""
        if isinstance(searched := self.searched, FusedGallery):
            return searched.nearest(queries, k, shortlist)
        device, found = self._measure.search_device(self._weights[0].device), []
        for block in blocks(queries.lengths, 8 * FRAMES_PER_BLOCK):  # never all are held encoded
            encoded = self._compact.encode_all(queries[block], block.start).to(device)
            found.append(searched.gallery.nearest(encoded, k, shortlist=shortlist))
        distances, indices = zip(*found, strict=True)
        return torch.cat(distances), torch.cat(indices)

    def _tensors(self) -> list[Tensor]:
        return [*self._embedder.network.parameters(), *self._embedder.network.buffers()]

    def _current_formats(self) -> list[tuple[object, ...]]:
        return [
            (t.dtype, t.device, torch.is_autocast_enabled(t.device.type)) for t in self._tensors()
        ]
