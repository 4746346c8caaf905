"""The choice among the trained classes: in a graph, and the same in Python to check it by.

`in_graph` gives the (classes,) scores, and the logits of the probabilities.
"""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.measures.index import smallest
from lightning_rvsml.retrieval.calibration import LARGE_MARGIN, USUAL_SHARPNESS, class_factor
from lightning_rvsml.retrieval.comparison import nearest_by_class
from lightning_rvsml.retrieval.decision import DecisionRule
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.onnx.searches import Query, by_class, weighted
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.virtual_search import VIRTUAL_FLOOR, VirtualSearch

_TIE = 1e-5  # a lead that survives float32


class GalleryScores:
    """A class's score is minus the distance to its nearest prototype.

    The `k` nearest prototypes vote. For each vote that a class has fewer than the winner, its score
    falls by twice the distance to the last voter, so that the winner's is the highest.
    With a `rule`, the scores are the rule's instead.
    """

    def __init__(
        self, search: GallerySearch, k: int, rule: DecisionRule | None, sharpness: float
    ) -> None:
        self._search, self._k, self._rule, self._sharpness = search, k, rule, sharpness
        self._labels, self.floor = search.gallery.labels, search.floor
        self._classes = len(search.gallery.classes)

    def in_graph(self, query: Query) -> tuple[Value, Value]:
        search, graph = self._search, query.graph
        measured = [query.to_gallery(part) for part in search.parts]
        found, logs = measured[0].plain, [one.ranking for one in measured]
        if search.per_frame:
            found = weighted(logs, search.weights).apply("Exp")
        nearest, voters = graph.smallest(found, self._k)
        ballots = graph.constant(self._labels).take(voters)
        votes = ballots.apply("Equal", torch.arange(self._classes)[:, None])
        votes = votes.cast().reduce("Sum", 1, keep=False)
        if self._rule is not None:
            return _by_rule(self._rule, self._favoured(self._rule, found, ballots, votes))
        scores = by_class(found, self._labels) * -1.0
        if self._k > 1:
            penalty = nearest.reduce("Max", 0) * 2.0 + self.floor
            scores = scores - (votes.reduce("Max", 0) - votes) * penalty
        weights = [view.confidence_weight for view in search.views]
        margins = [_margins(by_class(one, self._labels)) for one in logs]
        margin = weighted(margins, [weight / sum(weights) for weight in weights])
        return scores, _logits(margin, scores, self._sharpness, self._classes)

    def expected(self, queries: Batch) -> Tensor:
        """Compute the (queries, classes) scores that the graph should give."""
        found = self._search.compare(queries).distances
        if self._rule is not None:
            return self._rule.by_neighbors(found, self._labels, self._k)
        nearest, voters = smallest(found, self._k)
        votes = one_hot(self._labels[voters], self._classes).sum(1)
        lacking = (votes.amax(1, keepdim=True) - votes) * (self._k > 1)
        to_classes = nearest_by_class(found, self._labels, self._classes).double()
        return -to_classes - lacking * (2 * nearest[:, -1:] + self.floor)

    def _favoured(self, rule: DecisionRule, found: Value, ballots: Value, votes: Value) -> Value:
        """Compute what `DecisionRule.by_neighbors` does, for (prototypes,) distances."""
        costs = _costs(rule, found)
        winner = ballots.take(votes.take(ballots).apply("ArgMax"))  # the nearest wins a tie
        ahead = costs.reduce("Min", 0) - _TIE
        if rule.handicaps is not None:
            costs = costs + rule.handicaps
        wins = winner.apply("Equal", torch.arange(self._classes))
        counted = votes.apply("Max", rule.least_votes).apply("Min", votes.reduce("Max", 0))
        lead = counted.apply("Log") / rule.sharpness
        return lead + rule.shifts - wins.where(ahead, by_class(costs, self._labels))


class VirtualScores:
    """A class's score is minus the distance to its nearest virtual sequence, or else the rule's."""

    floor = VIRTUAL_FLOOR

    def __init__(self, search: VirtualSearch, rule: DecisionRule | None) -> None:
        self._search, self._rule = search, rule

    def in_graph(self, query: Query) -> tuple[Value, Value]:
        found, rule = query.to_classes(self._search), self._rule
        if rule is not None:
            return _by_rule(rule, (_costs(rule, found.plain) - rule.shifts) * -1.0)
        scores, classes = found.plain * -1.0, int(self._search.labels.max()) + 1
        return scores, _logits(_margins(found.ranking), scores, USUAL_SHARPNESS, classes)

    def expected(self, queries: Batch) -> Tensor:
        """Compute the (queries, classes) scores that the graph should give."""
        found = self._search.compare(queries)[0]
        return -found.double() if self._rule is None else self._rule.by_class(found)


def _costs(rule: DecisionRule, found: Value) -> Value:
    return found if rule.floor is None else (found.apply("Max", 0.0) + rule.floor).apply("Log")


def _by_rule(rule: DecisionRule, scores: Value) -> tuple[Value, Value]:
    return scores, _margins(scores * -1.0) * -rule.sharpness


def _margins(costs: Value) -> Value:
    """Give the `compressed` leads of the lowest cost over each."""
    return ((costs - costs.reduce("Min", 0)) / LARGE_MARGIN + 1.0).apply("Log") * LARGE_MARGIN


def _logits(margins: Value, scores: Value, sharpness: float, classes: int) -> Value:
    """Weigh margins as `Evidence.probabilities` does, with the highest score's class first."""
    wins = scores.apply("ArgMax").apply("Equal", torch.arange(classes))
    margins = wins.where(margins.reduce("Min", 0) - _TIE, margins)
    return (margins - margins.reduce("Min", 0)) * (-sharpness * class_factor(classes))
