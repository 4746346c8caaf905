"""The distances from a raw sequence to prototypes and to virtual sequences, in a graph."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.fixed import Function
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.retrieval.comparison import sums_frames
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.onnx.measures import distances
from lightning_rvsml.retrieval.onnx.tracing import traced
from lightning_rvsml.retrieval.search import EncodedGallery
from lightning_rvsml.retrieval.virtual_search import VIRTUAL_FLOOR, VirtualSearch


@dataclass(frozen=True)
class Distances:
    """One view's distances, and their logarithms as in `LogDistances`. Each is a vector."""

    plain: Value
    ranking: Value
    per_frame: Value


class Query:
    """The input of a graph. Whatever is asked of it twice is computed once.

    Args:
        frames: The raw (frames, features) in the graph.
        example: Any such sequence, on which the embedders are traced.
    """

    def __init__(self, frames: Value, example: Tensor) -> None:
        self.frames, self.graph, self.example = frames, frames.graph, example
        self._encoded: dict[Embedder, Value] = {}
        self._distances: dict[EncodedGallery | VirtualSearch, Distances] = {}

    def encoded(self, embedder: Embedder) -> Value:
        """Give the (encoded frames, dimension)."""
        if embedder not in self._encoded:
            with embedder.evaluating():
                self._encoded[embedder] = traced(embedder, self.frames, self.example)
        return self._encoded[embedder]

    def to_gallery(self, part: EncodedGallery) -> Distances:
        """Compute what `EncodedGallery.compare` does."""
        if part not in self._distances:
            view, query = part.view, self.encoded(part.embedder)
            if view.transfers:
                compared = Function(partial(view.compared, new_classes=part.new_classes))
                example = part.embedder.evaluated(Sequences([self.example])).frames
                query = traced(compared, query, example)
            found = per_frame = distances(view.measure, query, part.encoded)
            if sums_frames(view.measure):
                per_frame = found / (query.length() + part.encoded.lengths).cast()
            found = per_frame if view.per_frame else found
            self._distances[part] = _with_logs(found, per_frame, part.floor)
        return self._distances[part]

    def to_classes(self, search: VirtualSearch) -> Distances:
        """Compute what `VirtualSearch.compare` does, where no real sequence takes part."""
        if search not in self._distances:
            bank, measure, query = search.bank, search.measure, self.encoded(search.embedder)
            if isinstance(bank, UnitBank) and bank.width == 1 and type(measure) is DTW:
                costs = query.reduce("SumSquare", 1) + 1.0 - query * 2.0
                found = costs.reduce("Sum", 0, keep=False).apply("Relu")
            elif search.index is None:
                raise InputError("So many virtual sequences cannot be exported. Keep the gallery.")
            else:
                found = distances(measure, query, bank.sequences(), gallery_as_rows=False)
            present = (search.labels >= 0).nonzero()[:, 0]
            found = by_class(found.take(present), search.labels[present])
            per_frame = found / query.length().cast() if sums_frames(measure) else found
            self._distances[search] = _with_logs(found, per_frame, VIRTUAL_FLOOR)
        return self._distances[search]


def by_class(found: Value, labels: Tensor) -> Value:
    """Keep the lowest value of each class."""
    far = torch.full([int(labels.max()) + 1], torch.inf)
    return found.graph.apply("ScatterElements", far, labels, found, reduction="min")


def weighted(values: list[Value], weights: list[float]) -> Value:
    """Add up the values, each times its weight."""
    terms = [one * float(weight) for one, weight in zip(values, weights, strict=True)]
    return sum(terms[1:], terms[0])


def _with_logs(found: Value, per_frame: Value, floor: float) -> Distances:
    return Distances(found, *((one + floor).apply("Log") for one in (found, per_frame)))
