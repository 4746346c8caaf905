"""Define an Encoder, here a convolution over time, and let DeepRVSML train it."""

import lightning as L
from torch import nn

import lightning_rvsml as rv
from lightning_rvsml.data import JapaneseVowels


class ConvEncoder(rv.Encoder):
    def __init__(self, *, width: int = 64) -> None:
        super().__init__()
        self.width = width  # under the argument's name, so that checkpoints store it

    def build(self, features: int, dimension: int) -> None:
        """Called once the data has told both sizes."""
        self.convolution = nn.Conv1d(features, self.width, kernel_size=3, padding=1)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(self.width, dimension))

    def forward(self, sequences: rv.Sequences) -> rv.Sequences:
        # The convolution pads with zeros too, so a sequence's batch does not change its output.
        padded = self.convolution(sequences.padded().transpose(1, 2)).transpose(1, 2)
        hidden = rv.Sequences(padded, lengths=sequences.lengths)
        return hidden.with_frames(self.head(hidden.frames))


def main() -> dict[str, float]:
    L.seed_everything(0)
    data = JapaneseVowels(val_fraction=0.3)
    model = rv.DeepRVSML(encoder=ConvEncoder(width=64), lr=0.02)
    trainer = L.Trainer(
        max_epochs=15, limit_val_batches=0, logger=False, enable_checkpointing=False
    )
    trainer.fit(model, data)
    trainer.save_checkpoint("conv_encoder.ckpt")

    loaded = rv.load("conv_encoder.ckpt")  # finds ConvEncoder, as its class is imported
    return dict(L.Trainer(logger=False).validate(loaded, data)[0])


if __name__ == "__main__":
    print(main())
