"""From raw sequences to the space in which they are compared."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import (
    FRAMES_PER_BLOCK,
    Sequences,
    all_finite,
    blocks,
    concatenate,
)
from lightning_rvsml.encoders.base import evaluating

Encode = Callable[[Sequences], Sequences]


def _not_exported(frames: Any, for_search: bool) -> Any:
    raise InputError("Only the models of this package can be exported.")


@dataclass(frozen=True)
class Embedder:
    """Normalises sequences and then embeds them, by the current weights of `network`."""

    network: nn.Module
    normalize: Encode
    embed: Encode
    compact: Callable[[], Encode] | None = None  # makes an `embed` that may have fewer outputs
    lock: Any = field(default_factory=threading.RLock)  # one for each network
    in_graph: Callable[[Any, bool], Any] = _not_exported  # does the same in a graph, or compactly

    def __call__(self, sequences: Sequences) -> Sequences:
        return self.embed(self.normalize(sequences))

    def for_search(self) -> "Embedder":
        """One that gives the same distances for less work, until a weight changes."""
        return self if self.compact is None else replace(self, embed=self.compact())

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Threads take turns, or one would end eval mode while another still encodes."""
        with self.lock, evaluating(self.network):
            yield

    def evaluated(self, sequences: Sequences) -> Sequences:
        """In eval mode."""
        with self.evaluating():
            return self(sequences)

    def encode_all(self, sequences: Sequences, first: int = 0) -> Sequences:
        """In eval mode, onto the CPU. Errors count the sequences from `first`."""
        indices, encoded = first + torch.arange(len(sequences)), []
        with self.evaluating():
            for block in blocks(sequences.lengths, FRAMES_PER_BLOCK):
                batch = Batch(sequences[block], indices[block], indices[block])
                encoded.append(encode_batch(self, batch).to("cpu"))
        return concatenate(encoded)


def check_encoded(encoded: Sequences, indices: Tensor) -> Sequences:
    """Name the first sequence that an encoder turned into NaN or inf."""
    if not all_finite(encoded.frames):
        broken = next(i for i, one in enumerate(encoded) if not one.isfinite().all())
        raise InputError(
            f"The encoder gave NaN or inf for sequence {int(indices[broken])}. Its training has "
            "diverged: lower the learning rate, or normalise the input."
        )
    return encoded


def encode_batch(encode: Encode, batch: Batch) -> Sequences:
    encoded = check_encoded(encode(batch.sequences), batch.indices)
    return encoded.to(torch.promote_types(encoded.frames.dtype, torch.float32))


def encode_split(encode: Encode, split: SequenceSet) -> Sequences:
    """Every member, encoded a block at a time and collected on the CPU."""
    batches = split.batches(FRAMES_PER_BLOCK)
    return concatenate(encode_batch(encode, batch).to("cpu") for batch in batches)
