"""Class scores from a raw sequence: in a graph, and the same in Python to check it by."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.fixed import Function
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.index import smallest
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.retrieval.comparison import nearest_by_class, query_blocks, sums_frames
from lightning_rvsml.retrieval.decision import DecisionRule
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.onnx.measures import distances
from lightning_rvsml.retrieval.onnx.tracing import traced
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.retrieval.search import EncodedGallery, GallerySearch

_TIE = 1e-5  # a lead that survives float32


class GalleryScores:
    """A class's score is minus the distance to its nearest prototype.

    The `k` nearest prototypes vote. For each vote that a class has fewer than the winner, its score
    falls by twice the distance to the last voter, so that the winner's is the highest.
    With a `rule`, the scores are the rule's instead.
    """

    def __init__(
        self, search: GallerySearch, prototypes: Tensor, k: int, rule: DecisionRule | None
    ) -> None:
        self._search, self._prototypes, self._k, self._rule = search, prototypes, k, rule
        self._labels = search.gallery.labels[prototypes]
        self.count, self.floor = len(prototypes), search.floor

    def in_graph(self, frames: Value, example: Tensor) -> Value:
        """Compute (classes,) scores. `example` is any raw (frames, features) sequence."""
        parts = self._search.parts
        measured = [self._distances(part, frames, example) for part in parts]
        found = measured[0]
        if self._search.per_frame:
            logs = [
                (one + part.floor).apply("Log") * weight
                for one, part, weight in zip(measured, parts, self._search.weights, strict=True)
            ]
            found = frames.graph.apply("Sum", *logs).apply("Exp")
        scores = _by_class(found, self._labels)
        if self._k == 1 and self._rule is None:
            return scores
        nearest, voters = frames.graph.smallest(found, self._k)
        classes = torch.arange(int(self._labels.max()) + 1)[:, None]
        ballots = frames.graph.constant(self._labels).take(voters).apply("Equal", classes)
        votes = ballots.cast().reduce("Sum", 1, keep=False)
        if self._rule is not None:
            return self._favoured(self._rule, found, voters, votes)
        penalty = nearest.reduce("Max", 0) * 2.0 + self.floor
        return scores - (votes.reduce("Max", 0) - votes) * penalty

    def expected(self, queries: Sequences) -> Tensor:
        """Compute the (queries, classes) scores that the graph should give."""
        rows = []
        for batch in query_blocks(queries, self.count):
            found = self._search.compare(batch, self._prototypes.repeat(len(batch), 1)).distances
            if self._rule is not None:
                labels, chosen = self._search.gallery.labels, self._prototypes
                rows.append(-self._rule.by_neighbors(found, labels, self._k, chosen))
                continue
            classes = len(self._search.gallery.classes)
            nearest, voters = smallest(found, self._k)
            votes = one_hot(self._labels[voters], classes).sum(1)
            lacking = (votes.amax(1, keepdim=True) - votes) * (self._k > 1)
            by_class = nearest_by_class(found, self._labels, classes).double()
            rows.append(by_class + lacking * (2 * nearest[:, -1:] + self.floor))
        return -torch.cat(rows)

    def _favoured(self, rule: DecisionRule, found: Value, voters: Value, votes: Value) -> Value:
        """Compute what `DecisionRule.by_neighbors` does, for (prototypes,) distances."""
        graph, costs = found.graph, _costs(rule, found)
        labels = graph.constant(self._labels).take(voters)
        winner = labels.take(votes.take(labels).apply("ArgMax"))  # the nearest wins a tie
        ahead = graph.constant(rule.bonuses) - costs.reduce("Min", 0) + _TIE
        if rule.handicaps is not None:
            costs = costs + rule.handicaps[self._prototypes]
        wins = winner.apply("Equal", torch.arange(len(rule.shifts)))
        counted = votes.apply("Max", rule.least_votes).apply("Min", votes.reduce("Max", 0))
        lead = counted.apply("Log") / rule.sharpness
        return wins.where(ahead, _by_class(costs, self._labels)) + lead + rule.shifts

    def _distances(self, part: EncodedGallery, frames: Value, example: Tensor) -> Value:
        view, others = part.view, part.encoded[self._prototypes]
        compared = Function(partial(view.compared, new_classes=part.new_classes))
        with part.embedder.evaluating():
            query = traced(nn.Sequential(part.embedder, compared), frames, example)
        found = distances(view.measure, query, others)
        if view.per_frame and sums_frames(view.measure):
            return found / (query.length() + others.lengths).cast()
        return found


class VirtualScores:
    """A class's score is minus the distance to its nearest virtual sequence, or else the rule's."""

    count = 0  # of prototypes
    floor = 1e-6

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._virtual = predictor, predictor.encodings().virtual
        self._rule = predictor.rule("virtual")

    def in_graph(self, frames: Value, example: Tensor) -> Value:
        """Compute (classes,) scores. `example` is any raw (frames, features) sequence."""
        scores, rule = self._nearness(frames, example), self._rule
        return scores if rule is None else (_costs(rule, scores * -1.0) - rule.shifts) * -1.0

    def expected(self, queries: Sequences) -> Tensor:
        """Compute the (queries, classes) scores that the graph should give."""
        found = torch.cat([one for one, _ in self._virtual.class_distances(queries)])
        return -found.double() if self._rule is None else self._rule.by_class(found)

    def _nearness(self, frames: Value, example: Tensor) -> Value:
        bank, measure = self._predictor.bank, self._predictor.measure
        with self._predictor.embedder.evaluating():
            query = traced(self._predictor.embedder, frames, example)
        if isinstance(bank, UnitBank) and bank.width == 1 and type(measure) is DTW:
            costs = query.reduce("SumSquare", 1) + 1.0 - query * 2.0
            return costs.reduce("Sum", 0, keep=False) * -1.0
        if bank is None or self._virtual.index is None:
            raise InputError("So many virtual sequences cannot be exported. Keep the gallery.")
        found = distances(measure, query, bank.sequences(), gallery_as_rows=False)
        return _by_class(found, bank.classes)


def _costs(rule: DecisionRule, found: Value) -> Value:
    return found if rule.floor is None else (found.apply("Max", 0.0) + rule.floor).apply("Log")


def _by_class(found: Value, labels: Tensor) -> Value:
    far = torch.full([int(labels.max()) + 1], torch.inf)
    return found.graph.apply("ScatterElements", far, labels, found, reduction="min") * -1.0
