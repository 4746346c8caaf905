"""What a predictor has encoded, for as long as its weights stay the same."""

from collections.abc import Sequence
from copy import copy

import torch
from torch import Tensor

from lightning_rvsml.encoders.embedder import encode_set
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.views import View
from lightning_rvsml.retrieval.virtual_search import VirtualSearch


class Encodings:
    """The searches of a gallery and of the virtual sequences, each made on first use."""

    def __init__(self, views: Sequence[View], gallery: Gallery, bank: Bank | None) -> None:
        self.views, self.gallery, self._bank = views, gallery, bank
        self._search: GallerySearch | None = None
        self._virtual: VirtualSearch | None = None
        # Copies, because a write through `.data`, as in weight averaging, leaves no other trace.
        self._weights = [tensor.detach().clone() for tensor in self._tensors()]
        self._formats = _formats(self._weights)

    def is_current(self) -> bool:
        """Tell whether the weights, their device and their precision are unchanged."""
        tensors = self._tensors()
        return self._formats == _formats(tensors) and all(map(torch.equal, self._weights, tensors))

    @property
    def search(self) -> GallerySearch:
        """The search of the training sequences and the enrolled ones."""
        if self._search is None:
            sequences, new_classes = self.gallery.searched(), self.gallery.has_new_classes()
            self._search = GallerySearch(self.views, sequences, new_classes)
        return self._search

    @property
    def virtual(self) -> VirtualSearch:
        """The search of the first view's virtual sequences."""
        if self._virtual is None:
            self._virtual = VirtualSearch(self.views[0], self._bank, self.gallery)
        return self._virtual

    def edited(self, gallery: Gallery, kept: Tensor) -> "Encodings":
        """Follow an edit of the gallery: the old sequences at `kept`, then new ones."""
        sequences, search = gallery.stored(), None
        if self._search is not None and len(sequences):
            search = self._search.edited(sequences, kept, gallery.has_new_classes())
        elif added := len(sequences) - len(kept):  # encode now, so that a bad sequence fails early
            encode_set(self.views[0].embedder.for_search().evaluated, sequences.tail(added))
        edited = copy(self)
        vars(edited).update(gallery=gallery, _search=search, _virtual=None)
        return edited

    def _tensors(self) -> list[Tensor]:
        embedders = (view.embedder for view in self.views)
        return [tensor for one in embedders for tensor in (*one.parameters(), *one.buffers())]


def _formats(tensors: list[Tensor]) -> list[tuple[object, ...]]:
    return [(t.dtype, t.device, torch.is_autocast_enabled(t.device.type)) for t in tensors]
