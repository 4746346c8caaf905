"""How sure a model can be of its choice among the trained classes."""

from contextlib import suppress
from functools import cached_property

import torch

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.measures.index import check_search
from lightning_rvsml.retrieval.calibration import (
    USUAL_SHARPNESS,
    Calibration,
    ConfidenceScale,
    Evidence,
    fit_scale,
)
from lightning_rvsml.retrieval.comparison import query_blocks
from lightning_rvsml.retrieval.decision import DecisionRule
from lightning_rvsml.retrieval.encodings import Encodings
from lightning_rvsml.retrieval.prediction import Prediction
from lightning_rvsml.retrieval.ranking import vote

_MOST_LEFT_OUT = 300  # sequences of the gallery that search the others


class Confidence:
    """Gives labels and probabilities, calibrated on sequences that were not learned from.

    If the model cannot memorise its gallery, the gallery calibrates by leave-one-out. Otherwise the
    calibration comes from the sequences that the fit held out.
    """

    def __init__(self, encodings: Encodings, calibration: Calibration) -> None:
        self.encodings, gallery = encodings, encodings.gallery
        memorizes = any(view.memorizes for view in encodings.views)
        unlearned = not memorizes or gallery.has_new_classes()
        self.searches_itself = unlearned and gallery.sequences is not None
        self._stored = calibration.trained

    def by_neighbors(
        self,
        queries: Batch,
        k: int,
        shortlist: int | None,
        reported: int,
        rule: DecisionRule | None,
        *,
        probabilities: bool,
    ) -> Prediction:
        """Let the `k` nearest vote, and list at least `reported` of them."""
        gallery, chances = self.encodings.gallery.searched(), None
        labels, classes = gallery.labels, len(gallery.classes)
        check_search(k, shortlist, len(gallery))
        found = self.encodings.search.compare(queries, shortlist)
        distances, neighbors = found.nearest(max(k, min(reported, len(gallery))))
        if rule is not None:
            scores = rule.by_neighbors(found.distances, labels, k, found.candidates)
            winners, chances = scores.argmax(1), rule.probabilities(scores)
        else:
            winners = vote(labels[neighbors[:, :k]])
            if probabilities:
                evidence = Evidence.of(found.by_class(labels, classes), classes)
                chances = evidence.probabilities(self.sharpness, winners)
        chances = chances if probabilities else None
        return Prediction(gallery.classes, winners, distances, neighbors, chances)

    def by_virtual(
        self, queries: Batch, rule: DecisionRule | None, *, probabilities: bool
    ) -> Prediction:
        """Take the class of the nearest virtual sequence."""
        virtual, classes = self.encodings.virtual, self.encodings.gallery.classes
        distances, lengths = virtual.compare(queries)
        nearest, winners = distances.min(1)
        if rule is not None:
            scores = rule.by_class(distances)
            winners, chances = scores.argmax(1), rule.probabilities(scores)
        else:
            evidence = Evidence.of([virtual.log_distances(distances, lengths)], len(classes))
            chances = evidence.probabilities(USUAL_SHARPNESS, winners)
        return Prediction(
            classes, winners, nearest[:, None], None, chances if probabilities else None
        )

    @cached_property
    def sharpness(self) -> float:
        """That of the softmax over the neighbours' classes."""
        scale = self._stored
        if self.searches_itself:
            with suppress(InputError):  # max_run may allow every query, but not every pair
                scale = self.own_scale
        return scale.sharpness if scale else USUAL_SHARPNESS

    @cached_property
    def own_scale(self) -> ConfidenceScale | None:
        """The scale from leaving out what belongs together, or else each sequence on its own."""
        search = self.encodings.search
        split, classes = search.gallery, len(search.gallery.classes)
        chosen = torch.randperm(len(split), generator=torch.Generator().manual_seed(0))
        chosen, alone = chosen[:_MOST_LEFT_OUT], torch.arange(len(split))
        divisions = torch.from_numpy(split.units()), alone
        samples: list[list[torch.Tensor]] = [[] for _ in divisions]
        for batch in query_blocks(split.take(chosen).sequences, len(split)):
            members, found = chosen[batch.indices], search.compare(batch)
            for groups, rows in zip(divisions, samples, strict=True):
                by_class = found.by_class(split.labels, classes, groups[members, None] == groups)
                rows.append(Evidence.of(by_class, classes).sample(split.labels[members]))
        return next(filter(None, map(fit_scale, samples)), None)
