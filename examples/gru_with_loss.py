"""Train your own GRU, on your own loaders, with RVSMLLoss, and score it with KNNEvaluation."""

import lightning as L
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import lightning_rvsml as rv
from lightning_rvsml.callbacks import KNNEvaluation
from lightning_rvsml.data import JapaneseVowels

Batch = tuple[Tensor, Tensor, Tensor]


class SpeakerGRU(L.LightningModule):
    def __init__(self, features: int, speakers: int) -> None:
        super().__init__()
        self.loss = rv.RVSMLLoss(speakers, measure=rv.DTW(), push=1)
        self.gru = nn.GRU(features, 64, batch_first=True)
        self.head = nn.Linear(64, self.loss.dimension)

    def forward(self, padded: Tensor) -> Tensor:
        return normalize(self.head(self.gru(padded)[0]), dim=2)

    def encode(self, sequences: rv.Sequences) -> Tensor:
        """What KNNEvaluation calls."""
        return self(sequences.padded())

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        padded, labels, lengths = batch
        return self.loss(self(padded), labels, lengths, aligned=self.current_epoch >= 3)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)


def collate(samples: list[tuple[Tensor, Tensor]]) -> Batch:
    sequences, labels = zip(*samples, strict=True)
    lengths = torch.tensor([len(sequence) for sequence in sequences])
    return pad_sequence(list(sequences), batch_first=True), torch.stack(labels), lengths


def main() -> dict[str, float]:
    L.seed_everything(0)
    vowels = JapaneseVowels(val_fraction=0.3)
    vowels.setup()
    train, val = ((list(s.sequences()), s.labels) for s in map(vowels.split, ["train", "val"]))

    loader = DataLoader(list(zip(*train, strict=True)), 32, shuffle=True, collate_fn=collate)
    scoring = KNNEvaluation(data=rv.SequenceDataModule(train=train, val=val), measure=rv.DTW())
    trainer = L.Trainer(
        max_epochs=15, callbacks=[scoring], logger=False, enable_checkpointing=False
    )
    trainer.fit(SpeakerGRU(features=12, speakers=9), loader)
    return {name: float(value) for name, value in trainer.callback_metrics.items()}


if __name__ == "__main__":
    print(main())
