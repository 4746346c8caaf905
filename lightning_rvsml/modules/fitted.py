"""Using a fitted model, with or without a Trainer."""

import warnings
from abc import abstractmethod
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.columns import by_name
from lightning_rvsml.data.split import Batch
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.errors import check_choice, check_count
from lightning_rvsml.evaluation import Encode, encode_batch, evaluating
from lightning_rvsml.labels import label_array
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.gallery import Gallery
from lightning_rvsml.metrics.functional import vote
from lightning_rvsml.modules.memory import Memory
from lightning_rvsml.modules.phrases import phrase_distances
from lightning_rvsml.modules.search import SHORTLIST, Index, Search
from lightning_rvsml.modules.stored import StoredModel
from lightning_rvsml.sequences import (
    FRAMES_PER_BLOCK,
    Sequences,
    as_sequences,
    blocks,
    check_features,
    concatenate,
    holds_tensors,
)
from lightning_rvsml.settings import restore


class FittedModel(StoredModel):
    """A map of sequences into a space where `measure` compares them, and its training set."""

    def __init__(self, *, measure: Measure, normalize: Normalization, k: int) -> None:
        super().__init__()
        check_choice("normalize", normalize, get_args(Normalization))
        check_count("k", k)
        self.measure = restore(measure, Measure, name="measure", example="DTW()")
        self.normalize, self.k = normalize, k
        self.search: Search | None = None  # how `predict` and `Trainer.predict` search by default
        self._searched: Index | None = None

    def forward(self, xs: Any) -> Sequences:
        """Like `encode`, but differentiable, in the module's current mode and on its device."""
        return self._encode(self._checked(xs))

    def encode(self, xs: Any) -> Any:
        """The sequences in the learned space: a list, or `Sequences` for `Sequences`."""
        sequences = self._checked(xs)
        encoded = self._encode_all(self._encode, sequences)
        encoded = encoded.to(sequences.frames)
        if isinstance(xs, Sequences):
            return encoded
        return [one if holds_tensors(xs) else one.numpy() for one in encoded]

    def nearest(
        self, xs: Any, k: int = 1, *, search: Search = "exact", shortlist: int | None = None
    ) -> tuple[Any, Any]:
        """Distances and indices, each (len(xs), k), of the nearest training sequences.

        `search="shortlist"` aligns only the candidates whose summaries are nearest, which is
        much faster and may miss a neighbour. A `shortlist` does that with so many candidates.
        """
        sequences = self._checked(xs)
        distances, indices = self._nearest(sequences, k, search, shortlist)
        if holds_tensors(xs):
            return distances.to(sequences.frames.device), indices.to(sequences.frames.device)
        return distances.numpy(), indices.numpy()

    def predict(
        self,
        xs: Any,
        *,
        k: int | None = None,
        search: Search | None = None,
        phrases: Any = None,
        word_vectors: Any = None,
    ) -> Any:
        """The label that most of the k nearest training sequences have; the nearest breaks ties.

        `search` is "exact", "shortlist" (see `nearest`) or "virtual", which takes the class of the
        nearest virtual sequence at a cost that does not depend on the training set.

        A model trained on `Semantic` targets can instead choose the nearest of `phrases`: a list,
        a dict by label, or a file. `word_vectors` are by default those that it was trained with.

        The result is an array, or a tensor if the sequences are tensors and the labels numbers.
        """
        sequences = self._checked(xs)
        search = self._search_or_default(search)
        if phrases is not None:
            choices, distances = phrase_distances(self, sequences, phrases, word_vectors)
            labels = label_array(choices)[distances.argmin(1).numpy()]
        elif search == "virtual":
            labels = self._nearest_virtual(sequences)[0]
        else:
            labels = self._vote(self._nearest(sequences, self.k if k is None else k, search)[1])
        if holds_tensors(xs) and labels.dtype.kind in "bif":
            return torch.from_numpy(labels).to(sequences.frames.device)
        return labels

    @abstractmethod
    def _embed(self, normalized: Sequences) -> Sequences: ...

    def _searchable(self) -> Encode:
        """An encoding with the same distances as `encode`, for the current weights."""
        return self._encode

    def _encode(self, sequences: Sequences) -> Sequences:
        return self._embed(self._prepare(sequences))

    def _prepare(self, sequences: Sequences) -> Sequences:
        return self.normalizer(self._incoming(sequences.to(self.device)))

    def _incoming(self, sequences: Sequences) -> Sequences:
        """What the normalizer gets, of `_incoming_features`."""
        return sequences

    def _checked(self, xs: Any, name: str = "xs") -> Sequences:
        sequences = as_sequences(by_name(xs, self.feature_names), name=name)
        self._check_features(sequences, name)
        return sequences

    def _check_features(self, sequences: Sequences, name: str) -> None:
        features = self._fitted().features
        reference = f"the model was fitted on (frames, {features})"
        check_features(sequences, features, name=f"{name}[0]", reference=reference)

    def _encode_all(self, encode: Encode, sequences: Sequences, first: int = 0) -> Sequences:
        """On the CPU. Errors count the sequences from `first`."""
        indices, encoded = first + torch.arange(len(sequences)), []
        with evaluating(self):
            for block in blocks(sequences.lengths, FRAMES_PER_BLOCK):
                batch = Batch(sequences[block], indices[block], indices[block])
                encoded.append(encode_batch(encode, batch).to("cpu"))
        return concatenate(encoded)

    def _search(
        self, gallery: Gallery, encode: Encode, sequences: Sequences, k: int, shortlist: int | None
    ) -> tuple[Tensor, Tensor]:
        """A block of queries at a time, so that they are never all held encoded."""
        found = []
        for block in blocks(sequences.lengths, 8 * FRAMES_PER_BLOCK):
            encoded = self._encode_all(encode, sequences[block], block.start)
            found.append(gallery.nearest(encoded, k, shortlist=shortlist))
        distances, indices = zip(*found, strict=True)
        return torch.cat(distances), torch.cat(indices)

    def _index(self) -> Index:
        if self._searched is None or not self._searched.is_current(self.measure):
            self._searched = Index(self, self.measure, self._fitted(), self._searchable())
        return self._searched

    def _nearest(
        self, sequences: Sequences, k: int, search: Search = "exact", shortlist: int | None = None
    ) -> tuple[Tensor, Tensor]:
        check_choice("search", search, ("exact", "shortlist"))
        check_count("k", k)
        if search == "shortlist" and shortlist is None:
            shortlist = max(SHORTLIST, 4 * k)
        index = self._index()
        return self._search(index.training, index.encode, sequences, k, shortlist)

    def _nearest_virtual(self, sequences: Sequences) -> tuple[np.ndarray, Tensor]:
        """The label of the nearest virtual sequence, and the (sequences, 1) distances to it."""
        gallery, classes = self._index().virtual
        distances, indices = self._search(gallery, self._encode, sequences, 1, None)
        return label_array(self.classes)[classes[indices[:, 0]].numpy()], distances

    def _search_or_default(self, search: Search | None) -> Search:
        search = search or self.search
        if search is None and self._fitted().gallery is None and self.keep_gallery:
            warnings.warn(
                "This checkpoint was written before its fit ended and lacks "
                "the training sequences, "
                "so predictions use the nearest virtual sequence, which can be far less accurate. "
                "Load it into the fitted model with load_state_dict, and save that.",
                stacklevel=3,
            )
        search = search or ("virtual" if self._fitted().gallery is None else "exact")
        check_choice("search", search, get_args(Search))
        return search

    def _vote(self, neighbors: Tensor) -> np.ndarray:
        return label_array(self.classes)[vote(self._stored_gallery().labels[neighbors]).numpy()]

    def _remember(self, memory: Memory) -> None:
        self._searched = None
        super()._remember(memory)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_searched": None}
