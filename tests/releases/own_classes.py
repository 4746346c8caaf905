"""A user's classes, which the files in each release's folder `objects` name."""

import lightning as L
import torch
from reference import labelled_sequences
from torch import nn

import lightning_rvsml as rv


class Projection(rv.Encoder):
    """Keeps neither its argument nor its random matrix where a checkpoint would find them."""

    def __init__(self, width=2):
        super().__init__()
        self._width = width

    def build(self, features, dimension):
        self._matrix, self.head = (
            torch.randn(features, self._width),
            nn.Linear(self._width, dimension),
        )

    def forward(self, sequences):
        return sequences.with_frames(self.head(sequences.frames @ self._matrix))


class Waves(nn.Linear):
    """Holds a function, so a checkpoint cannot hold its structure."""

    def __init__(self, size):
        super().__init__(3, size)
        self.wave = torch.sin

    def forward(self, padded):
        return self.wave(super().forward(padded))


class LinearWithEncoder(rv.LinearRVSML):
    def __init__(self, **options):
        super().__init__(**options)
        self.encoder, self.note = nn.Linear(1, 1), "mine"


class PlainWithWeight(rv.PlainDistance):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(2))


class Learner(L.LightningModule):
    """Trains a model between parameters of its own, and keeps it as a hyperparameter."""

    def __init__(self, front):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.before, self.front = nn.Parameter(torch.ones(3)), front
        self.after = nn.Linear(1, 1)

    def training_step(self, batch, batch_idx):
        xs = [torch.from_numpy(x) * self.before for x in labelled_sequences(3, 1)[0]]
        return self.after(self.front(xs).frames[:, :1]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)

    def train_dataloader(self):
        return torch.utils.data.DataLoader([0, 1])
