"""Which classes a predictor favours: the rare ones, or those that `class_weight` names."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.retrieval.balance import (
    DEFAULT_POWER,
    Balance,
    class_sizes,
    fit_balance,
    rarity_of,
    spread_over_classes,
)
from lightning_rvsml.retrieval.calibration import USUAL_SHARPNESS, Calibration, class_factor
from lightning_rvsml.retrieval.class_weight import ClassWeight, check_weighted_labels, log_weights
from lightning_rvsml.retrieval.comparison import nearest_by_class, query_blocks
from lightning_rvsml.retrieval.decision import DecisionRule
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.search import GallerySearch
from lightning_rvsml.retrieval.views import ScoreView
from lightning_rvsml.retrieval.virtual_search import VIRTUAL_FLOOR

_MOST_LEFT_OUT = 300  # sequences of the gallery that search the others


@dataclass(frozen=True)
class Preference:
    """Makes the decision rule of a search, or None where no class is favoured.

    A class is rare if it was so in training, and still is in the gallery.
    """

    gallery: Gallery
    calibration: Calibration
    class_weight: ClassWeight

    def __post_init__(self) -> None:
        if not self.gallery.is_edited:  # or a weighted class may have been forgotten
            check_weighted_labels(self.class_weight, self.gallery.classes)
        uncounted = self.calibration.sizes is None and self.gallery.sequences is None
        if self.class_weight == "balanced" and uncounted:
            raise InputError(
                "This model has not stored its classes' sizes. Give a dict of weights."
            )

    def for_virtual(self) -> DecisionRule | None:
        """Make the rule for distances to the virtual sequences, which class scores also give."""
        classes, kept = self.gallery.classes, self.gallery.sequences is not None
        sizes = class_sizes(self.gallery.searched()) if kept else self._trained_sizes(classes)
        if not self._favours(classes, sizes):
            return None
        if (stored := self.calibration.balances) is None:
            return self._rule(Balance(None, [0] * len(sizes)), classes, sizes, VIRTUAL_FLOOR)
        return self._rule(self._faded(stored.highest, classes, sizes), classes, sizes, None)

    def for_neighbors(
        self, split: SequenceSet, search: Callable[[], GallerySearch]
    ) -> DecisionRule | None:
        """Make the rule for neighbours in `split`. `search` is called only if it is needed."""
        classes, sizes = split.classes, class_sizes(split)
        if not self._favours(classes, sizes):
            return None
        new, stored = self.gallery.unlearned_among(split), self.calibration.balances
        if stored is None:
            return self._rule(self._estimated(search(), new), classes, sizes, search().floor)
        # The stored shifts make up for how far off the learned sequences lie. The others do not.
        balance = self._faded(stored.neighbors, classes, class_sizes(split.subset(~new.numpy())))
        handicaps = torch.tensor(balance.shifts).double().clamp_min(0)[split.labels] * new
        return self._rule(balance, classes, sizes, search().floor, handicaps)

    def _estimated(self, search: GallerySearch, new: Tensor) -> Balance:
        """Add the shifts that views of class scores bring to those that the other views need."""
        classes, sizes = search.gallery.classes, class_sizes(search.gallery)
        balance = _leave_each_out(search, self._rarity(classes, sizes), new)
        for view, weight in zip(search.views, search.weights, strict=True):
            if isinstance(view, ScoreView) and view.balance is not None:
                # Enrolling examples of a trained class leaves its scores as they are.
                learned = class_sizes(search.gallery.subset(~new.numpy()))
                own = self._faded(view.balance, classes, learned).shifts
                pairs = zip(balance.shifts, own, strict=True)
                balance = Balance(None, [max(a, 0) + weight * max(b, 0) for a, b in pairs])
        return balance

    def _rule(
        self,
        balance: Balance,
        classes: list[Label],
        sizes: Tensor,
        floor: float | None,
        handicaps: Tensor | None = None,
    ) -> DecisionRule | None:
        scale = self.calibration.trained
        usual = (scale.sharpness if scale else USUAL_SHARPNESS) * class_factor(len(classes))
        sharpness, default = balance.sharpness or usual, torch.tensor(balance.shifts).double()
        extra = self._beyond_default(classes, sizes)
        shifts = default + extra / sharpness
        shifts = shifts.where(extra < 0, shifts.clamp_min(0))  # a favoured class loses no label
        if not shifts.any():
            return None
        least_votes = (sharpness * default.minimum(shifts)).clamp(0, 20).exp()
        return DecisionRule(shifts, sharpness, floor, least_votes, handicaps)

    def _favours(self, classes: list[Label], sizes: Tensor) -> bool:
        return bool(
            self._rarity(classes, sizes).any() or self._beyond_default(classes, sizes).any()
        )

    def _beyond_default(self, classes: list[Label], sizes: Tensor) -> Tensor:
        """Give the (classes,) logarithms of the user's weights over the default ones."""
        if self.class_weight is None:
            return torch.zeros(len(classes), dtype=torch.float64)
        wanted = log_weights(self.class_weight, classes, sizes)
        return wanted - DEFAULT_POWER * self._rarity(classes, sizes)

    def _rarity(self, classes: list[Label], sizes: Tensor) -> Tensor:
        return rarity_of(self._trained_sizes(classes)).minimum(rarity_of(sizes))

    def _faded(self, stored: Balance, classes: list[Label], sizes: Tensor) -> Balance:
        """Reorder a fit's shifts by `classes`, and lessen them where a class is less rare now."""
        before = rarity_of(self._trained_sizes(classes))
        share = (self._rarity(classes, sizes) / before).nan_to_num()
        return Balance(stored.sharpness, (self._reordered(stored.shifts, classes) * share).tolist())

    def _trained_sizes(self, classes: list[Label]) -> Tensor:
        sizes = self.calibration.sizes or [1] * len(self.gallery.trained_classes)
        return self._reordered(list(sizes), classes)

    def _reordered(self, values: list[float], classes: list[Label]) -> Tensor:
        """Bring a value for each trained class into the order of `classes`, with 0 for others."""
        positions = match_classes(classes, self.gallery.trained_classes)[0]
        return torch.tensor([*values, 0], dtype=torch.float64)[positions.clamp_max(len(values))]


def _leave_each_out(search: GallerySearch, rarity: Tensor, new: Tensor) -> Balance:
    """Let some of a gallery search the rest. `new` marks the (gallery,) that were not learned."""
    split, views = search.gallery, search.views
    # Class scores fit their training sequences all but exactly, and so tell nothing here.
    weights = [
        weight * (not view.embedder.encoder.gives_scores)
        for view, weight in zip(views, search.weights, strict=True)
    ]
    chosen = spread_over_classes(split.labels, torch.Generator().manual_seed(0))[:_MOST_LEFT_OUT]
    learned = ~new[chosen] & any(view.memorizes for view in views)
    units, classes, rows = torch.from_numpy(split.units()), len(split.classes), []
    with suppress(InputError):  # max_run may allow every query, but not every pair
        for batch in query_blocks(split.take(chosen).sequences, len(split)):
            found = search.compare(batch).log_distances
            costs = sum(weight * one.ranking for weight, one in zip(weights, found, strict=True))
            together = units[chosen[batch.indices], None] == units
            costs = torch.where(together, torch.inf, costs)
            rows.append(nearest_by_class(costs, split.labels, classes))
        costs, labels = torch.cat(rows), split.labels[chosen]
        return fit_balance(costs, labels, class_sizes(split), rarity, learned)
    return Balance(None, [0] * classes)
