"""Class scores from a raw sequence: in a graph, and the same in Python to check it by."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.index import smallest
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.retrieval.comparison import Opinion, query_blocks
from lightning_rvsml.retrieval.encoded_gallery import sums_frames
from lightning_rvsml.retrieval.fusion import FusedGallery, MemberGallery
from lightning_rvsml.retrieval.onnx.encoders import inner_frames, normalized, unit_length
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.onnx.measures import distances
from lightning_rvsml.retrieval.predictor import Predictor


class GalleryScores:
    """A class's score is minus the distance to its nearest prototype.

    The `k` nearest prototypes vote. For each vote that a class has fewer than the winner, its score
    falls by twice the distance to the last voter, so that the winner's is the highest.
    """

    def __init__(self, predictor: Predictor, prototypes: Tensor, k: int) -> None:
        self._predictor, self._prototypes, self._k = predictor, prototypes, k
        self._labels = predictor.state.searched_gallery().labels[prototypes]
        self._searched, self.count = predictor.index().searched, len(prototypes)
        self.floor = self._searched.floor

    def in_graph(self, frames: Value) -> Value:
        predictor, searched = self._predictor, self._searched
        if not isinstance(searched, FusedGallery):
            query = predictor.embedder.in_graph(frames, True)
            found = distances(predictor.measure, query, searched.encoded[self._prototypes])
        else:
            weighted = zip(searched.parts, searched.weights, strict=True)
            logs = [self._log_distances(part, frames) * weight for part, weight in weighted]
            found = frames.graph.apply("Sum", *logs).apply("Exp")
        scores = _by_class(found, self._labels)
        if self._k == 1:
            return scores
        nearest, voters = frames.graph.smallest(found, self._k)
        classes = torch.arange(int(self._labels.max()) + 1)[:, None]
        ballots = frames.graph.constant(self._labels).take(voters).apply("Equal", classes)
        votes = ballots.cast().reduce("Sum", 1, keep=False)
        penalty = nearest.reduce("Max", 0) * 2.0 + self.floor
        return scores - (votes.reduce("Max", 0) - votes) * penalty

    def expected(self, queries: Sequences) -> Tensor:
        rows = []
        for batch in query_blocks(queries, self.count):
            found = self._searched.compare(batch, self._prototypes.repeat(len(batch), 1)).distances
            classes = len(self._predictor.state.current_classes())
            nearest, voters = smallest(found, self._k)
            votes = one_hot(self._labels[voters], classes).sum(1)
            lacking = (votes.amax(1, keepdim=True) - votes) * (self._k > 1)
            by_class = Opinion(found, found, 0).by_class(self._labels, classes).logs
            rows.append(by_class + lacking * (2 * nearest[:, -1:] + self.floor))
        return -torch.cat(rows)

    def _log_distances(self, part: MemberGallery, frames: Value) -> Value:
        member, transfers = part.member, self._predictor.state.has_new_classes()
        if transfers and member.pyramid is not None:
            normalizer: Any = member.embedder.network.normalizer
            query = inner_frames(member.pyramid, normalized(normalizer, frames))
        else:
            query = member.embedder.in_graph(frames, True)
            query = unit_length(query) if transfers and member.scored is not None else query
        others = part.seen.encoded[self._prototypes]
        found = distances(member.measure, query, others)
        if sums_frames(member.measure):
            found = found / (query.length() + others.lengths).cast()
        return (found + part.seen.floor).apply("Log")


class VirtualScores:
    """A class's score is minus the distance to its nearest virtual sequence."""

    count = 0  # of prototypes
    floor = 1e-6

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._virtual = predictor, predictor.index().virtual

    def in_graph(self, frames: Value) -> Value:
        bank, measure = self._predictor.state.bank, self._predictor.measure
        query = self._predictor.embedder.in_graph(frames, False)
        if isinstance(bank, UnitBank) and bank.width == 1 and type(measure) is DTW:
            costs = query.reduce("SumSquare", 1) + 1.0 - query * 2.0
            return costs.reduce("Sum", 0, keep=False) * -1.0
        if bank is None or self._virtual.gallery is None:
            raise InputError("So many virtual sequences cannot be exported. Keep the gallery.")
        found = distances(measure, query, bank.sequences(), gallery_as_rows=False)
        return _by_class(found, bank.classes)

    def expected(self, queries: Sequences) -> Tensor:
        return -torch.cat([found for found, _ in self._virtual.class_distances(queries)]).double()


def _by_class(found: Value, labels: Tensor) -> Value:
    far = torch.full([int(labels.max()) + 1], torch.inf)
    return found.graph.apply("ScatterElements", far, labels, found, reduction="min") * -1.0
