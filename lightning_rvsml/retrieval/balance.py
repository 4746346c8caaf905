"""How far the borders between classes must move, so that the rare ones are found."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from lightning_rvsml.core.sequence_set import SequenceSet

# docs/results.md names the sets on which these were chosen.
RARE_RATIO = 3.0  # a class is rare if the largest is more than so many times its size
GREAT_RARITY = math.log(5)  # that of a class with a fifteenth of the largest's sequences
DEFAULT_POWER = 0.5  # a rare class's default weight is exp(power * rarity)
_USUAL_GAP = 4.0  # the expected logit between the two nearest classes
_SHARED_SPREAD, _OWN_SPREAD = 0.3, 0.15  # of the shifts, in mean gaps for each unit of rarity
_REACH, _REACH_IF_LEARNED = 0.9, 0.6  # of the way to the other classes' nearest sequences
_STRAYS = 0.01  # the share of those that may be mislabelled, and so are passed over


@dataclass(frozen=True)
class Balance:
    """A softmax over the classes, whose logits are `sharpness * (shifts - costs)`.

    A cost is the logarithm of the distance to a class, or for class scores the distance itself.
    """

    sharpness: float | None  # None if too few sequences could tell
    shifts: list[float]  # for each class; 0 unless it is rare


@dataclass(frozen=True)
class ScoreBalances:
    """The balances of a closed form, for each way in which its class scores may be used."""

    highest: Balance  # the highest score decides
    neighbors: Balance  # the nearest scores of training sequences decide
    member: Balance  # an ensemble takes their distances to the classes' unit vectors


def rarity_of(sizes: Tensor) -> Tensor:
    """Give (classes,) logarithms of how far each class falls short; 0 unless it is rare."""
    return (sizes.max().double() / RARE_RATIO / sizes).log().clamp_min(0).where(sizes > 0, 0)


def class_sizes(split: SequenceSet) -> Tensor:
    """Count the members of each class, as (classes,)."""
    return split.labels.bincount(minlength=len(split.classes))


def spread_over_classes(labels: Tensor, random: torch.Generator) -> Tensor:
    """Shuffle the positions of (members,) labels, so that the classes take turns."""
    order = torch.randperm(len(labels), generator=random)
    order, sizes = order[labels[order].argsort(stable=True)], labels.bincount()
    turns = torch.arange(len(labels)) - (sizes.cumsum(0) - sizes)[labels[order]]
    return order[turns.argsort(stable=True)]


def fit_balance(
    costs: Tensor, labels: Tensor, sizes: Tensor, rarity: Tensor, learned: Tensor | None = None
) -> Balance:
    """Fit the shifts to queries that were not learned from.

    A rare class with few such queries is shifted by a prior instead: part of the way to the
    nearest queries of other classes, which therefore keep their labels. The prior is at least the
    shift that learned queries need, since new ones lie further from their class.

    Args:
        costs: (queries, classes), with inf where a query could not be compared with a class.
        labels: (queries,) true classes.
        sizes: (classes,) numbers of training sequences.
        rarity: (classes,) from `rarity_of`.
        learned: Marks the (queries,) that the model was trained on. They only set the prior.
    """
    learned = torch.zeros_like(labels, dtype=torch.bool) if learned is None else learned
    own = one_hot(labels, len(sizes)).bool()
    fair = costs[own].isfinite()
    costs, labels, own, learned = costs[fair].double(), labels[fair], own[fair], learned[fair]
    if not len(labels):
        return Balance(None, [0.0] * len(sizes))
    margins = costs - costs.amin(1, keepdim=True)
    reach = torch.where(learned, _REACH_IF_LEARNED, _REACH)[:, None]
    room = (reach * margins).where(~own & margins.isfinite(), torch.nan)
    prior = room.nanquantile(_STRAYS, 0, interpolation="lower").nan_to_num()
    prior = prior * (rarity / GREAT_RARITY).clamp_max(1)
    guess, least = _fit_softmax(margins[learned], labels[learned], sizes, rarity)
    sharpness, shifts = _fit_softmax(margins[~learned], labels[~learned], sizes, rarity)
    counts = labels[~learned].bincount(minlength=len(sizes)) * (sharpness is not None)
    prior = least.where(least.abs() > prior, prior)  # a negative one matters to `class_weight`
    doubt = (prior - shifts.clamp_min(0)) / (1 + counts)  # the prior counts as one query
    return Balance(sharpness or guess, (shifts + doubt).tolist())


def _fit_softmax(
    margins: Tensor, labels: Tensor, sizes: Tensor, rarity: Tensor
) -> tuple[float | None, Tensor]:
    """Fit a sharpness and (classes,) shifts by weighted logistic regression with normal priors."""
    counts = labels.bincount(minlength=len(sizes))
    weights = (sizes / counts * (DEFAULT_POWER * rarity).exp())[labels]
    margins = margins.where(counts > 0, torch.inf)
    gaps = margins.sort(1).values[:, :2].diff(dim=1)
    if not (gap := float(gaps[gaps.isfinite()].mean())) > 0:
        return None, torch.zeros_like(rarity)
    with torch.inference_mode(False), torch.enable_grad():
        absent, labels, rarity = margins.isinf(), labels.clone(), rarity.clone()
        margins, weights = margins.masked_fill(absent, 0) / gap, weights / weights.mean()
        values = margins.new_zeros(3 + len(rarity), requires_grad=True)
        optimizer = torch.optim.LBFGS([values], max_iter=100, line_search_fn="strong_wolfe")

        def parameters() -> tuple[Tensor, Tensor]:
            sharpness = _USUAL_GAP * values[0].clamp(-20, 20).exp()
            # The last term keeps a class as rare as it is, where the margins tell nothing.
            slopes = _SHARED_SPREAD * values[1] + _OWN_SPREAD * values[3:] + values[2] / sharpness
            return sharpness, rarity * slopes

        def loss() -> Tensor:
            sharpness, shifts = parameters()
            logits = (sharpness * (shifts - margins)).masked_fill(absent, -torch.inf)
            misfit = weights @ cross_entropy(logits, labels, reduction="none")
            total = misfit + values.square().sum() / 2
            optimizer.zero_grad()
            total.backward()
            return total.detach()

        optimizer.step(loss)
        sharpness, shifts = (one.detach() for one in parameters())
    return float(sharpness) / gap, shifts * gap * (counts > 0)
