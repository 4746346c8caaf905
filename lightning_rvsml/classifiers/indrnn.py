"""The independently recurrent network (Li, Li, Cook, Zhu and Gao, CVPR 2018)."""

from itertools import pairwise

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
from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.base import Objective
from lightning_rvsml.training.optimizer import checked_rates
from lightning_rvsml.training.virtual.base import Targets

_LARGEST_GAIN = 5.0  # of a unit's memory over a whole sequence


class IndRNN(Classifier):
    """Stacked layers of h[t] = relu(norm(W x[t]) + u * h[t - 1]), read at the last step.

    Args:
        rvsml: A model whose encoding replaces the raw frames. Unless it is fitted, it is fitted
            first, on the same data.
        rvsml_epochs: How long that takes. By default the model chooses.
        l2_normalize: Scale each raw or encoded frame to length 1.
        normalize: Then "none", "center", "rescale" or "standardize".
        width: Units in each layer.
        depth: Layers.
        length: Each sequence is resampled to this many frames.
        dropout: After each layer, with one mask for all time steps.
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
        width: int = 128,
        depth: int = 3,
        length: int = 20,
        dropout: float = 0.25,
        lr: float = 3e-3,
        weight_decay: float = 0.01,
        keep_gallery: bool = True,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            _Network(width, depth, length, dropout),
            rvsml=rvsml,
            rvsml_epochs=rvsml_epochs,
            l2_normalize=l2_normalize,
            normalize=normalize,
            keep_gallery=keep_gallery,
            class_weight=class_weight,
            front=front,
        )
        self.width, self.depth, self.length, self.dropout = width, depth, length, dropout
        self.lr, self.weight_decay = checked_rates(lr, weight_decay)
        check_count("depth", depth)
        check_settings(width, length, dropout, shortest=2)
        self._record_settings()

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> Objective:
        return cross_entropy_loss

    def default_epochs(self, data: TrainingData) -> int:
        return default_epochs(data.steps_per_epoch())


class _Network(LogitEncoder):
    def __init__(self, width: int, depth: int, length: int, dropout: float) -> None:
        super().__init__()
        self.width, self.depth, self.length, self.dropout = width, depth, length, dropout

    def build(self, features: int, dimension: int) -> None:
        bound = _LARGEST_GAIN ** (1 / self.length)
        sizes = pairwise([features, *[self.width] * self.depth])
        # The last layer starts with long memories, since only its last step is read.
        self.layers = nn.ModuleList(
            _Layer(*size, bound, shortest=1 / bound if n == self.depth else 0.0)
            for n, size in enumerate(sizes, 1)
        )
        self.output = nn.Linear(self.width, dimension)

    def logits(self, sequences: Sequences) -> Tensor:
        states = resampled(sequences, self.length, self.output).transpose(0, 1)
        for layer in self.layers:
            states = layer(states)
            states = states * dropout(torch.ones_like(states[0]), self.dropout, self.training)
        return self.output(states[-1])


class _Layer(nn.Module):
    def __init__(self, inputs: int, width: int, bound: float, shortest: float) -> None:
        super().__init__()
        self.input, self.norm = nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width)
        self.recurrence = nn.Parameter(torch.empty(width).uniform_(shortest, bound))
        self.bound = bound

    def forward(self, frames: Tensor) -> Tensor:
        """Run the recurrence along (length, sequences, features) frames."""
        if self.training:
            self.recurrence.data.clamp_(-self.bound, self.bound)
        drives = self.norm(self.input(frames).flatten(0, 1)).unflatten(0, frames.shape[:2])
        states = [torch.zeros_like(drives[0])]
        for drive in drives:
            states.append(drive.addcmul(self.recurrence, states[-1]).relu_())
        return torch.stack(states[1:])
