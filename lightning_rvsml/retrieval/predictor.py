"""Searching and deciding with a fitted model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_choice, check_count
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.index import Neighbors
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.calibration import Calibration
from lightning_rvsml.retrieval.class_weight import ClassWeight, checked_class_weight
from lightning_rvsml.retrieval.confidence import Confidence
from lightning_rvsml.retrieval.decision import DecisionRule
from lightning_rvsml.retrieval.encodings import Encodings
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.prediction import Prediction, unless_novel
from lightning_rvsml.retrieval.preference import Preference
from lightning_rvsml.retrieval.ranking import vote
from lightning_rvsml.retrieval.views import View

Search = Literal["exact", "shortlist", "virtual"]
Reject = float | Literal["gate"]

SHORTLIST = 96  # candidates, and at least four for each neighbour asked for


class Predictor:
    """Labels raw sequences by a gallery, which it compares them with through a list of views.

    Its methods take `Sequences` that fit `schema`, the number `k` of neighbours that vote, and a
    `search`. A search of None is the one that suits the model.

    Args:
        schema: What new data must match, from the training data.
        views: The embedders and measures. The first also encodes, and has the virtual sequences.
        gallery: The training sequences and the enrolled ones.
        calibration: The confidence scales, from held-out sequences.
        bank: The virtual sequences, if there are any.
        keeps_gallery: False if the model is meant to do without the gallery's sequences.
        class_weight: How much each class counts in a decision. None favours the rare ones.
    """

    def __init__(
        self,
        schema: Schema,
        views: Sequence[View],
        gallery: Gallery,
        calibration: Calibration,
        bank: Bank | None = None,
        keeps_gallery: bool = True,
        class_weight: ClassWeight = None,
    ) -> None:
        class_weight = checked_class_weight(class_weight)  # a copy, which the user cannot change
        self.parts = schema, views, gallery, calibration, bank, keeps_gallery, class_weight
        self.preference = Preference(gallery, calibration, class_weight)
        self.schema, self.views, self.gallery = gallery.widen(schema), views, gallery
        self.calibration, self.bank, self._keeps_gallery = calibration, bank, keeps_gallery
        self.embedder, self.measure = views[0].embedder, views[0].measure
        self._encodings: Encodings | None = None
        self._confidence: Confidence | None = None
        self._rules: dict[bool, tuple[Encodings, DecisionRule | None]] = {}
        self.set_ranges()

    def set_ranges(self) -> None:
        """Give the embedders this predictor's usual range. Another predictor may share them."""
        for view in self.views:
            view.embedder.expect_range(self.schema.usual_range)

    def encodings(self) -> Encodings:
        """Give the encoded gallery, which is made anew once a weight has changed."""
        with self.embedder.lock:
            if self._encodings is None or not self._encodings.is_current():
                self._encodings = Encodings(self.views, self.gallery, self.bank)
            return self._encodings

    def edited(self, gallery: Gallery, kept: Tensor) -> "Predictor":
        """Make the predictor of an edited gallery: the old sequences at `kept`, then new ones."""
        schema, views, _, calibration, bank, keeps_gallery, weights = self.parts
        try:
            edited = Predictor(schema, views, gallery, calibration, bank, keeps_gallery, weights)
            vars(edited)["_encodings"] = self.encodings().edited(gallery, kept)
        except BaseException:
            self.set_ranges()
            raise
        return edited

    def decides_by_scores(self) -> bool:
        """Tell whether class scores decide. They know nothing of what was enrolled or forgotten."""
        return self.views[0].decides_by_scores and not self.gallery.is_edited

    def chosen_search(self, search: Search | None) -> Search:
        """Check a search, or choose between class scores and neighbours."""
        if search is not None:
            check_choice("search", search, get_args(Search))
            return search
        kept = self.gallery.sequences is not None
        if self.decides_by_scores():
            return "virtual"
        if not kept and self._keeps_gallery:
            raise InputError(
                "This checkpoint was written to resume a fit, and lacks the training sequences "
                "that the model searches. Finish the fit, or load the state dict into the fitted "
                "model. search='virtual' needs no training sequences, but can be far less accurate."
            )
        return "exact" if kept else "virtual"

    def rule(self, search: Search) -> DecisionRule | None:
        """Give the rule that favours some classes, or None if the nearest ones simply decide."""
        encodings, virtual = self.encodings(), search == "virtual"
        if virtual not in self._rules or self._rules[virtual][0] is not encodings:
            if virtual:
                rule = self.preference.for_virtual()
            else:
                split = self.gallery.searched()
                rule = self.preference.for_neighbors(split, lambda: encodings.search)
            self._rules[virtual] = encodings, rule
        return self._rules[virtual][1]

    def nearest(
        self, sequences: Sequences, k: int, search: Search, shortlist: int | None = None
    ) -> Neighbors:
        """Find the (sequences, k) nearest neighbours. `shortlist` is the number of candidates."""
        check_choice("search", search, ("exact", "shortlist"))
        check_count("k", k)
        shortlist = _shortlist(search, k) if shortlist is None else shortlist
        return self.encodings().search.nearest(sequences, k, shortlist)

    def decide(
        self, sequences: Sequences, k: int, search: Search | None, reported: int = 0
    ) -> Prediction:
        """Label the sequences, and list at least `reported` neighbours if any are used."""
        search, classes = self.chosen_search(search), self.gallery.classes
        if self.rule(search) is not None:
            found = self._with_probabilities(sequences, k, search, reported)
            return replace(found, probabilities=None, novelty=None)
        if search == "virtual":
            nearest = [d.min(1) for d, _ in self.encodings().virtual.class_distances(sequences)]
            distances, winners = map(torch.cat, zip(*nearest, strict=True))
            return Prediction(classes, winners, distances[:, None])
        check_count("k", k)
        gallery = self.gallery.searched()
        distances, neighbors = self.nearest(sequences, max(k, min(reported, len(gallery))), search)
        return Prediction(classes, vote(gallery.labels[neighbors[:, :k]]), distances, neighbors)

    def assess(
        self, sequences: Sequences, k: int, search: Search | None, reported: int = 0
    ) -> Prediction:
        """Decide, and add the probabilities and the novelty."""
        search = self.chosen_search(search)
        found = self._with_probabilities(sequences, k, search, reported)
        if found.novelty is not None:
            return found
        return replace(found, novelty=self.novelty(sequences, search))

    def probabilities(self, sequences: Sequences, k: int, search: Search | None) -> Tensor:
        """Give (sequences, classes) probabilities, of which the label's is the highest."""
        found = self._with_probabilities(sequences, k, self.chosen_search(search)).probabilities
        assert found is not None
        return found

    def novelty(self, sequences: Sequences, search: Search = "exact") -> Tensor:
        """Compute each sequence's distance from the nearest class, as (sequences,)."""
        return self._current_confidence().novelty(sequences, _shortlist(search, 1))

    def labels_unless_novel(
        self,
        sequences: Sequences,
        k: int,
        search: Search | None,
        reject: Reject,
        others: Sequence[Any],
    ) -> tuple[np.ndarray, Tensor]:
        """Give the labels, with `others` in place of the rejected ones, and the novelty.

        `others` has one label for each sequence, or one for all.
        """
        threshold, found = self.threshold(reject), self.assess(sequences, k, search)
        assert found.novelty is not None
        return unless_novel(found.labels, found.novelty > threshold, others), found.novelty

    def threshold(self, reject: Reject) -> float:
        """Give the novelty that the share `reject` of known sequences exceeds."""
        if reject == "gate":
            if self.calibration.gate is None:
                raise InputError(
                    "This model has no gate. Fit it with the callback NoveltyGate, or give reject "
                    "a share, such as 0.3."
                )
            reject = self.calibration.gate
        if isinstance(reject, bool) or not isinstance(reject, Real) or not 0 <= reject < 1:
            raise InputError(
                "reject is the share of known sequences that may be turned away, from 0 to below "
                f"1, such as 0.05; not {reject!r}."
            )
        return self._current_confidence().threshold(float(reject)) if reject else math.inf

    def _with_probabilities(
        self, sequences: Sequences, k: int, search: Search, reported: int = 0
    ) -> Prediction:
        confidence, rule = self._current_confidence(), self.rule(search)
        if search == "virtual":
            return Prediction.joined(confidence.by_virtual(sequences, rule))
        check_count("k", k)
        shortlist = _shortlist(search, k)
        return Prediction.joined(confidence.by_neighbors(sequences, k, shortlist, reported, rule))

    def _current_confidence(self) -> Confidence:
        encodings = self.encodings()
        if self._confidence is None or self._confidence.encodings is not encodings:
            self._confidence = Confidence(encodings, self.calibration)
        return self._confidence


def _shortlist(search: Search, k: int) -> int | None:
    return None if search == "exact" else max(SHORTLIST, 4 * k)
