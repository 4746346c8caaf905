"""The interface of every generator of virtual sequences."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from lightning_rvsml.core.construction import RemembersArguments
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.retrieval.bank import Bank, UnitBank
from lightning_rvsml.retrieval.descriptions import Described
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.training.data import TrainingData

DEFAULT_MEASURE = DTW()
"""Stands for "no measure given", by its identity; an equal `DTW()` is the user's choice."""


@dataclass(frozen=True)
class Targets:
    """The virtual sequences of a fit."""

    bank: Bank
    index: Tensor  # each training sequence's virtual sequence in the bank

    def choose(self, normalized: Sequences, labels: Tensor, measure: Measure) -> Tensor:
        """Find each sequence's nearest virtual one of its class, for batches without indices."""
        own = labels[:, None] == self.bank.classes
        if (own.sum(1) == 1).all():
            return own.nonzero()[:, 1]
        distances = measure.index(self.bank.sequences()).distances(normalized)
        return distances.where(own, torch.inf).argmin(1)


class VirtualSequences(RemembersArguments, ABC):
    """What training sequences are pulled towards: the type of every model's `virtual`."""

    default_measure: ClassVar[Measure] = DTW()
    from_recordings: ClassVar[bool] = True  # whether training sequences may be read back from them

    @abstractmethod
    def generate(self, training: TrainingData, measure: Measure) -> Targets:
        """Make the virtual sequences, and say which one each training sequence is pulled to."""


class DescribedSequences(VirtualSequences):
    """Virtual sequences that stand for phrases, so that a model can also choose among new ones."""

    from_recordings: ClassVar[bool] = False

    @abstractmethod
    def describe(
        self, phrases: Any, word_vectors: Any, predictor: Predictor, *, lasting: bool = False
    ) -> Described:
        """Bring a user's phrases into a fitted model's space.

        If they are `lasting`, they must also differ from the descriptions that it already has.
        """


def described(virtual: VirtualSequences | None) -> DescribedSequences:
    """Give a model's `virtual` if it is made from words, and else raise an InputError."""
    if not isinstance(virtual, DescribedSequences):
        raise InputError(
            "This model knows no words, so it cannot use phrases or descriptions. Train one "
            "with virtual=Semantic() (--model.virtual Semantic)."
        )
    return virtual


def unit_targets(training: TrainingData) -> Targets:
    """Give each class one unit vector, as a model of class scores needs."""
    return Targets(UnitBank(len(training.classes), 1), training.labels)


def measure_for(virtual: VirtualSequences, measure: Measure) -> Measure:
    """Give `measure`, or the default of `virtual` if the user chose none."""
    return virtual.default_measure if measure is DEFAULT_MEASURE else measure


def length_of(virtual: Any) -> int | None:
    """Give the setting `length`, for a generator that has one."""
    return vars(virtual).get("length") if is_dataclass(virtual) else None


def with_length(virtual: Any, length: int) -> VirtualSequences:
    """Copy a generator with another `length`, or raise an InputError if it has none."""
    if length_of(virtual) is None:
        raise InputError(f"virtual={virtual!r} has no length to set. Leave length at None.")
    return replace(virtual, length=length)
