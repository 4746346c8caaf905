"""Encoding, searching and deciding with a fitted model."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.devices import widest
from lightning_rvsml.core.errors import InputError, check_choice, check_count
from lightning_rvsml.core.labels import label_array
from lightning_rvsml.core.sequences import Sequences, holds_tensors
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.retrieval.embedder import Embedder
from lightning_rvsml.retrieval.fusion import Fusion
from lightning_rvsml.retrieval.index import Index
from lightning_rvsml.retrieval.judge import Judge, Verdict
from lightning_rvsml.retrieval.known_distances import KnownDistances
from lightning_rvsml.retrieval.ranking import vote
from lightning_rvsml.retrieval.state import FittedState

Search = Literal["exact", "shortlist", "virtual"]
Reject = float | Literal["gate"]

SHORTLIST = 96  # candidates, and at least four for each neighbour asked for


class Predictor:
    """A map of sequences into a space where `measure` compares them, and a gallery to search.

    With a `fusion`, that ranks the gallery instead. A map that `memorizes` may bring the sequences
    that it learned from far closer together than new ones.
    """

    def __init__(
        self,
        embedder: Embedder,
        measure: Measure,
        state: FittedState,
        fusion: Fusion | None = None,
        memorizes: Callable[[FittedState], bool] = lambda state: True,
        index: Index | None = None,
    ) -> None:
        self.embedder, self.measure, self.state, self.fusion = embedder, measure, state, fusion
        self._memorizes, self._index = memorizes, index
        self._judge: Judge | None = None

    def index(self) -> Index:
        with self.embedder.lock:
            if self._index is None or not self._index.is_current():
                self._index = Index(self.embedder, self.measure, self.state, self.fusion)
            return self._index

    def judge(self) -> Judge:
        if (index := self.index()) is not (self._judge and self._judge.index):
            self._judge = Judge(index, self._memorizes(self.state))
        assert self._judge is not None
        return self._judge

    def edited(self, state: FittedState, kept: Tensor) -> "Predictor":
        """Another, for a gallery of the sequences at `kept` and then new ones."""
        index = self.index().edited(state, kept)
        return Predictor(self.embedder, self.measure, state, self.fusion, self._memorizes, index)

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
    ) -> tuple[Tensor, Tensor]:
        check_choice("search", search, ("exact", "shortlist"))
        check_count("k", k)
        shortlist = _shortlist(search, k) if shortlist is None else shortlist
        return self.index().nearest(sequences, k, shortlist)

    def decide(
        self, sequences: Sequences, k: int, search: Search, reported: int = 0
    ) -> dict[str, Any]:
        """The `labels`, with the `distances` to at least `reported` `neighbors` if any are used."""
        check_choice("search", search, get_args(Search))
        names = label_array(self.state.current_classes())
        if search == "virtual":
            found = [d.min(1) for d, _ in self.index().virtual.class_distances(sequences)]
            distances, classes = map(torch.cat, zip(*found, strict=True))
            return {"labels": names[classes.numpy()], "distances": distances[:, None]}
        check_count("k", k)
        gallery = self.state.searched_gallery()
        distances, neighbors = self.nearest(sequences, max(k, min(reported, len(gallery))), search)
        labels = names[vote(gallery.labels[neighbors[:, :k]]).numpy()]
        return {"labels": labels, "distances": distances, "neighbors": neighbors}

    def labels(
        self, sequences: Sequences, k: int, search: Search, reject: Reject | None, unknown: Any
    ) -> np.ndarray:
        if reject is None:
            return self.decide(sequences, k, search)["labels"]
        threshold = self.threshold(reject)
        return with_unknown(self.assess(sequences, k, search), threshold, unknown)

    def probabilities(self, sequences: Sequences, k: int, search: Search) -> Tensor:
        return torch.cat([one.probabilities for one in self._verdicts(sequences, k, search)])

    def assess(
        self, sequences: Sequences, k: int, search: Search, reported: int = 0
    ) -> dict[str, Any]:
        """What `decide` gives, with each label's `confidence` and each sequence's `novelty`."""
        parts: dict[str, list[Any]] = defaultdict(list)
        for verdict in self._verdicts(sequences, k, search, reported):
            for name in ("winners", "distances", "neighbors", "novelty"):
                parts[name].append(getattr(verdict, name))
            parts["confidence"].append(verdict.probabilities.amax(1))
        found: dict[str, Any] = {n: torch.cat(p) for n, p in parts.items() if p[0] is not None}
        if "novelty" not in found:
            found["novelty"] = self.judge().novelty(sequences, _shortlist(search, 1))
        names = label_array(self.state.current_classes())
        return {"labels": names[found.pop("winners").numpy()], **found}

    def threshold(self, reject: Reject) -> float:
        """The novelty that this share of known sequences exceeds."""
        if reject == "gate":
            if self.state.gate is None:
                raise InputError(
                    "This model has no gate. Fit it with the callback NoveltyGate, or give reject "
                    "a share, such as 0.3."
                )
            reject = self.state.gate
        if isinstance(reject, bool) or not isinstance(reject, Real) or not 0 <= reject < 1:
            raise InputError(
                "reject is the share of known sequences that may be turned away, from 0 to below "
                f"1, such as 0.05; not {reject!r}."
            )
        return self.judge().threshold(float(reject)) if reject else math.inf

    def _verdicts(
        self, sequences: Sequences, k: int, search: Search, reported: int = 0
    ) -> Iterator[Verdict]:
        check_choice("search", search, get_args(Search))
        if search == "virtual":
            return self.judge().virtual_verdicts(sequences)
        check_count("k", k)
        return self.judge().verdicts(sequences, k, _shortlist(search, k), reported)


def _shortlist(search: Search, k: int) -> int | None:
    return None if search == "exact" else max(SHORTLIST, 4 * k)


def with_unknown(found: dict[str, Any], threshold: float, unknown: Any) -> np.ndarray:
    """The labels that `assess` found, with `unknown` where the novelty is above the threshold."""
    choices = label_array([*found["labels"].tolist(), unknown])
    return choices[np.where(np.asarray(found["novelty"]) > threshold, -1, range(len(choices) - 1))]


def like_input(result: Tensor | np.ndarray, xs: Any, sequences: Sequences) -> Any:
    """A tensor on the input's device for tensors, unless it holds text; otherwise an array."""
    values = np.asarray(result)
    if holds_tensors(xs) and values.dtype.kind in "bif":
        tensor, device = torch.from_numpy(values), sequences.frames.device
        return tensor.to(device, widest(tensor.dtype, device))
    return values
