"""The interface of every generator of virtual sequences."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from lightning_rvsml.data.descriptions import Descriptions
from lightning_rvsml.labels import Label
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.sequences import Sequences
from lightning_rvsml.virtual.bank import Bank


@dataclass(frozen=True)
class TrainingSet:
    """What a generator may look at. Frames are only read if it asks for them."""

    classes: list[Label]
    labels: Tensor  # positions in `classes`, each of which occurs
    take: Callable[[Tensor], Sequences]  # the normalised sequences at these positions
    descriptions: Callable[[], Descriptions] | None = None  # of `classes` alone

    def members(self, class_index: int) -> Tensor:
        return (self.labels == class_index).nonzero()[:, 0]


@dataclass(frozen=True)
class Targets:
    bank: Bank
    index: Tensor  # each training sequence's virtual sequence in the bank
    word_center: Tensor | None = None  # what was subtracted from semantic vectors


class VirtualSequences(ABC):
    @abstractmethod
    def generate(self, training: TrainingSet, measure: Measure) -> Targets: ...
