"""Use a trained model as a frozen front end, inside a module with a checkpoint of its own."""

from pathlib import Path
from typing import Any

import lightning as L
import torch
from torch import Tensor, nn

import lightning_rvsml as rv
from lightning_rvsml.data import JapaneseVowels


class PooledClassifier(L.LightningModule):
    def __init__(self, dimension: int, classes: int) -> None:
        super().__init__()
        self.save_hyperparameters()
        # An unfitted twin of the trained model, which any state dict fills in.
        self.front = rv.LinearRVSML().freeze()
        self.head = nn.Linear(dimension, classes)

    def forward(self, sequences: rv.Sequences) -> Tensor:
        return self.head(torch.stack([frames.mean(0) for frames in self.front(sequences)]))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return nn.functional.cross_entropy(self(batch.sequences), batch.labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.head.parameters(), lr=0.2)


def main() -> dict[str, float]:
    L.seed_everything(0)
    data = JapaneseVowels(val_fraction=0.3)
    trainer = L.Trainer(max_epochs=5, logger=False, enable_checkpointing=False)
    trainer.fit(rv.LinearRVSML(), data)
    trainer.save_checkpoint("front.ckpt")

    host = PooledClassifier(dimension=36, classes=9)
    host.front.load_state_dict(rv.load("front.ckpt").state_dict())
    trainer = L.Trainer(max_epochs=10, logger=False, enable_checkpointing=False)
    trainer.fit(host, data.train_dataloader())
    trainer.save_checkpoint("host.ckpt")

    Path("front.ckpt").unlink()  # the host's checkpoint holds all of it
    loaded = PooledClassifier.load_from_checkpoint("host.ckpt", map_location="cpu")
    val = data.split("val")
    right = loaded(val.sequences()).argmax(1) == val.labels
    print("The front end still predicts speakers:", loaded.front.predict(val.sequences()[:5]))
    return {"val/accuracy": float(right.float().mean())}


if __name__ == "__main__":
    print(main())
