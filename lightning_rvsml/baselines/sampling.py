"""Labelled frames, for the methods that ignore their order. Draws use torch's global seed."""

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, per_frame

_MOST_SAMPLES = 10_000


def check_sample_size(name: str, value: int) -> None:
    check_count(name, value, minimum=2)
    if value > _MOST_SAMPLES:
        raise InputError(
            f"{name} must be at most {_MOST_SAMPLES:,}, since all pairs are held, not {value:,}."
        )


def sample_frames(sequences: Sequences, labels: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Draw up to `most` distinct frames, in float64, each with the label of its sequence."""
    rows = torch.randperm(len(sequences.frames))[:most]
    return sequences.frames[rows].double(), per_frame(labels, sequences.lengths)[rows]


class ClassMembers:
    """Draws positions in `labels` by their label, with replacement."""

    def __init__(self, labels: Tensor) -> None:
        self._order, self._counts = labels.argsort(stable=True), labels.bincount()
        self._starts = self._counts.cumsum(0) - self._counts

    def within(self, classes: Tensor) -> Tensor:
        return self._order[self._starts[classes] + below(self._counts[classes])]

    def outside(self, classes: Tensor) -> Tensor:
        own = self._counts[classes]
        after_own = self._starts[classes] + own + below(len(self._order) - own)
        return self._order[after_own % len(self._order)]


class FramePool:
    """Draws frames of given classes from a split, whose frames stay where they are."""

    def __init__(self, split: SequenceSet) -> None:
        self._members, self._frames = ClassMembers(split.labels), split.source.frames
        self._starts, self._lengths = split.source.offsets[split.rows], split.lengths

    def draw(self, classes: Tensor) -> Sequences:
        """Draw a frame of a random sequence for each of `classes`, as sequences of length 1."""
        members = self._members.within(classes)
        rows = self._starts[members] + below(self._lengths[members])
        return Sequences.from_frames(self._frames[rows], torch.ones_like(rows))


def below(bounds: Tensor) -> Tensor:
    """Draw a random integer from 0 to below each bound."""
    return torch.randint(2**62, bounds.shape) % bounds


def nearest_among(distances: Tensor, allowed: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Find each row's `count` nearest allowed columns, and a mask of the ones that exist."""
    found = distances.where(allowed, torch.inf).topk(min(count, allowed.shape[1]), largest=False)
    return found.indices, found.values.isfinite()


def mates_and_strangers(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Mask the (samples, samples) pairs of the same class, and the pairs of different classes."""
    strangers = labels[:, None] != labels
    return (~strangers).fill_diagonal_(False), strangers
