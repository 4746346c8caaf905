"""Frames of zeros that only fill sequences up to one length."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequences import Sequences, blocks, per_frame, positions

End = Literal["start", "end"]

_RARE_FRAMES = 0.05  # of all; where more are zeros, zeros are part of the signal
_RARE_SEQUENCES = 0.01
_STRAYS, _STRAY_SHARE = 2, 0.05  # so many sequences are rare too, up to this share
_SEQUENCES_PER_LENGTH = 8  # at least, where a set was padded in several parts
_SAMPLED, _SAMPLED_FRAMES = 512, 2**16


def has_lengths(xs: Any) -> bool:
    """Tell whether a user's collection states its lengths, so that every frame in it is real."""
    is_pair = isinstance(xs, tuple) and len(xs) == 2 and getattr(xs[0], "ndim", 0) == 3
    return is_pair or isinstance(xs, Sequences | PackedSequence)


def padded_end(sequences: Sequences, labels: Sequence[Label], *, sure: bool = False) -> list[End]:
    """Name the end at which a training set is padded with zeros, if there is one.

    Padding differs in length between the sequences, and zeros are rarer elsewhere. Zeros that half
    of the classes lack may be what marks the others, and are refused.

    Args:
        sequences: The training set.
        labels: The label of each sequence.
        sure: Whether the user has said that it is padded.
    """
    if not any(ends.any() for ends in _zero_ends(sequences).values()):
        return []
    runs, inner = _zero_runs(sequences)
    other, end = sorted(runs, key=lambda name: int(runs[name].sum()))
    if sure:
        return [end]
    varies = runs[end].max() - runs[end].min() >= 2
    rare = inner <= min(_RARE_FRAMES, int(runs[end].sum()) / len(sequences.frames))
    if not (varies and rare and _often(runs[end] > 0)) or _often(runs[other] > 1):
        return []
    having = dict.fromkeys(labels[i] for i in runs[end].nonzero()[:, 0].tolist())
    if 2 * len(having) <= len(set(labels)):
        raise InputError(
            f"Frames of zeros at the {end} may be padding, but only sequences of {list(having)} "
            "have them. Set zero_padding=True (--data.zero_padding true) to trim them, or False "
            "if they are real. A loader says so with batches of (padded, labels, lengths)."
        )
    return [end]


def ends_without_zeros(source: Sequences, rows: Tensor) -> list[End]:
    """Name the ends at which training sequences have no zeros, so that a query's are padding."""
    sample = rows[:: 1 + len(rows) // _SAMPLED]
    runs, inner = _zero_runs(source[sample[next(blocks(source.lengths[sample], _SAMPLED_FRAMES))]])
    strays = _STRAYS * (len(source.lengths[sample].unique()) > 1)  # windows are seldom padded later
    return [end for end in runs if inner <= _RARE_FRAMES and not _often(runs[end] > 0, strays)]


def without_padding(
    parts: dict[str, Sequences], doubtful: list[str], labels: Sequence[Label], *, sure: bool
) -> dict[str, Sequences]:
    """Trim zero padding from the parts of a dataset, at the ends that "train" suggests.

    Args:
        parts: The sequences of each part, by name. Without "train", nothing is trimmed.
        doubtful: The parts that may be padded. Those with many different lengths are left alone.
        labels: The label of each training sequence.
        sure: Whether the user has said that the doubtful parts are padded.
    """
    padded = [name for name in doubtful if sure or _has_few_lengths(parts[name])]
    if (train := parts.get("train")) is None or not padded:
        return parts
    own = padded_end(train, labels, sure=sure) if "train" in padded else []
    train = trimmed(train, own)
    ends = own + ends_without_zeros(train, torch.arange(len(train)))
    return parts | {name: trimmed(parts[name], ends) for name in padded} | {"train": train}


def trimmed(sequences: Sequences, ends: list[End]) -> Sequences:
    """Drop the frames of zeros at these ends. A sequence of nothing else stays whole."""
    if not ends or not any(_zero_ends(sequences)[end].any() for end in ends):
        return sequences
    runs, lengths = _zero_runs(sequences)[0], sequences.lengths
    starts = runs["start"] * ("start" in ends)
    stops = lengths - runs["end"] * ("end" in ends)
    place = positions(lengths)
    kept = (place >= per_frame(starts, lengths)) & (place < per_frame(stops, lengths))
    frames = sequences.frames[kept.to(sequences.frames.device)]
    return Sequences.from_frames(frames, stops - starts)


def _zero_ends(sequences: Sequences) -> dict[End, Tensor]:
    """Mark the sequences whose first frame, and those whose last frame, is all zeros."""
    rows = torch.stack([sequences.offsets[:-1], sequences.offsets[1:] - 1])
    first, last = ~sequences.frames.detach()[rows.to(sequences.frames.device)].any(2)
    return {"start": first, "end": last}


def _zero_runs(sequences: Sequences) -> tuple[dict[End, Tensor], float]:
    """Count the frames of zeros at both ends of each sequence, and give their share in between."""
    real, lengths = sequences.frames.detach().any(1).cpu(), sequences.lengths
    owners, place = per_frame(torch.arange(len(lengths)), lengths)[real], positions(lengths)[real]
    first = torch.zeros_like(lengths).scatter_reduce(0, owners, place, "amin", include_self=False)
    last = (lengths - 1).scatter_reduce(0, owners, place, "amax", include_self=False)
    inner = 1 - int(real.sum()) / int((last - first + 1).sum())
    return {"start": first, "end": lengths - 1 - last}, inner


def _has_few_lengths(sequences: Sequences) -> bool:
    return len(sequences.lengths.unique()) <= max(1, len(sequences) // _SEQUENCES_PER_LENGTH)


def _often(mask: Tensor, strays: int = _STRAYS) -> bool:
    return int(mask.sum()) > max(_RARE_SEQUENCES * len(mask), min(strays, _STRAY_SHARE * len(mask)))
