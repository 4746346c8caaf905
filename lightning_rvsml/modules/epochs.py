"""Lets the model choose how long to train, where the user has not."""

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_rvsml.modules.base import SequenceModel


class DefaultEpochs(Callback):
    """Replaces the Trainer's `max_epochs` once the size of the data is known."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and isinstance(pl_module, SequenceModel):
            trainer.fit_loop.max_epochs = pl_module._default_epochs()
