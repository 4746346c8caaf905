"""How enrolled classes and negatives compete with the trained classes."""

from collections.abc import Iterator
from copy import copy
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lightning_rvsml.core.labels import Label, class_indices
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.retrieval.balance import spread_over_classes
from lightning_rvsml.retrieval.class_weight import ClassWeight, log_weights
from lightning_rvsml.retrieval.comparison import Comparison, nearest_by_class
from lightning_rvsml.retrieval.encodings import Encodings
from lightning_rvsml.retrieval.prediction import Prediction

# These were chosen on the development sets.
NEARNESS = 5.0  # log odds for each unit by which the log distance is smaller
NOVELTY_SHARE = 0.25  # of the log odds, by which the log novelty moves
_FUSED_BIAS = 0.5  # a closed form and aligning views seldom err together, so they can be bolder
_CLOSED_FORM_GAIN = 2.0  # of its weight in an ensemble, since it learns from the examples

_MOST_LEFT_OUT, _FOLDS = 256, 4


class Rivals:
    """Gives the log odds of each enrolled class, and of the negatives, against the trained classes.

    A closed form learns a score for each. The other views compare the nearest example with the
    nearest trained class, as if that had no more sequences than there are examples.

    Attributes:
        classes: The enrolled classes that compete. The log odds of any negatives follow theirs.
        count: How many log odds there are.
        log_weights: The user's, for each class of the gallery.
        alone: Whether all trained classes have been forgotten.
        weights: Of the views, by their place. They add up to 1.
        extensions: The closed forms, by their place.
        biases: Added to the log odds.
        searched: What the other views compare a query with.
    """

    def __init__(self, encodings: Encodings, class_weight: ClassWeight) -> None:
        self.encodings, self.searched, gallery = encodings, encodings, encodings.gallery
        self.alone = encodings.trained.gallery.has_new_classes()
        self._count = len(gallery.new_classes())
        self.has_negatives = gallery.negatives is not None
        rivals = self._count or self.has_negatives
        self.extensions = encodings.extensions if rivals else {}
        # Without trained classes or a closed form, the neighbours simply vote.
        self.classes: list[Label] = gallery.new_classes() * (
            bool(self.extensions) or not self.alone
        )
        self.count = len(self.classes) + self.has_negatives
        self.log_weights = torch.zeros(len(gallery.classes), dtype=torch.float64)
        if isinstance(class_weight, dict) and self.classes:  # few examples are made up for anyway
            self.log_weights = log_weights(class_weight, gallery.classes, 1 + self.log_weights)
        weights = {
            place: (view.transfer_weight or view.weight)
            * (_CLOSED_FORM_GAIN if view.is_closed_form else 1)
            for place, view in enumerate(encodings.views)
            if view.weight
        }
        self.weights = {place: weight / sum(weights.values()) for place, weight in weights.items()}
        fused = bool(self.extensions and self.aligning_weights)
        self.biases = _FUSED_BIAS * fused * (torch.arange(self.count) < len(self.classes)).double()

    def __bool__(self) -> bool:
        return self.count > 0

    @property
    def aligning_weights(self) -> list[float]:
        """The weights of the views that are no closed form."""
        return [weight for place, weight in self.weights.items() if place not in self.extensions]

    def searching(self, prototypes: Encodings) -> "Rivals":
        """Make the twin whose aligning views compare a query with prototypes of the gallery."""
        twin = copy(self)
        twin.searched = prototypes
        return twin

    def logits(
        self, queries: Batch, shortlist: int | None, scores: dict[int, Tensor] | None = None
    ) -> Tensor:
        """Give (queries, classes) log odds, and a last column if there are negatives.

        `scores` stand in for those of the closed forms, as in `Extension.logits`.
        """

        def compute() -> Tensor:
            terms = [
                self.weights[place] * extension.logits(queries, (scores or {}).get(place))
                for place, extension in self.extensions.items()
            ]
            if self.aligning_weights:
                terms.append(NEARNESS * self._margins(queries, shortlist))
            return torch.stack(terms).sum(0)[:, self._count - len(self.classes) :] + self.biases

        return queries.remembered((self, shortlist), compute)

    def decided(self, found: Prediction, logits: Tensor, classes: list[Label]) -> Prediction:
        """Let the enrolled classes overrule a prediction among the trained ones.

        Args:
            found: The choice among the trained classes, with or without probabilities.
            logits: From `logits`.
            classes: All classes, in the order of the result.
        """
        old, new = class_indices(found.classes, classes), class_indices(self.classes, classes)
        chosen = old[found.winners]
        logits = logits[:, : len(new)] + self.log_weights[new] - self.log_weights[chosen, None]
        highest, best = logits.max(1)
        winners = new[best].where((highest > 0) | self.alone, chosen)
        if (chances := found.probabilities) is not None:
            logs = chances.new_empty(len(chances), len(classes))
            logs[:, old] = (chances / chances.amax(1, keepdim=True)).log()
            logs[:, new] = logits
            chances = logs.softmax(1)
        return replace(found, classes=classes, winners=winners, probabilities=chances)

    def novelty_factors(self, logits: Tensor) -> Tensor:
        """Give (queries,) factors: below 1 where an enrolled class wins, above near negatives."""
        enrolled = logits.new_zeros(len(logits))
        if self.classes:
            enrolled = logits[:, : len(self.classes)].amax(1).clamp_min(0)
        shift = softplus(logits[:, -1] - enrolled) if self.has_negatives else 0
        return (NOVELTY_SHARE * (shift - enrolled * (not self.alone))).exp()

    def left_out_folds(self) -> Iterator[tuple[Tensor, Tensor, dict[int, Tensor]]]:
        """Choose training sequences to try the rivals on, a few whole units at a time.

        Yields:
            Their positions, a mask of what must be left out with them, and the scores that each
            closed form gives them without having learned from them.
        """
        gallery = self.encodings.gallery
        split, learned = gallery.searched(), gallery.trained_mask() & ~gallery.enrolled_mask()
        sketches = {place: one.sketches for place, one in self.extensions.items()}
        usable = learned | self.alone
        if not sketches and gallery.held_out is not None and (gallery.held_out & usable).any():
            usable = usable & gallery.held_out
        for one in sketches.values() if not self.alone else ():
            usable = usable & torch.isin(torch.arange(len(split)), one.members)
        order = spread_over_classes(split.labels, torch.Generator().manual_seed(0))
        chosen, units = order[usable[order]][:_MOST_LEFT_OUT], torch.from_numpy(split.units())
        folds = units[chosen].unique(return_inverse=True)[1] % _FOLDS
        for members in (chosen[folds == fold] for fold in folds.unique()):
            gone = torch.isin(units, units[members]) & (learned | self.alone)
            emptied = len(split.labels[~gone].unique()) < len(split.classes)
            if (learned & ~gone).any() or (self.alone and not emptied):
                scores = {
                    p: one.left_out_of(members) for p, one in sketches.items() if not self.alone
                }
                yield members, gone, scores

    def _margins(self, queries: Batch, shortlist: int | None) -> Tensor:
        """Give (queries, rivals) differences of log distances, weighted by the views."""
        trained, rivals = self.searched.trained.transfer, self.searched.rivals
        found, labels = trained.compare(queries, shortlist), trained.gallery.labels
        aligning = [not view.is_closed_form for view in trained.views]
        logs, sizes = self._fused(found, aligning), labels.bincount()
        labels = labels.expand_as(logs) if found.candidates is None else labels[found.candidates]
        nearest = labels.gather(1, logs.argmin(1, keepdim=True))
        own = labels == nearest
        examples = rivals.gallery.labels.bincount()
        counts = shares(sizes[nearest], examples).minimum(own.sum(1, keepdim=True))
        closest = logs.where(own, torch.inf).topk(int(counts.max()), largest=False).values
        to_trained = closest.cumsum(1).gather(1, counts - 1) / counts
        logs = self._fused(rivals.compare(queries), [True] * len(rivals.views))
        return to_trained - nearest_by_class(logs, rivals.gallery.labels, len(examples))

    def _fused(self, found: Comparison, used: list[bool]) -> Tensor:
        logs = [
            one.ranking for one, wanted in zip(found.log_distances, used, strict=True) if wanted
        ]
        return torch.stack(
            [w * one for w, one in zip(self.aligning_weights, logs, strict=True)]
        ).sum(0)


def shares(sizes: Tensor, examples: Tensor) -> Tensor:
    """Count the nearest members of a class whose mean is as near as the nearest of `examples`."""
    return (sizes / (examples + 1)).round().long().clamp_min(1)
