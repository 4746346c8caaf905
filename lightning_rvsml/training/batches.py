"""The batches of users' own loaders."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from lightning_rvsml.core.arrays import check_axes
from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.labels import Label, as_labels, class_indices
from lightning_rvsml.core.padding import has_lengths
from lightning_rvsml.core.ranks import ALONE, Ranks
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences, as_sequences
from lightning_rvsml.training.padded_batches import (
    REMEDY,
    THIRD_ITEM,
    are_lengths,
    hides_only_filler,
    real_frames,
)

_FORMS = "(sequences, labels), (padded, labels, lengths) or (padded, labels, mask)"


class Fields(NamedTuple):
    """The parts of a user's batch, whose frames may have any shape."""

    inputs: Any  # as the loader gave them
    labels: list[Any]
    real: Tensor | None  # (sequences, frames), if the inputs are padded and the batch says how
    third: Any = None  # those lengths or that mask, as the loader gave them


class LengthsCheck:
    """Tells lengths from other numbers, such as indices, once a whole loader has been read.

    Padding may be anything, but then the longest sequence has none.
    """

    def __init__(self) -> None:
        self._cuts = self._fills = False

    def add(self, padded: Any, real: Tensor) -> None:
        self._cuts = self._cuts or not hides_only_filler(padded, real)
        self._fills = self._fills or bool(real.all(1).any())

    def finish(self, ranks: Ranks = ALONE) -> None:
        cuts, fills = map(any, zip(*ranks.gather([(self._cuts, self._fills)]), strict=True))
        if cuts and not fills:
            raise InputError(
                f"{THIRD_ITEM}, but it shortens every sequence, and cuts off frames that do not "
                f"look like padding. {REMEDY}"
            )
        if cuts:
            warn(
                "The third item of a batch is taken as the lengths, but it cuts off frames that do "
                f"not look like padding. {REMEDY}"
            )


def fields_of(batch: Any, check: LengthsCheck | None = None, *, streams: bool = False) -> Fields:
    """Take a batch apart. A `check` is told what its third item cuts off.

    With `streams`, the inputs may be several tensors, of which the first stands for all.
    """
    batch = _by_field(batch)
    if not _is_record(batch) or len(batch) not in (2, 3):
        size = f" of {len(batch)} items" if _is_record(batch) else ""
        raise InputError(
            f"A batch must be {_FORMS}, not a {type(batch).__name__}{size}. Change the loader's "
            "collate_fn, convert the batch in on_before_batch_transfer, or give a callback unpack=."
        )
    inputs, labels, *more = batch
    labels, is_padded = _per_sequence(labels), isinstance(inputs, Tensor | np.ndarray)
    if is_padded and inputs.ndim > 2 and len(inputs) != len(labels) == inputs.shape[1]:
        raise InputError("A padded batch is (sequences, frames, features). Use batch_first=True.")
    if streams and (first := first_stream(inputs, len(labels))) is not None:
        return fields_of((first, labels, *more), check)._replace(inputs=inputs)
    if not more or not (is_padded or _is_record(inputs)):
        return Fields(inputs, labels, None)
    if not is_padded:
        pairs = zip(map(torch.as_tensor, inputs), _per_sequence(more[0]), strict=True)
        return Fields([x[_real(x[None], [n], check)[0]] for x, n in pairs], labels, None)
    if not are_lengths(inputs, more[0]) and _rank(more[0]) < 2 and are_lengths(inputs, labels):
        raise InputError("A batch is (padded, labels, lengths). Swap its last two items.")
    return Fields(inputs, labels, _real(inputs, more[0], check), more[0])


def first_stream(inputs: Any, count: int) -> Tensor | None:
    """Give the first padded tensor of inputs that are several, each for all `count` sequences."""
    parts = list(inputs.values()) if isinstance(inputs, Mapping) else inputs
    if not _is_record(parts) or (parts is inputs and len(parts) == count > 3):
        return None
    tensors = [one for one in parts if isinstance(one, Tensor) and one.ndim]
    fits = all(len(one) == count for one in tensors) and (parts is not inputs or len(parts) > 1)
    return next((one for one in tensors if one.ndim > 1 and fits), None)


def labelled(batch: Any, check: LengthsCheck | None = None) -> tuple[Sequences, list[Label]]:
    """Give the sequences of a batch, without padding, and the user's labels."""
    if isinstance(batch, Batch) and (batch.labels >= 0).all():
        return batch.sequences, [batch.classes[i] for i in batch.labels.tolist()]
    inputs, labels, real, _ = fields_of(batch, check)
    if real is not None:
        check_axes(inputs.shape, "batch", 3)
        inputs = [x[mask] for x, mask in zip(torch.as_tensor(inputs), real, strict=True)]
    sequences = as_sequences(inputs, name="batch")
    return sequences, as_labels(labels, len(sequences))


def unlabelled(batch: Any, check: LengthsCheck | None = None) -> Sequences:
    """Give the sequences of a batch that may lack labels."""
    if isinstance(batch, Batch):
        return (batch.unrounded or batch).sequences
    batch = _by_field(batch)
    if not _is_record(batch) or not (_rank(batch[0]) == 3 or _holds_arrays(batch[0])):
        return as_sequences(batch, name="batch")
    if len(batch) == 2 and _is_array(batch[0]):
        is_mask = _rank(batch[1]) == 2 and np.shape(batch[1]) == batch[0].shape[:2]
        if is_mask or are_lengths(*batch):
            batch = batch[0], [0] * len(batch[0]), batch[1]
    if len(batch) == 1:
        return as_sequences(batch[0], name="batch")
    return labelled(batch, check)[0]


def training_batch(batch: Any, train: SequenceSet, *, indexed: bool) -> Batch:
    """Convert any loader's batch. Its labels become positions in `train.classes`, on the CPU.

    If it is `indexed`, it comes from our DataModule, and its indices are positions in `train`.
    """
    if indexed:
        batch = own_batch(batch)
        return Batch(batch.sequences, train.labels[batch.indices], batch.indices)
    sequences, labels = labelled(batch)
    indices = class_indices(labels, train.classes)
    if (indices < 0).any():
        raise InputError(
            f"A batch has the label {labels[int(indices.argmin())]!r}, which the first pass over "
            "the loader did not. Every pass must hold every class."
        )
    return Batch(sequences, indices, indices.new_tensor(range(len(labels))))


def own_batch(batch: Any) -> Batch:
    """Check the batch of a DataModule of ours, and give it as it was before any rounding."""
    if not isinstance(batch, Batch):
        raise InputError("A DataModule of this package must give its own kind of Batch.")
    return batch.unrounded or batch


def states_lengths(batch: Any) -> bool:
    """Tell whether a batch says how long its sequences are, so that no frame is padding."""
    batch = _by_field(batch)
    if not _is_record(batch):
        return isinstance(batch, Batch) or has_lengths(batch)
    return has_lengths(batch[0]) or (len(batch) == 3 and _rank(batch[0]) > 1)


def _per_sequence(values: Any) -> Any:
    """List labels or lengths, also from a column or from a squeezed batch of one."""
    if isinstance(values, Tensor | np.ndarray):
        values = values.tolist()
    values = values if isinstance(values, list | tuple) else [values]
    return [one[0] if _rank(one) == 1 and len(one) == 1 else one for one in values]


def _by_field(batch: Any) -> Any:
    """Turn (sequence, label) pairs, as `collate_fn=list` gives, into (sequences, labels)."""

    def is_pair(item: Any) -> bool:
        return _is_record(item) and len(item) == 2 and _rank(item[0]) > 0 == _rank(item[1])

    pairs = _is_record(batch) and all(map(is_pair, batch))
    return [list(field) for field in zip(*batch, strict=True)] if pairs else batch


def _real(padded: Any, third: Any, check: LengthsCheck | None) -> Tensor:
    real = real_frames(padded, third)
    if check is not None and _rank(third) < 2:  # a mask can be nothing else
        check.add(padded, real)
    return real


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.ndim == 3


def _is_record(value: Any) -> bool:
    return isinstance(value, list | tuple) and not isinstance(value, PackedSequence) and bool(value)


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, Sequences | PackedSequence):
        return True
    return _is_record(value) and isinstance(value[0], Tensor | np.ndarray)


def _rank(value: Any) -> int:
    """Count the axes, judged by the first item of each list. A label has none."""
    if isinstance(value, Tensor | np.ndarray):
        return value.ndim
    if isinstance(value, Sequences | PackedSequence):
        return 4  # unlike any array that a batch can hold
    return 1 + _rank(value[0]) if _is_record(value) else 0
