"""The batches of users' own loaders."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.labels import Label, as_labels, class_indices
from lightning_rvsml.core.padding import has_lengths
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences, as_sequences

_FORMS = "(sequences, labels) or (padded, labels, lengths)"


def labelled(batch: Any) -> tuple[Sequences, list[Label]]:
    """Give the sequences of a batch, without padding, and the user's labels."""
    if isinstance(batch, Batch) and (batch.labels >= 0).all():
        return batch.sequences, [batch.classes[i] for i in batch.labels.tolist()]
    batch = _by_field(batch)
    if not _is_record(batch) or len(batch) not in (2, 3):
        size = f" of {len(batch)} items" if _is_record(batch) else ""
        raise InputError(
            f"A batch must be {_FORMS}, not a {type(batch).__name__}{size}. Change the loader's "
            "collate_fn, or convert the batch in on_before_batch_transfer."
        )
    inputs, labels, *lengths = batch
    labels, lengths = _per_sequence(labels), [_per_sequence(one) for one in lengths]
    if _is_array(inputs) and len(inputs) != len(labels) == inputs.shape[1]:
        raise InputError("A padded batch is (sequences, frames, features). Use batch_first=True.")
    if lengths and _is_record(inputs):
        inputs = [x[: int(length)] for x, length in zip(inputs, lengths[0], strict=True)]
    elif lengths and _is_array(inputs) and len(inputs) == len(lengths[0]):
        _check_lengths(inputs, labels, lengths[0])
    sequences = _unpadded(inputs, *lengths)
    return sequences, as_labels(labels, len(sequences))


def unlabelled(batch: Any) -> Sequences:
    """Give the sequences of a batch that may lack labels."""
    if isinstance(batch, Batch):
        return (batch.unrounded or batch).sequences
    batch = _by_field(batch)
    if not _is_record(batch) or not (_rank(batch[0]) == 3 or _holds_arrays(batch[0])):
        return _unpadded(batch)
    if len(batch) == 2 and _is_array(batch[0]) and _cut_only_padding(batch[0], batch[1]):
        return _unpadded(*batch)
    return _unpadded(batch[0]) if len(batch) == 1 else labelled(batch)[0]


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
    return has_lengths(batch[0]) or (len(batch) == 3 and _rank(batch[0]) > 1 >= _rank(batch[2]))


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


def _unpadded(inputs: Any, lengths: Any = None) -> Sequences:
    if _is_array(inputs) and lengths is not None:
        return as_sequences((inputs, [int(length) for length in lengths]), name="batch")
    return as_sequences(inputs, name="batch")


def _check_lengths(padded: Any, labels: Any, lengths: Any) -> None:
    if _cut_only_padding(padded, lengths):
        return
    if _cut_only_padding(padded, labels):
        raise InputError("A batch is (padded, labels, lengths). Swap its last two items.")
    warn(
        "The third item of a batch is taken as the lengths, but it cuts off frames that do not "
        "look like padding. If it is something else, leave it out."
    )


def _cut_only_padding(padded: Any, lengths: Any) -> bool:
    """Tell whether each sequence only repeats one filler frame beyond its entry in `lengths`."""
    lengths = np.array(
        [one.item() if isinstance(one, Tensor) else one for one in _per_sequence(lengths)]
    )
    if lengths.dtype.kind not in "iu" or lengths.shape != padded.shape[:1]:
        return False
    values, longest = torch.as_tensor(padded).nan_to_num(), padded.shape[1]
    unlike_last = (values != values[:, -1:]).any(2).cpu().numpy()
    needed = (unlike_last * np.arange(1, longest + 1)).max(1)
    return bool(((lengths >= needed.clip(1)) & (lengths <= longest)).all())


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
