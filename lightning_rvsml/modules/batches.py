"""The batches of users' own loaders."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, as_labels
from lightning_rvsml.core.sequences import Sequences, as_sequences
from lightning_rvsml.core.split import Batch

_FORMS = "(sequences, labels) or (padded, labels, lengths)"


def labelled(batch: Any) -> tuple[Sequences, list[Label]]:
    """The sequences of a batch, without padding, and the user's labels."""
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
    if _rank(inputs) == 3 and _rank(labels) and len(inputs) != len(labels) == inputs.shape[1]:
        raise InputError("A padded batch is (sequences, frames, features). Use batch_first=True.")
    if lengths and _rank(inputs) == 3:
        _check_order(torch.as_tensor(inputs), labels, lengths[0])
    sequences = _unpadded(inputs, *lengths)
    if _rank(labels) == 2 and np.shape(labels[0]) == (1,):
        labels = [label[0] for label in labels]
    return sequences, as_labels(labels, len(sequences))


def unlabelled(batch: Any) -> Sequences:
    """The sequences of a batch that may lack labels."""
    if isinstance(batch, Batch):
        return batch.sequences
    batch = _by_field(batch)
    if not _is_record(batch) or not (_rank(batch[0]) == 3 or _holds_arrays(batch[0])):
        return _unpadded(batch)
    return _unpadded(batch[0]) if len(batch) == 1 else labelled(batch)[0]


def _by_field(batch: Any) -> Any:
    """A list of (sequence, label) pairs, as `collate_fn=list` gives, as (sequences, labels)."""

    def is_pair(item: Any) -> bool:
        return _is_record(item) and len(item) == 2 and _rank(item[0]) > 0 == _rank(item[1])

    pairs = _is_record(batch) and all(map(is_pair, batch))
    return [list(field) for field in zip(*batch, strict=True)] if pairs else batch


def _unpadded(inputs: Any, lengths: Any = None) -> Sequences:
    if _rank(inputs) != 3 or _is_record(inputs):
        return as_sequences(inputs, name="batch")
    if lengths is not None:
        return as_sequences((inputs, lengths), name="batch")
    ends_in_zeros = (inputs[:, -1] == 0).all(1)
    if ends_in_zeros.any() and not ends_in_zeros.all():
        warnings.warn(
            "Some sequences of a batch end in zeros, which count as frames. If that is padding, "
            "let the loader give (padded, labels, lengths), or pad with NaN.",
            stacklevel=1,
        )
    return as_sequences(inputs, name="batch")


def _check_order(padded: Tensor, labels: Any, lengths: Any) -> None:
    """Refuse lengths that would cut a sequence short, if the labels fit in their place."""
    if not isinstance(labels, Tensor) or not isinstance(lengths, Tensor):
        return
    if labels.shape != lengths.shape or labels.shape != padded.shape[:1]:
        return
    values, longest = padded.nan_to_num(), padded.shape[1]
    unlike_last = (values != values[:, -1:]).any(2)
    needed = (unlike_last * torch.arange(1, longest + 1, device=padded.device)).amax(1).cpu()
    fits = (labels.cpu() >= needed) & (labels.cpu() <= longest)
    if (lengths.cpu() < needed).any() and fits.all():
        raise InputError("A batch is (padded, labels, lengths). Swap its last two items.")


def _is_record(value: Any) -> bool:
    return isinstance(value, list | tuple) and not isinstance(value, PackedSequence) and bool(value)


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, Sequences | PackedSequence):
        return True
    return _is_record(value) and isinstance(value[0], Tensor | np.ndarray)


def _rank(value: Any) -> int:
    """The number of axes, judged by the first item of each list. A label has none."""
    if isinstance(value, Tensor | np.ndarray):
        return value.ndim
    if isinstance(value, Sequences | PackedSequence):
        return 4  # unlike any array that a batch can hold
    return 1 + _rank(value[0]) if _is_record(value) else 0
