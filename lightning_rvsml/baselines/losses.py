"""The losses of the deep baselines (section 6.4). All compare the directions of frames."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor
from torch.nn.functional import normalize, softplus

from lightning_rvsml.baselines.sampling import mates_and_strangers
from lightning_rvsml.core.errors import check_number, require


class FrameLoss(ABC):
    """A loss on a batch of encoded frames and their class indices."""

    def __post_init__(self) -> None:
        for field in fields(self):  # type: ignore[arg-type]
            check_number(field.name, getattr(self, field.name), allow_zero=field.name == "base")

    @abstractmethod
    def __call__(self, frames: Tensor, labels: Tensor) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class NCA(FrameLoss):
    """Neighbourhood components analysis (Goldberger et al., 2004).

    Args:
        scale: A frame picks a neighbour with odds of exp(-scale * squared distance).
    """

    scale: float = 8.0

    def __call__(self, frames: Tensor, labels: Tensor) -> Tensor:
        return _library("losses").NCALoss(softmax_scale=self.scale)(frames, labels)


@dataclass(frozen=True, kw_only=True)
class Contrastive(FrameLoss):
    """Pairs within a class come together and others part (Hadsell, Chopra and LeCun, 2006).

    Args:
        margin: The distance beyond which two classes no longer push.
    """

    margin: float = 1.0

    def __call__(self, frames: Tensor, labels: Tensor) -> Tensor:
        return _library("losses").ContrastiveLoss(neg_margin=self.margin)(frames, labels)


@dataclass(frozen=True, kw_only=True)
class BinomialDeviance(FrameLoss):
    """Logistic regression of "same class" on the cosine (Yi et al., 2014).

    Args:
        alpha: The slope for pairs within a class.
        beta: The slope for the other pairs.
        base: The cosine that divides the two.
    """

    alpha: float = 2.0
    beta: float = 50.0
    base: float = 0.5

    def __call__(self, frames: Tensor, labels: Tensor) -> Tensor:
        directions = normalize(frames)
        excess = directions @ directions.T - self.base
        sides = zip(mates_and_strangers(labels), (-self.alpha, self.beta), strict=True)
        pull, push = (
            (softplus(slope * excess) * pairs).sum() / pairs.sum().clamp_min(1)
            for pairs, slope in sides
        )
        return pull + push


@dataclass(frozen=True, kw_only=True)
class LiftedStructure(FrameLoss):
    """Song et al. (2016), in the form of Hermans et al. (2017) that takes one anchor at a time.

    Args:
        scale: The length of the frames. At length 1 the soft extremes are little more than means.
        margin: Between the soft farthest frame of the class and the soft nearest of the others.
    """

    scale: float = 8.0
    margin: float = 1.0

    def __call__(self, frames: Tensor, labels: Tensor) -> Tensor:
        loss = _library("losses").GeneralizedLiftedStructureLoss(
            neg_margin=self.margin,
            distance=_library("distances").LpDistance(normalize_embeddings=False),
        )
        return loss(self.scale * normalize(frames), labels)


@dataclass(frozen=True, kw_only=True)
class HardTriplet(FrameLoss):
    """Each frame with the farthest of its class and the nearest other (Hermans et al., 2017).

    Args:
        margin: How much farther the other class should be.
    """

    margin: float = 0.2

    def __call__(self, frames: Tensor, labels: Tensor) -> Tensor:
        triplets = _library("miners").BatchHardMiner()(frames, labels)
        return _library("losses").TripletMarginLoss(self.margin)(frames, labels, triplets)


@dataclass(frozen=True, kw_only=True)
class SemiHardTriplet(FrameLoss):
    """The triplets that are in the right order, but within the margin (Schroff et al., 2015).

    Args:
        margin: How much farther the other class should be.
    """

    margin: float = 0.2

    def __call__(self, frames: Tensor, labels: Tensor) -> Tensor:
        triplets = _library("miners").TripletMarginMiner(self.margin, "semihard")(frames, labels)
        return _library("losses").TripletMarginLoss(self.margin)(frames, labels, triplets)


@dataclass(frozen=True, kw_only=True)
class MultiSimilarity(FrameLoss):
    """Mines pairs, and weighs each against the frame's other pairs (Wang et al., 2019).

    Args:
        alpha: The slope for pairs within a class.
        beta: The slope for the other pairs.
        base: The cosine that divides the two.
    """

    alpha: float = 2.0
    beta: float = 50.0
    base: float = 0.5

    def __call__(self, frames: Tensor, labels: Tensor) -> Tensor:
        pairs = _library("miners").MultiSimilarityMiner()(frames, labels)
        loss = _library("losses").MultiSimilarityLoss(self.alpha, self.beta, self.base)
        return loss(frames, labels, pairs)


def _library(part: str) -> Any:
    return require(f"pytorch_metric_learning.{part}", extra="baselines")
