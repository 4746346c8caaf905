"""What the recurrent classifiers share: resampling to one length, and their loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lightning_rvsml.core.errors import InputError, check_count, check_number
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.retrieval.embedder import Embedder, check_encoded
from lightning_rvsml.training.objectives.base import Progress

_DEFAULT_STEPS = 600
_FEWEST_EPOCHS = 10


@dataclass(frozen=True)
class CrossEntropy:
    logits: Callable[[Sequences], Tensor]  # (sequences, classes), from normalised sequences

    def __call__(self, embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        logits = self.logits(embedder.normalize(batch.sequences))
        loss = cross_entropy(logits, batch.labels.to(logits.device))
        if not loss.isfinite():
            check_encoded(Sequences.from_frames(logits, [1] * len(batch)), batch.indices)
        return {"loss": loss}


def check_settings(width: int, length: int, dropout: float, *, shortest: int) -> None:
    check_count("width", width)
    check_count("length", length, minimum=shortest)
    check_number("dropout", dropout, allow_zero=True)
    if dropout >= 1:
        raise InputError(f"dropout must be below 1, not {dropout!r}.")


def default_epochs(steps_per_epoch: int) -> int:
    return max(math.ceil(_DEFAULT_STEPS / steps_per_epoch), _FEWEST_EPOCHS)


def resampled(sequences: Sequences, length: int, reader: nn.Module) -> Tensor:
    """One frame from each of `length` equal segments: while `reader` trains, a random one."""
    within = torch.rand(len(sequences), length) if reader.training else 0.5
    last = sequences.lengths[:, None] - 1
    times = (torch.arange(length) + within).double() / length * last
    frames = sequences.frames.to(next(reader.parameters()))
    before, after = (
        frames[sequences.offsets[:-1, None] + rows.long()] for rows in (times.floor(), times.ceil())
    )
    return before.lerp(after, times.frac().to(frames)[..., None])
