"""Turning distances into probabilities and novelty, calibrated on held-out sequences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.core.errors import warn
from lightning_rvsml.retrieval.balance import ScoreBalances
from lightning_rvsml.retrieval.comparison import LogDistances

# These four were chosen on the development sets.
USUAL_SHARPNESS = 1.75
_CLASS_POWER = 0.4  # among more classes, the same margin over the runner-up means more
LARGE_MARGIN = 1.5  # margins above this are compressed logarithmically
_PRIOR_STRENGTH = 20.0  # the gain in log-likelihood needed to change the sharpness by a factor e

_STEPS = torch.arange(-20, 21, dtype=torch.float64) / 10  # log factors of the sharpness to try
_MOST_KEPT = 1000  # novelties stored in a scale


@dataclass(frozen=True)
class Evidence:
    """What the distances to each class say about some queries."""

    margins: Tensor  # (queries, classes): how much further each class is than the nearest
    novelty: Tensor
    copies: Tensor  # whether a query repeats a sequence that it was compared with

    @classmethod
    def of(
        cls, by_class: Sequence[LogDistances], classes: int, shares: Sequence[float] = ()
    ) -> "Evidence":
        """Combine the views' (queries, classes) distances. `classes` counts those with members.

        `shares` weigh the views in place of their own weights.
        """
        weights = torch.tensor(shares or [view.weight for view in by_class], dtype=torch.float64)
        weights = (weights / weights.sum())[:, None, None]
        logs = torch.stack([view.ranking for view in by_class])
        margins = compressed(logs - logs.amin(2, keepdim=True))
        per_frame = torch.stack([view.per_frame for view in by_class])
        floors = per_frame.new_tensor([2 * view.floor for view in by_class]).log()
        return cls(
            (weights * margins).sum(0) * class_factor(classes),
            (weights * per_frame).sum(0).amin(1).exp(),
            (per_frame.amin(2) < floors[:, None]).any(0),
        )

    def probabilities(self, sharpness: float, winners: Tensor) -> Tensor:
        """Give (queries, classes) probabilities, in which each of `winners` ranks first."""
        ahead = self.margins.amin(1, keepdim=True) - 1e-9
        return (-sharpness * self.margins.scatter(1, winners[:, None], ahead)).softmax(1)

    def sample(self, labels: Tensor) -> Tensor:
        """Give `fit_scale` a row for each query that met its own class and is no copy.

        A row holds the novelty, and then the loss at each sharpness.
        """
        listed = labels < self.margins.shape[1]
        own = self.margins.gather(1, labels.where(listed, 0)[:, None])[:, 0]
        fair = listed & own.isfinite() & ~self.copies
        margins, own = self.margins[fair], own[fair]
        losses = [s * own + (-s * margins).logsumexp(1) for s in USUAL_SHARPNESS * _STEPS.exp()]
        return torch.stack([self.novelty[fair], *losses], 1)


@dataclass(frozen=True)
class ConfidenceScale:
    """The softmax's sharpness, and the novelties of held-out sequences of known classes."""

    sharpness: float
    novelties: list[float]  # ascending

    def can_meet(self, reject: float) -> bool:
        """Tell whether there are enough novelties for a threshold that turns away so few."""
        return (len(self.novelties) + 1) * reject >= 1 - 1e-9

    def threshold(self, reject: float, factors: Tensor | None = None) -> float:
        """Give the novelty that at most the share `reject` of known sequences exceeds.

        `factors` are a sample of those by which negatives raise known sequences' novelties.
        """
        count = len(self.novelties)
        place = math.ceil((count + 1) * (1 - reject) - 1e-9)  # a new one ranks anywhere among them
        if not self.can_meet(reject):
            warn(
                f"The threshold rests on only {count} sequences, so it turns away about "
                f"{1 / (count + 1):.1%} of the known ones, not {reject:.2%}. Hold out more."
            )
        place = min(max(place, 1), count)
        if factors is None:
            return self.novelties[place - 1]
        # Taken as independent. In truth the two agree, so that fewer are turned away.
        products = torch.outer(factors.new_tensor(self.novelties), factors).flatten()
        return float(products.kthvalue(math.ceil((place - 0.5) * len(factors))).values)


@dataclass(frozen=True)
class Calibration:
    """What a fit has estimated on sequences that it did not learn from."""

    trained: ConfidenceScale | None = None
    transfer: ConfidenceScale | None = None  # in an ensemble's space for new classes
    scores: ConfidenceScale | None = None  # of a closed form's distances to its unit vectors
    gate: float | None = None  # the `reject` that best separates seen from unseen classes
    sizes: list[int] | None = None  # of the trained classes; with None, no class counts as rare
    balances: ScoreBalances | None = None  # for rare classes; else the gallery estimates one


def compressed(margins: Tensor) -> Tensor:
    """Shrink large margins, which would otherwise give too much confidence."""
    return LARGE_MARGIN * (margins / LARGE_MARGIN).log1p()


def class_factor(classes: int) -> float:
    """Give the factor of the sharpness for a choice among so many classes."""
    return classes**_CLASS_POWER


def fit_scale(samples: Sequence[Tensor]) -> ConfidenceScale | None:
    """Fit a scale to the rows that `Evidence.sample` gave. Without any, give None."""
    if not sum(map(len, samples)):
        return None
    rows = torch.cat(list(samples))
    best = (rows[:, 1:].sum(0) + _PRIOR_STRENGTH * _STEPS.abs()).argmin()
    return scale_of(rows[:, 0], USUAL_SHARPNESS * float(_STEPS[best].exp()))


def scale_of(novelties: Tensor, sharpness: float = USUAL_SHARPNESS) -> ConfidenceScale:
    """Make the scale of some known sequences' novelties."""
    kept = torch.linspace(0, len(novelties) - 1, min(len(novelties), _MOST_KEPT)).round().long()
    return ConfidenceScale(sharpness, novelties.sort().values[kept].tolist())
