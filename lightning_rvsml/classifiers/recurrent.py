"""What the recurrent classifiers share: resampling to one length, and their loss."""

import math
from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lightning_rvsml.core.errors import InputError, check_count, check_number
from lightning_rvsml.core.sequence_set import Batch
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.embedder import Embedder, check_encoded
from lightning_rvsml.training.objectives.base import Progress

_DEFAULT_STEPS = 600
_FEWEST_EPOCHS = 10


class LogitEncoder(Encoder):
    """Encodes a sequence as one frame of class probabilities."""

    gives_scores = True

    @abstractmethod
    def logits(self, sequences: Sequences) -> Tensor:
        """Compute (sequences, classes) logits."""

    def forward(self, sequences: Sequences) -> Sequences:
        return Sequences.from_frames(self.logits(sequences).softmax(1), [1] * len(sequences))


def cross_entropy_loss(embedder: Embedder, batch: Batch, progress: Progress) -> dict[str, Tensor]:
    """Compute the objective of an embedder that has a `LogitEncoder`."""
    assert isinstance(embedder.encoder, LogitEncoder)
    logits = embedder.encoder.logits(embedder.normalize(batch.sequences))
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
    """Take a frame from each of `length` equal segments: while `reader` trains, a random one."""
    within = torch.rand(len(sequences), length) if reader.training else 0.5
    last = sequences.lengths[:, None] - 1
    times = (torch.arange(length) + within).double() / length * last
    frames = sequences.frames.to(next(reader.parameters()))
    before, after = (
        frames[sequences.offsets[:-1, None] + rows.long()] for rows in (times.floor(), times.ceil())
    )
    return before.lerp(after, times.frac().to(frames)[..., None])
