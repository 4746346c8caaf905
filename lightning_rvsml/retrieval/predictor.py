"""Searching and deciding with a fitted model."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, Literal, TypeVar, get_args

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_choice, check_count
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences
from lightning_rvsml.measures.index import Neighbors
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.calibration import Calibration
from lightning_rvsml.retrieval.class_weight import ClassWeight, checked_class_weight
from lightning_rvsml.retrieval.comparison import query_blocks
from lightning_rvsml.retrieval.confidence import Confidence
from lightning_rvsml.retrieval.decision import DecisionRule
from lightning_rvsml.retrieval.described_rivals import DescribedRivals
from lightning_rvsml.retrieval.descriptions import MOST_TYPICAL, Closeness, Described
from lightning_rvsml.retrieval.editing import with_descriptions, without
from lightning_rvsml.retrieval.encodings import Encodings
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.likeness import limits_of
from lightning_rvsml.retrieval.novelty import JointNovelty, Novelty, StandIn
from lightning_rvsml.retrieval.prediction import Prediction, unless_novel
from lightning_rvsml.retrieval.preference import Preference
from lightning_rvsml.retrieval.ranking import vote
from lightning_rvsml.retrieval.rivals import Rivals
from lightning_rvsml.retrieval.views import View

Search = Literal["exact", "shortlist", "virtual"]
Reject = float | Literal["gate"]
Made = TypeVar("Made")

SHORTLIST = 96  # candidates, and at least four for each neighbour asked for
# What may outlive an edit.
_OF_TRAINED_CLASSES = ("rule", "virtual rule", "confidence", "novelty", "typical")


class Predictor:
    """Labels raw sequences by a gallery, which it compares them with through a list of views.

    Its methods take `Sequences` that fit `schema`, the number `k` of neighbours that vote, and a
    `search`. A search of None is the one that suits the model.

    It first chooses among the trained classes, as if no other had been enrolled. The `rivals` may
    then overrule that choice, and the `described` classes may overrule theirs.

    Args:
        schema: What new data must match, from the training data.
        views: The embedders and measures. The first also encodes, and has the virtual sequences.
        gallery: The training sequences and the enrolled ones.
        calibration: The confidence scales, from held-out sequences.
        bank: The virtual sequences, if there are any.
        keeps_gallery: False if the model is meant to do without the gallery's sequences.
        class_weight: How much each class counts in a decision. None favours the rare ones.
        stand_in: Fits a closed form, which measures novelty if no sequences were held out.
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
        stand_in: StandIn | None = None,
    ) -> None:
        class_weight = checked_class_weight(class_weight)  # a copy, which the user cannot change
        self.parts = schema, views, gallery, calibration, bank, keeps_gallery, class_weight
        self._class_weight, self._stand_in = class_weight, stand_in
        self.preference = Preference(gallery.of_trained_classes()[0], calibration, class_weight)
        self.schema, self.views, self.gallery = gallery.widen(schema), views, gallery
        self.calibration, self.bank, self._keeps_gallery = calibration, bank, keeps_gallery
        self.embedder, self.measure = views[0].embedder, views[0].measure
        self._encodings: Encodings | None = None
        self._made: dict[str, tuple[Encodings, Any]] = {}  # each with what it was made from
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

    def edited(self, gallery: Gallery, kept: Tensor, schema: Schema | None = None) -> "Predictor":
        """Make the predictor of an edited gallery: the old sequences at `kept`, then new ones."""
        try:
            edited = self.with_gallery(gallery, schema or self.parts[0])
            encodings = self.encodings().edited(gallery, kept)
            made = {name: one for name, one in self._made.items() if name in _OF_TRAINED_CLASSES}
            vars(edited).update(_encodings=encodings, _made=made)
            if gallery.described not in (None, self.gallery.described):
                edited.described()  # which fails if it cannot tell how novel a sequence is
        except BaseException:
            self.set_ranges()
            raise
        return edited

    def with_gallery(self, gallery: Gallery, schema: Schema | None = None) -> "Predictor":
        """Make the same model's predictor for another gallery."""
        fitted = self.calibration, self.bank, self._keeps_gallery, self._class_weight
        return Predictor(schema or self.schema, self.views, gallery, *fitted, self._stand_in)

    def without(self, gone: Tensor, negatives: Tensor | None = None) -> "Predictor":
        """Make the predictor that lacks the marked members of the gallery, and of its negatives."""
        return self.edited(*without(self.gallery, gone, negatives), self.schema)

    def describing(self, described: Described) -> "Predictor":
        """Make the predictor that has these described classes too."""
        return self.edited(*with_descriptions(self.gallery, described))

    def decides_by_scores(self) -> bool:
        """Tell whether class scores decide among the trained classes, in place of neighbours."""
        return self.views[0].decides_by_scores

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
        """Give the rule that favours some trained classes, or None if the nearest simply decide."""
        trained = self.encodings().trained
        if search == "virtual":
            return self._once("virtual rule", trained, self.preference.for_virtual)
        split, find = trained.gallery.searched(), self.preference.for_neighbors
        return self._once("rule", trained, lambda: find(split, lambda: trained.search))

    def confidence(self) -> Confidence:
        """Give what chooses among the trained classes."""
        trained = self.encodings().trained
        return self._once("confidence", trained, lambda: Confidence(trained, self.calibration))

    def rivals(self) -> Rivals:
        """Give the enrolled classes and the negatives."""
        encodings = self.encodings()
        return self._once("rivals", encodings, lambda: Rivals(encodings, self._class_weight))

    def closeness(self, described: Described) -> Closeness:
        """Make what scores encoded sequences against descriptions."""
        assert self.bank is not None
        typical = None
        if self.gallery.sequences is not None:
            trained = self.encodings().trained

            def encoded() -> Sequences | None:
                some = trained.gallery.stored()
                some = some.thinned(MOST_TYPICAL, 0) if some else some
                return self.embedder.encode_all(some.sequences()) if some else None

            typical = self._once("typical", trained, encoded)
        return Closeness(described, self.bank.sequences(), self.measure, typical)

    def described(self) -> DescribedRivals | None:
        """Give the classes that were enrolled by description."""
        if (own := self.gallery.described) is None:
            return None

        def make() -> DescribedRivals:
            known, gate = self.learned_novelty().scale(), self.calibration.gate
            return DescribedRivals(own.labels, self.closeness(own), self.embedder, known, gate)

        return self._once("described", self.encodings(), make)

    def learned_novelty(self) -> Novelty:
        """Give what measures the distance from the trained classes."""
        parts = self.confidence(), self.calibration, self._stand_in
        return self._once("novelty", parts[0].encodings, lambda: Novelty(*parts))

    def limits(self) -> Tensor | None:
        """Give the `oddities` beyond which input is unlike the gallery, if that was kept."""
        if self.gallery.sequences is None:
            return None
        return self._once("limits", self.encodings(), lambda: limits_of(self.gallery))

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
        search = self.chosen_search(search)
        has_rivals = self.gallery.described is not None or self.rivals().classes
        if search == "virtual" or self.rule(search) is not None or has_rivals:
            return self._predicted(sequences, k, search, reported)
        check_count("k", k)  # the index can prune
        search_of, count = self.encodings().trained.search, len(self.gallery.searched())
        count = max(k, min(reported, count))
        distances, neighbors = search_of.nearest(sequences, count, _shortlist(search, count))
        winners = vote(search_of.gallery.labels[neighbors[:, :k]])
        return Prediction(search_of.gallery.classes, winners, distances, neighbors)

    def assess(
        self, sequences: Sequences, k: int, search: Search | None, reported: int = 0
    ) -> Prediction:
        """Decide, and add the probabilities and the novelty."""
        search = self.chosen_search(search)
        return self._predicted(sequences, k, search, reported, probabilities=True, novelty=True)

    def probabilities(self, sequences: Sequences, k: int, search: Search | None) -> Tensor:
        """Give (sequences, classes) probabilities, of which the label's is the highest."""
        search = self.chosen_search(search)
        found = self._predicted(sequences, k, search, 0, probabilities=True).probabilities
        assert found is not None
        return found

    def novelty(self, sequences: Sequences, search: Search = "exact") -> Tensor:
        """Compute how strange each sequence is, as (sequences,)."""
        measure = self._novelty_by(_shortlist(search, 1))
        return torch.cat([measure(batch) for batch in self._blocks(sequences)])

    def described_logits(self, sequences: Sequences) -> Tensor:
        """Give the (sequences, descriptions) log odds of the described classes."""
        described, novelty = self.described(), self._novelty_by(None).among_examples
        assert described is not None
        return torch.cat([described.logits(one, novelty(one)) for one in self._blocks(sequences)])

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

    def gate(self) -> float:
        """Give the share that a rehearsal has found, or raise an InputError if there was none."""
        if self.calibration.gate is None:
            raise InputError(
                "This model has no gate. Fit it with the callback NoveltyGate, or give reject a "
                "share, such as 0.3."
            )
        return self.calibration.gate

    def threshold(self, reject: Reject) -> float:
        """Give the novelty that the share `reject` of known sequences exceeds."""
        if reject == "gate" and self.gallery.described is not None:
            raise InputError(
                "The enrolled descriptions already use the gate, which as reject would turn their "
                "sequences away. Leave out reject, or give it a share, such as 0.05."
            )
        reject = self.gate() if reject == "gate" else reject
        if isinstance(reject, bool) or not isinstance(reject, Real) or not 0 <= reject < 1:
            raise InputError(
                "reject is the share of known sequences that may be turned away, from 0 to below "
                f"1, such as 0.05; not {reject!r}."
            )
        if not reject:
            return math.inf
        scale, factors = self.learned_novelty().scale(), None
        if self.gallery.negatives is not None:
            logits = self._once("left out", self.encodings(), self.left_out_logits)[1]
            factors = self.rivals().novelty_factors(logits).clamp_min(1) if len(logits) else None
        return scale.threshold(float(reject), factors)

    def left_out_logits(self) -> tuple[Tensor, Tensor]:
        """Try the rivals on some training sequences, each without whatever belongs to it.

        Returns:
            Their positions in the gallery, and their log odds as from `Rivals.logits`.
        """
        rivals, split = self.rivals(), self.gallery.searched()
        members, logits = [torch.zeros(0).long()], [torch.zeros(0, rivals.count).double()]
        for chosen, gone, scores in rivals.left_out_folds():
            others = self.without(gone).rivals()
            for batch in self._blocks(split.take(chosen).sequences):
                own = {place: found[batch.indices] for place, found in scores.items()}
                logits.append(others.logits(batch, SHORTLIST, own))
            members.append(chosen)
        return torch.cat(members), torch.cat(logits)

    def _predicted(
        self,
        sequences: Sequences,
        k: int,
        search: Search,
        reported: int,
        *,
        probabilities: bool = False,
        novelty: bool = False,
    ) -> Prediction:
        confidence, rule, rivals = self.confidence(), self.rule(search), self.rivals()
        if search != "virtual":
            check_count("k", k)
        shortlist, classes = _shortlist(search, k), self.gallery.classes
        described, all_classes = self.described(), self.gallery.all_classes
        measure = self._novelty_by(shortlist) if novelty or described else None

        def predict(batch: Batch) -> Prediction:
            if search == "virtual":
                found = confidence.by_virtual(batch, rule, probabilities=probabilities)
            else:
                voters = min(k, len(confidence.encodings.search)) if rivals.classes else k
                found = confidence.by_neighbors(
                    batch, voters, shortlist, reported, rule, probabilities=probabilities
                )
            if rivals.classes:
                found = rivals.decided(found, rivals.logits(batch, shortlist), classes)
                found = self._with_all_neighbors(found, batch, shortlist, reported)
            if measure is not None and described is not None:
                logits = described.logits(batch, measure.among_examples(batch))
                found = described.decided(found, logits, all_classes)
            return replace(found, novelty=measure(batch)) if measure and novelty else found

        return Prediction.joined(map(predict, self._blocks(sequences, search)))

    def _with_all_neighbors(
        self, found: Prediction, queries: Batch, shortlist: int | None, reported: int
    ) -> Prediction:
        """Replace the neighbours among the trained classes by positions in the whole gallery."""
        if found.neighbors is None or self.rivals().alone:
            return found
        if not reported:
            kept = self.gallery.trained_mask().nonzero()[:, 0]
            return replace(found, neighbors=kept[found.neighbors])
        search = self.encodings().search
        count = max(found.neighbors.shape[1], min(reported, len(search)))
        distances, neighbors = search.compare(queries, shortlist).nearest(count)
        return replace(found, distances=distances, neighbors=neighbors)

    def _novelty_by(self, shortlist: int | None) -> JointNovelty:
        space = self.learned_novelty().space
        return JointNovelty(space, self.rivals(), self.described(), self.limits(), shortlist)

    def _blocks(self, sequences: Sequences, search: Search | None = None) -> Iterator[Batch]:
        frames, compared = FRAMES_PER_BLOCK, len(self.gallery.classes)
        if self.gallery.sequences is not None:
            compared = len(self.gallery.searched())
        if self.bank is not None and (search == "virtual" or self.decides_by_scores()):
            frames = self.encodings().trained.virtual.frames_at_once
        return query_blocks(sequences, compared, frames)

    def _once(self, name: str, source: Encodings, make: Callable[[], Made]) -> Made:
        """Make something, unless it has already been made from `source`."""
        if name not in self._made or self._made[name][0] is not source:
            self._made[name] = source, make()
        return self._made[name][1]


def _shortlist(search: Search, k: int) -> int | None:
    return None if search == "exact" else max(SHORTLIST, 4 * k)
