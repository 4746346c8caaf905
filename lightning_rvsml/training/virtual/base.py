"""The interface of every generator of virtual sequences."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_rvsml.core.construction import RemembersArguments
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.index import Gallery
from lightning_rvsml.retrieval.bank import Bank

DEFAULT_MEASURE = DTW()
"""Stands for "no measure given", by its identity; an equal `DTW()` is the user's choice."""


@dataclass(frozen=True)
class TrainingSet:
    """What a generator may look at. Frames are only read if it asks for them."""

    classes: list[Label]
    labels: Tensor  # positions in `classes`, each of which occurs
    take: Callable[[Tensor], Sequences]  # the normalised sequences at these positions
    descriptions: Callable[[], Any] | None = None  # the data's `Descriptions` of its classes

    def members(self, class_index: int) -> Tensor:
        return (self.labels == class_index).nonzero()[:, 0]


@dataclass(frozen=True)
class Targets:
    bank: Bank
    index: Tensor  # each training sequence's virtual sequence in the bank
    word_center: Tensor | None = None  # what was subtracted from semantic vectors
    word_vectors: str | None = None  # where those came from

    def choose(self, normalized: Sequences, labels: Tensor, measure: Measure) -> Tensor:
        """For sequences that `index` does not know, the nearest virtual sequence of their class."""
        own = labels[:, None] == self.bank.classes
        if (own.sum(1) == 1).all():
            return own.nonzero()[:, 1]
        distances = Gallery(measure, self.bank.sequences()).distances(normalized)
        return distances.where(own, torch.inf).argmin(1)


class VirtualSequences(RemembersArguments, ABC):
    """What training sequences are pulled towards: the type of every model's `virtual`."""

    default_measure: ClassVar[Measure] = DTW()

    @abstractmethod
    def generate(self, training: TrainingSet, measure: Measure) -> Targets: ...


def measure_for(virtual: VirtualSequences, measure: Measure) -> Measure:
    return virtual.default_measure if measure is DEFAULT_MEASURE else measure


def length_of(virtual: Any) -> int | None:
    """The setting `length`, for a generator that has one."""
    return vars(virtual).get("length") if is_dataclass(virtual) else None


def with_length(virtual: Any, length: int) -> VirtualSequences:
    if length_of(virtual) is None:
        raise InputError(f"virtual={virtual!r} has no length to set. Leave length at None.")
    return replace(virtual, length=length)
