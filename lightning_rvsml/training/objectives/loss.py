"""The RVSML objective (Eq. 22) as a loss for any network."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import Sequences, as_sequences
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.retrieval.bank import Bank, align_to_bank
from lightning_rvsml.training.settings import restore
from lightning_rvsml.training.virtual.base import VirtualSequences
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure, unit_bank


class RVSMLLoss(nn.Module):
    """The mean distance from encoded sequences to the virtual sequences of their classes.

    Each call aligns its own batch, so the loss has no weights and needs no hook. Gradients hold
    the plans fixed.

    Args:
        num_classes: Labels run from 0 to `num_classes - 1`.
        measure: How sequences are aligned.
        virtual: A `TemporalStructure`, or a list with one sequence of your own for each class.

    Attributes:
        dimension: The number of features that the encoder must give each frame.

    Examples:
        >>> loss = RVSMLLoss(num_classes=2, virtual=TemporalStructure(length=1))
        >>> encoded = torch.tensor([[[1.0, 0], [1, 0]], [[0, 0], [9, 9]]])
        >>> loss.dimension, loss(encoded, torch.tensor([0, 1]), lengths=[2, 1])
        (2, tensor(0.5000))
    """

    def __init__(
        self, num_classes: int, *, measure: Measure = DTW(), virtual: Any = TemporalStructure()
    ) -> None:
        super().__init__()
        check_count("num_classes", num_classes)
        self.num_classes = num_classes
        self.measure = restore(measure, Measure, name="measure", example="DTW()")  # type: ignore[type-abstract, unused-ignore]
        self._bank = _class_bank(virtual, num_classes)
        self.dimension = self._bank.dimension
        self._warned = False

    def forward(self, encoded: Any, labels: Any, lengths: Any = None) -> Tensor:
        """Compute the loss. `encoded` is a list, packed, `Sequences`, or padded with `lengths`."""
        if lengths is not None and getattr(encoded, "ndim", None) != 3:
            raise InputError(
                "lengths goes with a padded (sequences, frames, features) tensor. Leave it out for "
                "a list, a PackedSequence or Sequences, which know their own."
            )
        sequences = as_sequences(encoded if lengths is None else (encoded, lengths), name="encoded")
        if sequences.features != self.dimension:
            raise InputError(
                f"encoded[0] has shape {tuple(sequences[0].shape)}, but the virtual sequences have "
                f"{self.dimension} features. Give the encoder loss.dimension outputs per frame."
            )
        costs, plans = align_to_bank(
            self.measure, self._bank, sequences, self._checked(labels, sequences)
        )
        self._warned = self._warned or self.measure.warn_if_unconverged(plans.error)
        return (plans.weights * costs).sum() / len(sequences)

    def _checked(self, labels: Any, sequences: Sequences) -> Tensor:
        expected = f"labels must be {len(sequences)} class indices from 0 to {self.num_classes - 1}"
        try:
            index = torch.as_tensor(labels, device="cpu")
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{expected}, not {labels!r}.") from error
        valid = (index % 1 == 0) & (index >= 0) & (index < self.num_classes)
        if index.shape != (len(sequences),) or not valid.all():
            raise InputError(f"{expected}, not {labels!r}.")
        return index.long()


def _class_bank(virtual: Any, num_classes: int) -> Bank:
    if isinstance(virtual, TemporalStructure):
        return unit_bank(num_classes, virtual.length)
    if isinstance(virtual, VirtualSequences):
        raise InputError(
            f"{type(virtual).__name__} needs the training set, which a loss never sees. Pass a "
            "list with one sequence for each class, such as the results of barycenter()."
        )
    sequences = as_sequences(virtual, name="virtual")
    if len(sequences) != num_classes:
        raise InputError(f"virtual holds {len(sequences)} sequences for {num_classes} classes.")
    return Bank(sequences.with_frames(sequences.frames.detach().clone()), torch.arange(num_classes))
