"""What the recurrent classifiers share: resampling to one length, and training."""

import math
from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from lightning_rvsml.classifiers.base import Classifier
from lightning_rvsml.data.split import Batch, Split
from lightning_rvsml.errors import InputError, check_count, check_number
from lightning_rvsml.evaluation import check_encoded
from lightning_rvsml.modules.stepping import FitsByGradient
from lightning_rvsml.sequences import Sequences

_DEFAULT_STEPS = 600
_FEWEST_EPOCHS = 10


class RecurrentClassifier(Classifier, FitsByGradient):
    """Reads one frame from each of `length` equal segments: in training a random one."""

    width: int
    length: int
    dropout: float
    output: nn.Module

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        logits = self._logits(self._resampled(self._prepare(batch.sequences)))
        loss = cross_entropy(logits, self._labels[batch.indices].to(self.device))
        if not loss.isfinite():
            check_encoded(Sequences.from_frames(logits, [1] * len(batch)), batch.indices)
        self._log_mean("train/loss", loss, batch)
        return loss

    @abstractmethod
    def _logits(self, frames: Tensor) -> Tensor:
        """(sequences, classes) from (sequences, length, features)."""

    def _check_settings(self, *, shortest: int) -> None:
        check_count("width", self.width)
        check_count("length", self.length, minimum=shortest)
        check_number("dropout", self.dropout, allow_zero=True)
        if self.dropout >= 1:
            raise InputError(f"dropout must be below 1, not {self.dropout!r}.")

    def _start_learning(self, train: Split) -> None:
        self._labels = train.labels

    def _default_epochs(self) -> int:
        return max(math.ceil(_DEFAULT_STEPS / self._steps_per_epoch()), _FEWEST_EPOCHS)

    def _scores(self, normalized: Sequences) -> Tensor:
        return self._logits(self._resampled(normalized)).softmax(1)

    def _resampled(self, sequences: Sequences) -> Tensor:
        within = torch.rand(len(sequences), self.length) if self.training else 0.5
        last = sequences.lengths[:, None] - 1
        times = (torch.arange(self.length) + within).double() / self.length * last
        frames = sequences.frames.to(next(self.output.parameters()).dtype)
        before, after = (
            frames[sequences.offsets[:-1, None] + rows.long()]
            for rows in (times.floor(), times.ceil())
        )
        return before.lerp(after, times.frac().to(frames)[..., None])
