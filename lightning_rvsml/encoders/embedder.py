"""From raw sequences to the space in which they are compared."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.outliers import SURE_GAP
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import (
    FRAMES_PER_BLOCK,
    Sequences,
    all_finite,
    blocks,
    concatenate,
    moved,
)
from lightning_rvsml.encoders.base import Encoder, evaluating
from lightning_rvsml.encoders.compact import compact_encoder
from lightning_rvsml.encoders.fixed import Function
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.measures.gpu.switch import uses_kernels

Encode = Callable[[Sequences], Sequences]

DIVERGED = "Its training has diverged: lower the learning rate, or normalise the input."


class Embedder(nn.Module):
    """Every step from raw frames to the learned space: front steps, normalizer and encoder.

    Args:
        encoder: What is learned. `build` makes its layers.
        front: Steps from `Sequences` to `Sequences` that need no gradients.
    """

    normalizer: Normalizer | None

    def __init__(self, encoder: Encoder, front: Sequence[nn.Module] = ()) -> None:
        super().__init__()
        self.front = nn.Sequential(*front)
        self.register_module("normalizer", None)
        self.encoder = encoder
        self.tames_outliers = False
        self.lock = threading.RLock()

    @classmethod
    def of(cls, function: Encode, device: torch.device | None = None) -> "Embedder":
        """Wrap a function, so that it can be searched on `device` like a model's embedder."""
        embedder = cls(Function(function))
        embedder.register_buffer("anchor", torch.empty(0, device=device), persistent=False)
        return embedder

    @property
    def device(self) -> torch.device:
        tensor = next(chain(self.parameters(), self.buffers()), None)
        return torch.device("cpu") if tensor is None else tensor.device

    def build(self, schema: Schema, dimension: int) -> None:
        """Make a blank normalizer and the encoder's layers, with `dimension` values a frame."""
        features = schema.features
        if len(self.front):
            blank = torch.zeros(schema.typical_length, features)
            features = self.front(Sequences.from_frames(blank, [len(blank)])).features
        self.normalizer = Normalizer(features, schema.dtype)
        self.encoder.typical_length = schema.typical_length
        self.encoder.build(features, dimension)
        if self.encoder.keeps_precision:
            self.encoder.to(schema.dtype)

    def expect_range(self, usual: Tensor | None) -> None:
        """Set the range, (2, features), beyond which raw values may be outliers.

        Behind front steps the normalizer sees other values, and keeps the range that it fitted.
        """
        if usual is None or self.normalizer is None or len(self.front):
            return
        if self.tames_outliers or self.encoder.raw_frames:
            self.normalizer.set_range(usual)
        if self.encoder.raw_frames:
            self.normalizer.gap = SURE_GAP  # a body may well stand far from those of training

    def forward(self, sequences: Sequences) -> Sequences:
        return self.embed(self.normalize(sequences))

    def normalize(self, sequences: Sequences) -> Sequences:
        """Apply the front steps and the normalizer to raw sequences."""
        if self.normalizer is None:
            return sequences
        return self.normalizer(self.front(moved(sequences, self.normalizer.center.device)))

    def embed(self, normalized: Sequences) -> Sequences:
        """Apply the encoder, on its device and in its precision."""
        weight = None if self.encoder.keeps_precision else next(self.encoder.parameters(), None)
        return self.encoder(normalized if weight is None else normalized.to(weight))

    def with_encoder(self, encoder: Encoder) -> "Embedder":
        """Make a twin that shares the other steps and the lock."""
        twin = copy(self)
        vars(twin).update(_modules=vars(self)["_modules"] | {"encoder": encoder}, lock=self.lock)
        return twin

    def for_search(self) -> "Embedder":
        """Make a twin that gives the same distances for less work, until a weight changes."""
        return self.with_encoder(compact_encoder(self.encoder))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Enter eval mode. Threads take turns, or one would end it while another still encodes."""
        with self.lock, evaluating(self):
            yield

    def evaluated(self, sequences: Sequences) -> Sequences:
        """Embed raw sequences in eval mode, without gradients."""
        with self.evaluating():
            return self(sequences)

    def encode_all(self, sequences: Sequences, first: int = 0) -> Sequences:
        """Embed in eval mode and in blocks, onto the CPU. Errors count sequences from `first`."""
        indices, encoded = first + torch.arange(len(sequences)), []
        with self.evaluating():
            for block in blocks(sequences.lengths, FRAMES_PER_BLOCK):
                batch = Batch(sequences[block], indices[block], indices[block])
                encoded.append(encode_batch(self, batch).to("cpu"))
        return concatenate(encoded)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"lock": threading.RLock()})


def check_encoded(encoded: Sequences, indices: Tensor) -> Sequences:
    """Refuse NaN and inf, and name the first sequence that has any by its entry of `indices`."""
    if not all_finite(encoded.frames):
        broken = next(i for i, one in enumerate(encoded) if not one.isfinite().all())
        raise InputError(
            f"The encoder gave NaN or inf for sequence {int(indices[broken])}. {DIVERGED}"
        )
    return encoded


def check_in_step(encoded: Sequences, indices: Tensor) -> Sequences:
    """Do as `check_encoded`, unless a step must not wait. The epoch's mean loss is checked then."""
    return encoded if uses_kernels(encoded.frames.device) else check_encoded(encoded, indices)


def encode_batch(encode: Encode, batch: Batch) -> Sequences:
    """Encode a batch's sequences, check them, and give them in at least float32."""
    encoded = check_encoded(encode(batch.sequences), batch.indices)
    return encoded.to(torch.promote_types(encoded.frames.dtype, torch.float32))


def encode_set(encode: Encode, data: SequenceSet) -> Sequences:
    """Encode every member, a block at a time, and collect them on the CPU."""
    batches = data.batches(FRAMES_PER_BLOCK)
    return concatenate(encode_batch(encode, batch).to("cpu") for batch in batches)
