"""Temporal-structure virtual sequences."""

from dataclasses import dataclass

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import MAX_FEATURES
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.virtual.base import Targets, VirtualSequences


@dataclass(frozen=True, kw_only=True)
class TemporalStructure(VirtualSequences):
    """Each class passes through stages of its own, all of them orthogonal unit vectors.

    Args:
        length: Stages per class, the paper's m. The learned space has classes x length dimensions.
    """

    length: int = 4

    def __post_init__(self) -> None:
        check_count("length", self.length)

    def generate(self, training: TrainingData, measure: Measure) -> Targets:
        return Targets(unit_bank(len(training.classes), self.length), training.labels)


def unit_bank(classes: int, length: int) -> UnitBank:
    if classes * length > MAX_FEATURES:
        raise InputError(
            f"{classes:,} classes of length {length:,} give {classes * length:,} outputs, that is "
            f"{classes * length * 4e6 / 2**30:,.1f} GiB per million frames; the limit is "
            f"{MAX_FEATURES:,}. Lower the length, or check that the labels are classes, not ids."
        )
    return UnitBank(classes, length)
