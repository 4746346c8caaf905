"""What a predictor has encoded, for as long as its weights stay the same."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from lightning_rvsml.encoders.embedder import encode_set
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.extension import Extension, sketches_of
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.sketches import Sketches
from lightning_rvsml.retrieval.views import View
from lightning_rvsml.retrieval.virtual_search import VirtualSearch


class Encodings:
    """The searches of a gallery and of the virtual sequences, each made on first use."""

    def __init__(self, views: Sequence[View], gallery: Gallery, bank: Bank | None) -> None:
        self.views, self.gallery, self._bank = views, gallery, bank
        self._whole: Callable[[], GallerySearch] | None = None  # gives `search` without encoding
        self._sketches = dict(gallery.sketches)
        self._described: list[dict[bytes, Tensor]] = [{} for _ in views]
        # Copies, because a write through `.data`, as in weight averaging, leaves no other trace.
        self._weights = [tensor.detach().clone() for tensor in self._tensors()]
        self._formats = _formats(self._weights)

    def is_current(self) -> bool:
        """Tell whether the weights, their device and their precision are unchanged."""
        tensors = self._tensors()
        return self._formats == _formats(tensors) and all(map(torch.equal, self._weights, tensors))

    @cached_property
    def corrected_views(self) -> list[View]:
        """The views, whose closed forms have learned the enrolled examples of trained classes."""
        learns = self.gallery.enrolled and not self.gallery.has_new_classes()
        extensions = self.extensions if learns else {}
        return [
            replace(view, embedder=extensions[place].corrected) if place in extensions else view
            for place, view in enumerate(self.views)
        ]

    @cached_property
    def search(self) -> GallerySearch:
        """The search of the training sequences and the enrolled ones."""
        return self._as_fitted.with_scores_of(self.corrected_views)

    @cached_property
    def _as_fitted(self) -> GallerySearch:
        if self._whole is not None:
            return self._whole()
        return GallerySearch(self.views, self.gallery.searched(), self.gallery.has_new_classes())

    @cached_property
    def transfer(self) -> GallerySearch:
        """The same search, in the space that suits classes that were not trained on."""
        return self.search.for_new_classes()

    @cached_property
    def rivals(self) -> GallerySearch:
        """The search of the new classes and then the negatives, by the views that align."""
        return self.search.of_rivals(*self.gallery.rivals(), like=self.trained.transfer)

    @cached_property
    def virtual(self) -> VirtualSearch:
        """The search of the first view's virtual sequences."""
        view, gallery = self.corrected_views[0], self.gallery
        if view is not self.views[0]:
            gallery = replace(gallery, enrolled=0)  # the scores have taken the examples in
        return VirtualSearch(view, self._bank, gallery)

    @cached_property
    def trained(self) -> "Encodings":
        """These encodings less any new classes, unless there are no others."""
        gallery, kept = self.gallery.of_trained_classes()
        if gallery is self.gallery:
            return self
        part = self._with(replace(gallery, negatives=None), kept)
        vars(part)["_whole"] = lambda: self._as_fitted.edited(gallery.searched(), kept, False)
        return part

    @cached_property
    def extensions(self) -> dict[int, Extension]:
        """The closed forms, by their place among the views, solved again for what was added."""
        return {
            place: Extension(view.embedder, self.gallery, self.sketches(place), described)
            for place, (view, described) in enumerate(zip(self.views, self._described, strict=True))
            if view.is_closed_form and (view.weight or not place)
        }

    def sketches(self, place: int) -> Sketches:
        """Give the sketches of the closed form at this place among the views."""
        embedder, found = self.views[place].embedder, self._sketches.get(place)
        if found is None or not found.suit(embedder.encoder.get_buffer("center")):
            found = self._sketches[place] = sketches_of(embedder, self.gallery)
        return found

    def edited(self, gallery: Gallery, kept: Tensor) -> "Encodings":
        """Follow an edit of the gallery: the old sequences at `kept`, then new ones."""
        sequences, edited = gallery.stored(), self._with(gallery, kept)
        if "_as_fitted" in vars(self) and len(sequences):
            search = self._as_fitted.edited(sequences, kept, gallery.has_new_classes())
            vars(edited)["_as_fitted"] = search
        elif added := len(sequences) - len(kept):  # encode now, so that a bad sequence fails early
            encode_set(self.views[0].embedder.for_search().evaluated, sequences.tail(added))
        # All that is known about the trained classes holds for as long as they stay as they are.
        before, after = self.gallery.trained_mask(), gallery.trained_mask()
        same = 0 < int(before.sum()) == int(before[kept].sum()) == int(after.sum())
        if same and {"search", "virtual"} & set(vars(self.trained)):
            vars(edited)["trained"] = self.trained
        return edited

    def _with(self, gallery: Gallery, kept: Tensor) -> "Encodings":
        other = copy(self)
        for name, attribute in vars(Encodings).items():
            if isinstance(attribute, cached_property):
                vars(other).pop(name, None)
        sketches = {place: one.edited(kept) for place, one in self._sketches.items()}
        vars(other).update(gallery=gallery, _whole=None, _sketches=sketches)
        return other

    def _tensors(self) -> list[Tensor]:
        embedders = (view.embedder for view in self.views)
        return [tensor for one in embedders for tensor in (*one.parameters(), *one.buffers())]


def _formats(tensors: list[Tensor]) -> list[tuple[object, ...]]:
    return [(t.dtype, t.device, torch.is_autocast_enabled(t.device.type)) for t in tensors]
