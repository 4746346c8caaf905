"""The RVSML objective (Eq. 22) as a loss for any network."""

from typing import Any, get_args

import torch
from torch import Tensor, nn

from lightning_rvsml.core.devices import sent_like
from lightning_rvsml.core.errors import InputError, check_choice, check_count, check_number
from lightning_rvsml.core.sequences import (
    Sequences,
    as_sequences,
    check_finite,
    per_frame,
    sum_frames,
)
from lightning_rvsml.measures.base import Measure, solve_stacked
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.gpu.switch import uses_kernels
from lightning_rvsml.measures.loss import Reduction, reduced
from lightning_rvsml.measures.soft_dtw import SoftDTW
from lightning_rvsml.measures.starts import start_plans
from lightning_rvsml.retrieval.bank import Bank, UnitBank, bank_costs
from lightning_rvsml.training.objectives.push import class_costs, pull_and_push
from lightning_rvsml.training.settings import restore
from lightning_rvsml.training.virtual.base import VirtualSequences
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure, unit_bank


class RVSMLLoss(nn.Module):
    """The objective of aligning encoded sequences with the virtual sequences of their classes.

    Each call aligns its own batch, so the loss needs no hook. Its gradient is exact.

    Args:
        num_classes: Labels run from 0 to `num_classes - 1`.
        measure: How sequences are aligned.
        virtual: A `TemporalStructure`, or one sequence of your own for each class. These are
            learned if they are parameters, or the rows of one.
        push: The weight of a softmax loss over the classes, as in `TemporalRVSML`. Costs then count
            per unit of a plan's mass, and suit frames of length 1.
        learn_virtual: Make the virtual sequences parameters of this module.
        reduction: The "mean" or the "sum" over the sequences, or "none" for a value each.
        ignore_index: A label whose sequences have the loss 0, and do not count in the mean.

    Attributes:
        dimension: The number of features that the encoder must give each frame.

    Examples:
        >>> loss = RVSMLLoss(num_classes=2, virtual=TemporalStructure(length=1))
        >>> encoded = torch.tensor([[[1.0, 0], [1, 0]], [[0, 0], [9, 9]]])
        >>> loss.dimension, loss(encoded, torch.tensor([0, 1]), lengths=[2, 1])
        (2, tensor(0.5000))
    """

    def __init__(
        self,
        num_classes: int,
        *,
        measure: Measure = DTW(),
        virtual: Any = TemporalStructure(),
        push: float = 0.0,
        learn_virtual: bool = False,
        reduction: Reduction = "mean",
        ignore_index: int = -100,
    ) -> None:
        super().__init__()
        check_count("num_classes", num_classes)
        check_number("push", push, allow_zero=True)
        check_choice("learn_virtual", learn_virtual, (False, True))
        check_choice("reduction", reduction, get_args(Reduction))
        self.num_classes, self.push = num_classes, push
        self.reduction, self.ignore_index = reduction, ignore_index
        self.measure = restore(measure, Measure, name="measure", example="DTW()")  # type: ignore[type-abstract, unused-ignore]
        bank, own = _class_bank(virtual, num_classes), _leaves_of(virtual)
        self.dimension, self._stages, self._warned = bank.dimension, bank.width, False
        fixed = not own and not learn_virtual and not isinstance(bank, UnitBank)
        self.register_buffer("fixed", bank.sequences().frames.detach().clone() if fixed else None)
        if not own and learn_virtual:
            own = [nn.Parameter(one.detach().clone()) for one in bank.sequences()]
        self._lengths = bank.lengths
        are_parameters = all(isinstance(one, nn.Parameter) for one in own)
        self.virtual = nn.ParameterList(own if are_parameters else [])
        self._tensors = [] if are_parameters else own

    def forward(
        self, encoded: Any, labels: Any, lengths: Any = None, *, aligned: bool = True
    ) -> Tensor:
        """Compute the loss, in at least float32.

        Args:
            encoded: A list, a `PackedSequence`, `Sequences`, or (sequences, frames, dimension).
            labels: (sequences,) class indices.
            lengths: (sequences,) real frames of a padded tensor.
            aligned: If False, each sequence is cut into equal parts instead. That is the better
                start, since the alignments of an untrained network are arbitrary.
        """
        sequences = self._checked_sequences(encoded, lengths)
        index = self._checked_labels(labels, len(sequences))
        counted = index != self.ignore_index
        with torch.autocast(sequences.frames.device.type, enabled=False):
            losses = self._losses(sequences, index * counted, aligned=aligned)
        return reduced(losses * sent_like(counted, losses), self.reduction, int(counted.sum()))

    def _losses(self, encoded: Sequences, index: Tensor, *, aligned: bool) -> Tensor:
        def solved(costs: Sequences, columns: Tensor) -> tuple[Tensor, Tensor]:
            if aligned:
                plans, objectives, error = solve_stacked(self.measure, costs, columns)
                self._warned = self._warned or self.measure.warn_if_unconverged(error)
                return plans, objectives
            plans = start_plans("diagonal", costs.lengths, columns, self._stages).frames
            plans = sent_like(plans, costs.frames)
            totals = sum_frames(costs, (plans * costs.frames).sum(1))
            # A warping path has a weight of 1 in each cell, and the loss must keep its scale.
            longer = sent_like(costs.lengths, totals).maximum(sent_like(columns, totals))
            is_path = isinstance(self.measure, DTW | SoftDTW)
            return plans, totals * longer if is_path else totals

        virtual = self._virtual_sequences()
        if self.push:
            costs = class_costs(encoded, index, self._stages, virtual, lambda *x: solved(*x)[0])
            pull, push = pull_and_push(costs)
            return pull + self.push * push
        classes = self.num_classes
        bank = (
            UnitBank(classes, self._stages)
            if virtual is None
            else Bank(virtual, index.new_tensor(range(classes)))
        )
        own = bank_costs(bank, encoded.frames, per_frame(index, encoded.lengths))
        return solved(encoded.with_frames(own), bank.lengths[index])[1]

    def _virtual_sequences(self) -> Sequences | None:
        """Give them as they are now, or None for unit vectors."""
        if self.fixed is not None:
            return Sequences.from_frames(self.get_buffer("fixed"), self._lengths)
        given = self._tensors or self.virtual
        found = [x for one in given for x in (one if one.ndim == 3 else [one])]
        return Sequences.from_frames(torch.cat(found), list(map(len, found))) if found else None

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # Checkpoints from before version 0.3.0 lack the virtual sequences.
        for name, own in self.state_dict(prefix=prefix).items():
            state_dict.setdefault(name, own)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _checked_sequences(self, encoded: Any, lengths: Any) -> Sequences:
        if lengths is not None and getattr(encoded, "ndim", None) != 3:
            raise InputError(
                "lengths goes with a padded (sequences, frames, features) tensor. Leave it out for "
                "a list, a PackedSequence or Sequences, which know their own."
            )
        given = encoded if lengths is None else (encoded, lengths)
        sequences = as_sequences(given, name="encoded", finite=False)
        if not uses_kernels(sequences.frames.device):  # there, the loss becomes NaN instead
            check_finite(sequences, "encoded")
        if sequences.features != self.dimension:
            raise InputError(
                f"encoded[0] has shape {tuple(sequences[0].shape)}, but the virtual sequences have "
                f"{self.dimension} features. Give the encoder loss.dimension outputs per frame."
            )
        return sequences.to(torch.promote_types(sequences.frames.dtype, torch.float32))

    def _checked_labels(self, labels: Any, count: int) -> Tensor:
        expected = f"labels must be {count} class indices from 0 to {self.num_classes - 1}"
        try:
            index = torch.as_tensor(labels, device="cpu")
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"{expected}, not {labels!r}.") from error
        valid = (index % 1 == 0) & (index >= 0) & (index < self.num_classes)
        if index.shape != (count,) or not (valid | (index.long() == self.ignore_index)).all():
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
    given = list(virtual) if isinstance(virtual, nn.ParameterList) else virtual
    sequences = as_sequences(given, name="virtual")
    if len(sequences) != num_classes:
        raise InputError(f"virtual holds {len(sequences)} sequences for {num_classes} classes.")
    return Bank(sequences, torch.arange(num_classes))


def _leaves_of(virtual: Any) -> list[Tensor]:
    """Find the tensors to learn that virtual sequences are: one for each, or one for all."""
    given = list(virtual) if isinstance(virtual, list | tuple | nn.ParameterList) else [virtual]
    if not any(isinstance(x, nn.Parameter) or getattr(x, "requires_grad", False) for x in given):
        return []
    if all(isinstance(one, Tensor) and one.is_leaf and one.ndim > 1 for one in given):
        return given
    # Rows of a parameter are views, which would go stale with the first step or change of device.
    source = getattr(given[0], "grad_fn", None)
    whole = source and getattr(source.next_functions[0][0], "variable", None)
    places = [one.data_ptr() for one in given if isinstance(one, Tensor)]
    if (
        isinstance(whole, Tensor)
        and whole.ndim == 3
        and places == [row.data_ptr() for row in whole]
    ):
        return [whole]
    raise InputError(
        "virtual needs gradients, but is computed from other tensors, and could not follow them. "
        "Pass parameters, detach it, or use AlignmentLoss for targets that change with each step."
    )


# So that a module which keeps a loss among its hyperparameters loads weights-only.
torch.serialization.add_safe_globals([RVSMLLoss, nn.ParameterList])
