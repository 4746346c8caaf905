"""The ensemble of temporal sliding LSTMs (Lee, Kim, Kang and Lee, ICCV 2017)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout

from lightning_rvsml.classifiers.base import Classifier
from lightning_rvsml.classifiers.recurrent import (
    LogitEncoder,
    check_settings,
    cross_entropy_loss,
    default_epochs,
    resampled,
)
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.base import Objective
from lightning_rvsml.training.optimizer import checked_rates
from lightning_rvsml.training.virtual.base import Targets

# The short-, medium- and long-term parts, then the pose. Each network is (windows, lag): it reads
# the differences of frames `lag` apart, or the frames themselves for a lag of 0.
_PARTS = [[(5, 1)], [(2, 1), (2, 3)], [(1, 1), (1, 3), (1, 5)], [(2, 0)]]


class TSLSTM(Classifier):
    """LSTMs on short, medium and long windows of the motion, and on the frames themselves.

    Each of those four parts gives class probabilities, and their geometric mean decides.

    Args:
        rvsml: A model whose encoding replaces the raw frames. Unless it is fitted, it is fitted
            first, on the same data.
        rvsml_epochs: How long that takes. By default the model chooses.
        l2_normalize: Scale each raw or encoded frame to length 1.
        normalize: Then "none", "center", "rescale" or "standardize".
        width: Units in each LSTM.
        length: Each sequence is resampled to this many frames.
        dropout: On the pooled outputs of the LSTMs.
        lr: AdamW's highest rate. It rises for a tenth of the steps and then falls to 0.
        weight_decay: AdamW's weight decay.
        keep_gallery: Store the training sequences in checkpoints. Predicting does not need them.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.
    """

    def __init__(
        self,
        *,
        rvsml: SequenceModel | None = None,
        rvsml_epochs: int | None = None,
        l2_normalize: bool = False,
        normalize: Normalization = "standardize",
        width: int = 64,
        length: int = 21,
        dropout: float = 0.5,
        lr: float = 3e-3,
        weight_decay: float = 0.01,
        keep_gallery: bool = True,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            _Network(width, length, dropout),
            rvsml=rvsml,
            rvsml_epochs=rvsml_epochs,
            l2_normalize=l2_normalize,
            normalize=normalize,
            keep_gallery=keep_gallery,
            class_weight=class_weight,
            front=front,
        )
        self.width, self.length, self.dropout = width, length, dropout
        self.lr, self.weight_decay = checked_rates(lr, weight_decay)
        check_settings(width, length, dropout, shortest=6)
        self._record_settings()

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> Objective:
        return cross_entropy_loss

    def default_epochs(self, data: TrainingData) -> int:
        return default_epochs(data.steps_per_epoch())


class _Network(LogitEncoder):
    def __init__(self, width: int, length: int, dropout: float) -> None:
        super().__init__()
        self.width, self.length, self.dropout = width, length, dropout

    def build(self, features: int, dimension: int) -> None:
        self.parts = nn.ModuleList(
            nn.ModuleList(_SlidingLSTM(features, self.width, *network) for network in part)
            for part in _PARTS
        )
        self.output = nn.ModuleList(
            nn.Linear(self.width * sum(windows for windows, _ in part), dimension)
            for part in _PARTS
        )

    def logits(self, sequences: Sequences) -> Tensor:
        """Compute the logarithm of the parts' geometric mean, which a softmax then normalises."""
        frames, logs = resampled(sequences, self.length, self.output), []
        for part, output in zip(self.parts, self.output.children(), strict=True):
            pooled = torch.cat([network(frames) for network in part.children()], 1)
            logs.append(output(dropout(pooled, self.dropout, self.training)).log_softmax(1))
        return torch.stack(logs).mean(0)


class _SlidingLSTM(nn.Module):
    """An LSTM of its own for each window, with its outputs averaged over that window."""

    def __init__(self, features: int, width: int, windows: int, lag: int) -> None:
        super().__init__()
        self.lstms = nn.ModuleList(
            nn.LSTM(features, width, batch_first=True) for _ in range(windows)
        )
        self.lag = lag

    def forward(self, frames: Tensor) -> Tensor:
        if self.lag:
            frames = frames[:, self.lag :] - frames[:, : -self.lag]
        windows = zip(self.lstms, frames.tensor_split(len(self.lstms), 1), strict=True)
        with torch.autocast("cpu", enabled=False):  # most CPUs have no half-precision LSTM
            return torch.cat([lstm(window)[0].mean(1) for lstm, window in windows], 1)
