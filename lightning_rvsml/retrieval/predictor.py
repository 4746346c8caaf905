"""Encoding, searching and deciding with a fitted model."""

from typing import Any, Literal, get_args

import numpy as np
import torch

from lightning_rvsml.core.devices import widest
from lightning_rvsml.core.errors import check_choice, check_count
from lightning_rvsml.core.labels import label_array
from lightning_rvsml.core.sequences import Sequences, holds_tensors
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.metrics.functional import vote
from lightning_rvsml.retrieval.embedder import Embedder
from lightning_rvsml.retrieval.fusion import Fusion
from lightning_rvsml.retrieval.index import Index
from lightning_rvsml.retrieval.known_distances import KnownDistances
from lightning_rvsml.retrieval.state import FittedState

Search = Literal["exact", "shortlist", "virtual"]

SHORTLIST = 96  # candidates, and at least four for each neighbour asked for


class Predictor:
    """A map of sequences into a space where `measure` compares them, and a gallery to search.

    With a `fusion`, that ranks the gallery instead.
    """

    def __init__(
        self, embedder: Embedder, measure: Measure, state: FittedState, fusion: Fusion | None = None
    ) -> None:
        self.embedder, self.measure, self.state, self.fusion = embedder, measure, state, fusion
        self._index: Index | None = None

    def index(self) -> Index:
        with self.embedder.lock:
            if self._index is None or not self._index.is_current():
                self._index = Index(self.embedder, self.measure, self.state, self.fusion)
            return self._index

    def known_distances(self) -> KnownDistances:
        return self.index().known_distances

    def encode(self, xs: Any) -> Any:
        sequences = self.state.checked(xs)
        encoded = self.embedder.encode_all(sequences).to(sequences.frames)
        if isinstance(xs, Sequences):
            return encoded
        return [one if holds_tensors(xs) else one.numpy() for one in encoded]

    def nearest(
        self, sequences: Sequences, k: int, search: Search, shortlist: int | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        check_choice("search", search, ("exact", "shortlist"))
        check_count("k", k)
        if search == "shortlist" and shortlist is None:
            shortlist = max(SHORTLIST, 4 * k)
        return self.index().nearest(sequences, k, shortlist)

    def decide(
        self, sequences: Sequences, k: int, search: Search, reported: int = 0
    ) -> dict[str, Any]:
        """The `labels`, with the `distances` to at least `reported` `neighbors` if any are used."""
        check_choice("search", search, get_args(Search))
        if search == "virtual":
            distances, classes = self.index().nearest_class(sequences)
            labels = label_array(self.state.classes)[classes.numpy()]
            return {"labels": labels, "distances": distances}
        check_count("k", k)
        gallery = self.state.stored_gallery()
        distances, neighbors = self.nearest(sequences, max(k, min(reported, len(gallery))), search)
        labels = label_array(gallery.classes)[vote(gallery.labels[neighbors[:, :k]]).numpy()]
        return {"labels": labels, "distances": distances, "neighbors": neighbors}


def like_input(result: torch.Tensor | np.ndarray, xs: Any, sequences: Sequences) -> Any:
    """A tensor on the input's device for tensors, unless it holds text; otherwise an array."""
    values = np.asarray(result)
    if holds_tensors(xs) and values.dtype.kind in "bif":
        tensor, device = torch.from_numpy(values), sequences.frames.device
        return tensor.to(device, widest(tensor.dtype, device))
    return values
