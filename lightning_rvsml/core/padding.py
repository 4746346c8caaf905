"""Frames of zeros that only fill sequences up to one length."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from lightning_rvsml.core.sequences import Sequences, blocks, per_frame, positions

End = Literal["start", "end"]

_RARE_FRAMES = 0.05  # of all; where more are zeros, zeros are part of the signal
_RARE_SEQUENCES = 0.01
_SAMPLED, _SAMPLED_FRAMES = 512, 2**16


def has_lengths(xs: Any) -> bool:
    """Whether a user's collection states its lengths, so that every frame in it is real."""
    is_pair = isinstance(xs, tuple) and len(xs) == 2 and getattr(xs[0], "ndim", 0) == 3
    return is_pair or isinstance(xs, Sequences | PackedSequence)


def padded_end(sequences: Sequences) -> list[End]:
    """Name the end at which a training set is padded with zeros, if there is one.

    Padding differs in length between the sequences, and zeros are rarer elsewhere.
    """
    if not any(ends.any() for ends in _zero_ends(sequences).values()):
        return []
    runs, inner = _zero_runs(sequences)
    end, other = sorted(runs, key=lambda name: -int(runs[name].sum()))
    varies = runs[end].max() - runs[end].min() >= 2
    rare = inner <= min(_RARE_FRAMES, int(runs[end].sum()) / len(sequences.frames))
    return [end] if varies and rare and not _often(runs[other] > 1) else []


def ends_without_zeros(source: Sequences, rows: Tensor) -> list[End]:
    """Name the ends at which training sequences have no zeros, so that a query's are padding."""
    sample = rows[:: 1 + len(rows) // _SAMPLED]
    runs, inner = _zero_runs(source[sample[next(blocks(source.lengths[sample], _SAMPLED_FRAMES))]])
    return [end for end, run in runs.items() if inner <= _RARE_FRAMES and not _often(run > 0)]


def without_padding(parts: dict[str, Sequences], doubtful: list[str]) -> dict[str, Sequences]:
    """Trim the `doubtful` parts of a dataset that have one length, as its part "train" suggests."""
    padded = [name for name in doubtful if len(parts[name].lengths.unique()) == 1]
    if (train := parts.get("train")) is None or not padded:
        return parts
    if "train" in padded:
        train = trimmed(train, padded_end(train))
    ends = ends_without_zeros(train, torch.arange(len(train)))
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
    """Whether each sequence's first and last frame is all zeros."""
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


def _often(mask: Tensor) -> bool:
    return bool(mask.double().mean() > _RARE_SEQUENCES)
