"""A predictor with prototypes in place of its gallery: in a graph, and in Python to check it by."""

from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import class_indices
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.fixed import Function
from lightning_rvsml.retrieval.comparison import nearest_by_class, query_blocks
from lightning_rvsml.retrieval.confidence import Confidence
from lightning_rvsml.retrieval.likeness import oddities
from lightning_rvsml.retrieval.novelty import UNLIKE, ByNeighbors, ByVirtual, JointNovelty, Novelty
from lightning_rvsml.retrieval.onnx.averages import check_added_classes
from lightning_rvsml.retrieval.onnx.descriptions import described_outputs
from lightning_rvsml.retrieval.onnx.graph import Value, joined
from lightning_rvsml.retrieval.onnx.prototypes import Prototypes, prototypes_of
from lightning_rvsml.retrieval.onnx.rivals import novelty_factor, rival_logits
from lightning_rvsml.retrieval.onnx.scores import GalleryScores, VirtualScores
from lightning_rvsml.retrieval.onnx.searches import Query, by_class, weighted
from lightning_rvsml.retrieval.onnx.tracing import traced
from lightning_rvsml.retrieval.predictor import Predictor, Search

Values = TypeVar("Values", Value, Tensor)

_SCORE_PER_LOGIT = 0.1  # of the best trained score's size, by which an enrolled class's differs


class Outputs:
    """The file's scores, probabilities and novelty. Prototypes are made only if any needs them.

    The arguments are as in `export`.
    """

    def __init__(
        self,
        predictor: Predictor,
        per_class: int | None,
        k: int,
        search: Search,
        recordings: bool,
        virtual_recordings: bool,
    ) -> None:
        self._predictor, self._per_class, self._recordings = predictor, per_class, recordings
        rivals, classes = predictor.rivals(), predictor.gallery.all_classes
        self._scores = None
        if not (rivals.alone and rivals.classes):
            self._scores = self._trained_scores(k, search, virtual_recordings and not recordings)
        if rivals and rivals.aligning_weights:
            rivals = rivals.searching(self._prototypes.encodings)
        elif rivals and not recordings:  # the weights would tell much of a single example
            check_added_classes(predictor.gallery)
        self._rivals, self._space = rivals, self._novelty_space()
        old = predictor.encodings().trained.gallery.classes if self._scores else []
        self._old, self._new = class_indices(old, classes), class_indices(rivals.classes, classes)
        self._described, self._classes = predictor.described(), len(classes)
        described = class_indices(predictor.gallery.descriptions, classes)
        weights = dict(zip(predictor.gallery.classes, rivals.log_weights.tolist(), strict=True))
        self._log_weights = torch.tensor(
            [weights.get(one, 0.0) for one in classes], dtype=torch.float64
        )
        # The class of each score. One with a description and examples has two; the higher counts.
        self._owners = torch.cat([self._old, self._new, described])
        self.floor = self._scores.floor if self._scores else 0.0

    @property
    def count(self) -> int:
        """How many prototypes the file holds."""
        return len(self._prototypes) if "_prototypes" in vars(self) else 0

    def in_graph(self, query: Query) -> dict[str, Value]:
        """Compute each output: (classes,) scores and probabilities, and the scalar novelty."""
        novelty, rivals = self._distance(query), self._rivals
        scores, logits = (
            ([one] for one in self._scores.in_graph(query)) if self._scores else ([], [])
        )
        if rivals:
            odds = rival_logits(rivals, query)
            factor = novelty_factor(rivals, odds)
            novelty = novelty * factor.apply("Min", 1.0)
        if rivals.classes:
            odds = odds.take(torch.arange(len(self._new))) + self._log_weights[self._new]
            best = query.graph.constant(-torch.ones(1))
            if scores:
                weights = query.graph.constant(self._log_weights[self._old])
                best, odds = (
                    scores[0].reduce("Max", 0),
                    odds - weights.take(scores[0].apply("ArgMax")),
                )
            scores.append(self._rival_scores(best, odds))
            logits.append(odds)
        if self._described is not None:
            odds, novelty = described_outputs(self._described, query, novelty)
            scores.append(self._rival_scores(joined(scores, 0).reduce("Max", 0), odds))
            logits.append(joined(logits, 0).reduce("Max", 0) + odds)
        if rivals:
            novelty = novelty * factor.apply("Max", 1.0)
        if (limits := self._predictor.limits()) is not None:
            odd = traced(Function(oddities), query.frames, query.example.double())
            unlike = (odd > limits).cast().reduce("Max", 1, keep=False) > 0.0
            novelty = unlike.where((novelty + 1.0) * UNLIKE, novelty)
        return {
            "scores": self._highest(scores),
            "probabilities": self._highest(logits).apply("Softmax"),
            "novelty": novelty.take(0),
        }

    def expected(self, queries: Sequences) -> tuple[Tensor, Tensor]:
        """Compute the (queries, classes) scores and the (queries,) novelty that it should give."""
        rivals, limits, rows, novelty = self._rivals, self._predictor.limits(), [], []
        measure = JointNovelty(self._space, rivals, self._described, limits)
        for batch in query_blocks(queries, max(self.count, self._classes)):
            scores = [self._scores.expected(batch)] if self._scores else []
            if rivals.classes:
                odds = (
                    rivals.logits(batch, None)[:, : len(self._new)] + self._log_weights[self._new]
                )
                best = -torch.ones(1)
                if scores:
                    best, chosen = scores[0].max(1, keepdim=True)
                    odds = odds - self._log_weights[self._old][chosen]
                scores.append(self._rival_scores(best, odds))
            if self._described is not None:
                odds = self._described.logits(batch, measure.among_examples(batch))
                scores.append(self._rival_scores(torch.cat(scores, 1).amax(1, keepdim=True), odds))
            rows.append(-nearest_by_class(-torch.cat(scores, 1), self._owners, self._classes))
            novelty.append(measure(batch))
        return torch.cat(rows), torch.cat(novelty)

    def _rival_scores(self, best: Values, odds: Values) -> Values:
        """Turn log odds into scores that exceed the `best` so far where the odds are above 0."""
        size = best.abs() if isinstance(best, Tensor) else best.apply("Abs")
        return best + (size + self.floor) * odds * _SCORE_PER_LOGIT

    def _highest(self, parts: list[Value]) -> Value:
        """Keep the highest value of each class."""
        return by_class(joined(parts, 0) * -1.0, self._owners) * -1.0

    @cached_property
    def _prototypes(self) -> Prototypes:
        return prototypes_of(self._predictor, self._per_class, self._recordings)

    def _trained_scores(
        self, k: int, search: Search, private: bool
    ) -> GalleryScores | VirtualScores:
        """Use the virtual sequences, unless enrolled ones take part or they must stay `private`."""
        predictor, rule = self._predictor, self._predictor.rule(search)
        trained = predictor.encodings().trained
        if search == "virtual":
            if private and predictor.gallery.sequences is None:
                raise InputError(
                    "This model's virtual sequences were made from training sequences and may be "
                    "single recordings, which could be read back from the file. Fit it with "
                    "keep_gallery=True, so that the file can hold averages. If whoever gets the "
                    "file may see the recordings, export with recordings=True (--recordings true)."
                )
            if not private and not trained.virtual.has_real_sequences:
                return VirtualScores(trained.virtual, rule)
        prototypes = self._prototypes.encodings.trained.search
        if rule is not None and rule.handicaps is not None:  # they belong to single sequences
            chosen = [int(members[0]) for members in self._prototypes.trained_members]
            rule = replace(rule, handicaps=rule.handicaps[chosen] if self._recordings else None)
        # A prototype that stands in for several sequences casts the votes of as many.
        share = 0 if search == "virtual" else min(k / len(trained.gallery.searched()), 1)
        voters = max(1, round(share * len(prototypes)))
        return GalleryScores(prototypes, voters, rule, predictor.confidence().sharpness)

    def _novelty_space(self) -> ByNeighbors | ByVirtual:
        whole, calibration = self._predictor.learned_novelty().space, self._predictor.calibration
        if isinstance(whole, ByVirtual):
            return whole
        confidence = Confidence(self._prototypes.encodings.trained, calibration)
        space = Novelty(confidence, calibration, None).space
        assert isinstance(space, ByNeighbors)
        return self._prototypes.rescaled(space, whole)

    def _distance(self, query: Query) -> Value:
        """Compute the (1,) novelty in the learned space."""
        if isinstance(space := self._space, ByVirtual):
            return query.to_classes(space.search).per_frame.reduce("Min", 0).apply("Exp")
        logs, labels = [], space.search.gallery.labels
        for part in space.search.parts:
            found = query.to_gallery(part).per_frame
            if space.hidden is not None:
                found = found + torch.zeros(len(labels)).masked_fill(space.hidden, torch.inf)
            logs.append(by_class(found, labels))
        shares = [weight / sum(space.weights) for weight in space.weights]
        return weighted(logs, shares).reduce("Min", 0).apply("Exp") * space.factor
