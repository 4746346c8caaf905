"""Ragged data, and every check on sequences that come from the user."""

import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence, pad_sequence

from lightning_rvsml.core.arrays import as_frames, as_tensor, check_axes
from lightning_rvsml.core.devices import sent, widest
from lightning_rvsml.core.errors import InputError

MAX_FRAMES = 10_000_000
MAX_FEATURES = 100_000
FRAMES_PER_BLOCK = 8192  # encoded at once

_VALUES_PER_BLOCK = 1 << 24
_CHECKED_AT_ONCE = 1 << 24  # values; keeps the check of a memory-mapped set small


class _Tracing(threading.local):
    """Whether this thread is tracing a module for export.

    There is then exactly one sequence, whose length and values are symbols that NumPy cannot
    read. `torch.compiler.is_exporting()` would also be true in threads that are predicting.
    """

    active = False


tracing = _Tracing()


class Sequences:
    """Sequences of different lengths, stored end to end without padding.

    Args:
        data: A list of (frames, features) arrays or tensors, where a 1-D one has one feature;
            a (sequences, frames, features) array, padded with NaN unless `lengths` is given;
            a `(padded, lengths)` pair; a `PackedSequence`; or a `Sequences`.
        lengths: The real length of each sequence of a padded array.

    Attributes:
        frames: All frames, (total frames, features): float64 if any input was, else float32.
        offsets: Sequence `i` is `frames[offsets[i]:offsets[i + 1]]`. Always on the CPU.

    Examples:
        >>> sequences = Sequences([[1, 2, 3], [4, 5]])
        >>> len(sequences), sequences.features, sequences.lengths.tolist()
        (2, 1, [3, 2])
    """

    frames: Tensor
    offsets: Tensor

    def __init__(self, data: Any, *, lengths: Any = None) -> None:
        checked = as_sequences(data if lengths is None else (data, lengths), name="data")
        self.frames, self.offsets = checked.frames, checked.offsets

    @classmethod
    def from_frames(cls, frames: Tensor | np.ndarray, lengths: Any) -> "Sequences":
        """Cut (total frames, features) into sequences, without copying or checking values.

        The frames may be a memory map, even a read-only one: nothing here writes to them.
        """
        if tracing.active:
            return _single(frames, len(lengths))
        if isinstance(frames, np.ndarray):
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                frames = torch.from_numpy(frames)
        counts = torch.as_tensor(lengths, dtype=torch.int64, device="cpu").numpy()
        offsets = np.zeros(len(counts) + 1, np.int64)
        counts.cumsum(out=offsets[1:])
        return _cut(frames, torch.from_numpy(offsets), int(offsets[-1]))

    def with_frames(self, frames: Tensor) -> "Sequences":
        """Keep the lengths and replace the frames by others, (total frames, any features)."""
        return _cut(frames, self.offsets, self.frames.shape[0])

    @property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    @property
    def features(self) -> int:
        return self.frames.shape[1]

    def to(self, *args: Any, **kwargs: Any) -> "Sequences":
        """Move or cast the frames, like `Tensor.to`."""
        return self.with_frames(self.frames.to(*args, **kwargs))

    def padded(self, value: float = 0.0) -> Tensor:
        """Stack the sequences as (sequences, longest, features), filled up with `value`."""
        if tracing.active:
            return self.frames[None].clone()
        return pad_sequence(list(self), batch_first=True, padding_value=value)

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __iter__(self) -> Iterator[Tensor]:
        return iter([self.frames] if tracing.active else self.frames.split(self.lengths.tolist()))

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice | Tensor | np.ndarray | list[int]) -> "Sequences": ...
    def __getitem__(self, index: Any) -> "Tensor | Sequences":
        if tracing.active and isinstance(index, int):
            return list(self)[index]
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                return self[list(range(start, stop, step))]
            offsets = self.offsets[start : max(start, stop) + 1]
            return Sequences.from_frames(self.frames[offsets[0] : offsets[-1]], offsets.diff())
        starts, stops = _edges(self, index)
        if starts.ndim == 0:
            return self.frames[int(starts) : int(stops)]
        rows = sent(_rows_between(starts, stops), self.frames.device)
        return Sequences.from_frames(self.frames.index_select(0, rows), stops - starts)

    def __repr__(self) -> str:
        return (
            f"Sequences({len(self)} sequences, {len(self.frames)} frames, {self.features} features)"
        )


def _cut(frames: Tensor, offsets: Tensor, total: int) -> Sequences:
    if frames.ndim != 2 or (not tracing.active and frames.shape[0] != total):
        raise InputError(
            f"The lengths add up to {total} frames, so the frames must have the shape "
            f"({total}, features), not {tuple(frames.shape)}."
        )
    sequences = Sequences.__new__(Sequences)
    sequences.frames, sequences.offsets = frames, offsets
    return sequences


def _single(frames: Any, count: int) -> Sequences:
    """Wrap the frames of the one sequence that is being traced."""
    if count != 1:
        raise InputError(f"It makes {count} sequences of one. Give one for each that comes in.")
    return _cut(frames, torch.tensor([0, 1]) * frames.shape[0], frames.shape[0])


def _as_single(data: Any) -> Sequences:
    """Do as `as_sequences` for the one sequence that is being traced, without checking values."""
    if isinstance(data, Sequences):
        return data
    if isinstance(data, tuple) and len(data) == 2 and data[0].ndim == 3:
        padded, lengths = data
        rows = positions(lengths) if isinstance(lengths, Tensor) else torch.arange(lengths[0])
        return _single(padded[0].index_select(0, rows), len(lengths))
    items = list(data)
    return _single(items[0][:, None] if items[0].ndim == 1 else items[0], len(items))


def _edges(sequences: Sequences, index: Any) -> tuple[np.ndarray, np.ndarray]:
    offsets = sequences.offsets
    return offsets[:-1][index].numpy(), offsets[1:][index].numpy()


def _rows_between(starts: np.ndarray, stops: np.ndarray) -> Tensor:
    lengths = stops - starts
    shifts = (stops - lengths.cumsum()).repeat(lengths)
    return torch.from_numpy(shifts + np.arange(len(shifts)))


def per_frame(values: Tensor, lengths: Tensor) -> Tensor:
    """Repeat `values`, (sequences, ...), for each frame, giving (total frames, ...)."""
    if tracing.active:
        return values.index_select(0, torch.zeros_like(positions(lengths)))
    # NumPy's repeat is several times quicker than torch's on batches this small.
    counts = lengths.numpy()
    owners = torch.from_numpy(np.arange(len(counts)).repeat(counts))
    return values.index_select(0, sent(owners, values.device))


def sum_frames(sequences: Sequences, values: Tensor) -> Tensor:
    """Add up one value (or row) per frame into one per sequence, accumulating in float64."""
    if widest(torch.float64, values.device) != torch.float64:
        return sum_frames(sequences, values.cpu()).to(values.device)
    owners = per_frame(torch.arange(len(sequences), device=values.device), sequences.lengths)
    sums = values.new_zeros(len(sequences), *values.shape[1:], dtype=torch.float64)
    return sums.index_add(0, owners, values.double()).to(values.dtype)


def moved(sequences: Sequences, device: torch.device | str, **options: Any) -> Sequences:
    """Move sequences to a device, as float32 if it lacks float64."""
    return sequences.to(device, widest(sequences.frames.dtype, device), **options)


def frames_per_block(features: int) -> int:
    """Choose how many frames to encode at once: fewer where each has very many `features`."""
    return max(1, min(FRAMES_PER_BLOCK, _VALUES_PER_BLOCK // features))


def positions(lengths: Tensor) -> Tensor:
    """Number the frames of each sequence from 0, giving (total frames,)."""
    if tracing.active:
        length = lengths.item()
        torch._check(length >= 1)  # noqa: SLF001 (documented, despite its name)
        return torch.arange(length)
    counts = lengths.numpy()
    return _rows_between(np.zeros_like(counts), counts)


def concatenate(parts: Iterable[Sequences]) -> Sequences:
    parts = list(parts)
    if len(parts) == 1:
        return parts[0]
    frames = torch.cat([part.frames for part in parts])
    return Sequences.from_frames(frames, torch.cat([part.lengths for part in parts]))


def blocks(lengths: Tensor, max_frames: int) -> Iterator[slice]:
    """Cut sequences into slices of at most `max_frames` frames, or else of one sequence."""
    offsets, start = np.append(0, lengths.cumsum(0).numpy()), 0
    while start < len(lengths):
        fitting = int(np.searchsorted(offsets, offsets[start] + max_frames, side="right")) - 1
        stop = max(fitting, start + 1)
        yield slice(start, stop)
        start = stop


def all_finite(values: Tensor) -> bool:
    """Rule out NaN and inf, by NumPy if quick: torch's threads would spin beside the kernels."""
    plain = type(values) is Tensor and values.dtype in (torch.float32, torch.float64)
    if plain and values.is_cpu and values.numel() < _CHECKED_AT_ONCE // 4:
        return bool(np.isfinite(values.numpy(force=True)).all())
    return bool(values.sum().isfinite() or values.isfinite().all())


def holds_tensors(data: Any) -> bool:
    """Tell whether results for this sequence or collection should be tensors, not NumPy."""
    if isinstance(data, Tensor | PackedSequence | Sequences):
        return True
    return isinstance(data, list | tuple) and any(isinstance(item, Tensor) for item in data)


def as_sequence(data: Any, *, name: str) -> Sequences:
    """Check one sequence and wrap it as a collection of one."""
    frames = as_frames(data, name)
    sequences = Sequences.from_frames(frames, [len(frames)])
    _check_sizes(sequences, name, single=True)
    check_finite(sequences, name, single=True)
    return sequences


def as_sequences(data: Any, *, name: str = "xs", finite: bool = True) -> Sequences:
    """Check any collection that `Sequences` accepts. Errors call it `name`.

    Without `finite`, the values are not looked at, for which a GPU would have to be waited for.
    """
    if tracing.active:
        return _as_single(data)
    if isinstance(data, Sequences):
        sequences = data.with_frames(as_tensor(data.frames, name))
    elif isinstance(data, PackedSequence):
        sequences = _unpad(*pad_packed_sequence(data, batch_first=True), name)
    elif isinstance(data, tuple) and len(data) == 2 and getattr(data[0], "ndim", 0) == 3:
        sequences = _unpad(data[0], data[1], name)
    elif isinstance(data, Tensor) or (isinstance(data, np.ndarray) and data.dtype != object):
        sequences = _unpad(data, None, name)
    elif hasattr(data, "columns"):
        raise InputError(
            f"{name} is one table, but must be a list with a table or array for each sequence. "
            "Split it with groupby, or read its file with lightning_rvsml.data.read."
        )
    elif isinstance(data, Iterable) and not isinstance(data, str | bytes | dict):
        sequences = _join(list(data), name)
    else:
        raise InputError(f"{name} must be a list of sequences, not {type(data).__name__}.")
    _check_sizes(sequences, name)
    if finite:
        check_finite(sequences, name)
    return sequences


def check_features(
    sequences: Sequences, expected: int, *, name: str, reference: str, frames: int | None = None
) -> None:
    """Refuse another feature count.

    `reference` reads like "y has shape (9, 13)", where 9 is `frames` and 13 is `expected`.
    """
    if sequences.features == expected:
        return
    transposed = bool(
        sequences.features == frames
        or (sequences.lengths == expected).all()
        or len(sequences[0]) == frames
    )
    remedy = (
        "Sequences are (frames, features): transpose each one."
        if transposed
        else "Give both the same features."
    )
    raise InputError(
        f"{name} has shape {tuple(sequences[0].shape)}, that is {sequences.features} features, "
        f"but {reference}, that is {expected} features. {remedy}"
    )


def _join(items: list[Any], name: str) -> Sequences:
    if not items:
        raise InputError(f"{name} holds no sequences.")
    if _plain_and_alike(items):  # spares thousands of small conversions
        return Sequences.from_frames(as_tensor(np.concatenate(items), name), list(map(len, items)))
    parts = [as_frames(item, f"{name}[{i}]") for i, item in enumerate(items)]
    for i, part in enumerate(parts):
        if not len(part):
            raise InputError(f"{name}[{i}] is empty. Remove it.")
        if part.shape[1] != parts[0].shape[1]:
            remedy = ": transpose them, or set channels_first=True"
            transposed = len(part) in parts[0].shape or len(parts[0]) == part.shape[1]
            raise InputError(
                f"{name}[{i}] has shape {tuple(part.shape)} but {name}[0] has shape "
                f"{tuple(parts[0].shape)}. Sequences are (frames, features), with the same "
                f"features in each{remedy if transposed else ''}."
            )
    return Sequences.from_frames(torch.cat(parts), [len(part) for part in parts])


def _plain_and_alike(items: list[Any]) -> bool:
    if not all(type(item) is np.ndarray and item.ndim == 2 and len(item) for item in items):
        return False
    kinds = {(item.dtype, item.shape[1]) for item in items}
    return len(kinds) == 1 and items[0].dtype.kind == "f"


def _unpad(data: Any, lengths: Any, name: str) -> Sequences:
    padded = as_tensor(data, name)
    check_axes(padded.shape, name, 3)
    if padded.ndim != 3:
        raise InputError(
            f"{name} has shape {tuple(padded.shape)}, but an array of sequences is (sequences, "
            f"frames, features). Pass [{name}] for one sequence, or {name}[:, :, None] for one "
            "single-feature sequence per row."
        )
    count, longest, _ = padded.shape
    if lengths is None:
        after_last_real_frame = (~padded.isnan().all(2)).flip(1).cumsum(1) == 0
        lengths = longest - after_last_real_frame.sum(1)
    lengths = lengths.cpu() if isinstance(lengths, Tensor) else torch.tensor(np.array(lengths))
    if (
        lengths.shape != (count,)
        or ((lengths % 1 != 0) | (lengths < 0) | (lengths > longest)).any()
    ):
        raise InputError(
            f"{name} has shape {tuple(padded.shape)}, so its lengths must be {count} whole "
            f"numbers from 1 to {longest}, not {lengths}."
        )
    real = torch.arange(longest) < lengths[:, None]
    frames = padded.flatten(0, 1)
    if not real.all():
        frames = frames.index_select(0, sent(real.flatten().nonzero()[:, 0], frames.device))
    return Sequences.from_frames(frames, lengths)


def _check_sizes(sequences: Sequences, name: str, *, single: bool = False) -> None:
    def named(index: Any) -> str:
        return name if single else f"{name}[{int(index)}]"

    if not len(sequences):
        raise InputError(f"{name} holds no sequences.")
    lengths = sequences.lengths
    if lengths.min() < 1:
        raise InputError(f"{named(lengths.argmin())} is empty or all NaN. Remove it.")
    longest = int(lengths.max())
    if longest > MAX_FRAMES or not 1 <= sequences.features <= MAX_FEATURES:
        size = longest * sequences.features * sequences.frames.element_size() / 2**30
        raise InputError(
            f"{named(lengths.argmax())} has {longest:,} frames of {sequences.features:,} features, "
            f"which take {size:,.1f} GiB in each copy. The limits are {MAX_FRAMES:,} frames and 1 "
            f"to {MAX_FEATURES:,} features. Check that it is (frames, features), or downsample it."
        )


def check_finite(sequences: Sequences, name: str, *, single: bool = False) -> None:
    """Refuse NaN and inf, and name the place of the first. A `single` sequence has no index."""
    step = _CHECKED_AT_ONCE // sequences.features
    for start in range(0, len(sequences.frames), step):
        chunk = sequences.frames[start : start + step].detach()
        if all_finite(chunk):
            continue
        row, feature = (~chunk.isfinite()).nonzero()[0].tolist()
        owner = int(torch.searchsorted(sequences.offsets, start + row, right=True)) - 1
        value = "NaN" if chunk[row, feature].isnan() else "inf"
        sequence = name if single else f"{name}[{owner}]"
        raise InputError(
            f"{sequence} has {value} at frame {start + row - int(sequences.offsets[owner])}, "
            f"feature {feature}. Remove or interpolate such values."
        )
