"""The two ways in which a model goes through Lightning's training loop."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_rvsml.data.split import Batch
from lightning_rvsml.errors import check_number
from lightning_rvsml.modules.random_state import restore_random_state, save_random_state

_WARM_UP = 0.1  # of all steps


class FitsInSetup(LightningModule):
    """Does its work in `setup`, and then takes one empty step."""

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        # Without an optimizer step Lightning saves no checkpoint, and DDP needs a parameter.
        self.placeholder = nn.Parameter(torch.zeros(()))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.placeholder])

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        self.optimizers().step()  # type: ignore[union-attr]
        self.trainer.should_stop = True


class FitsByGradient(LightningModule):
    """AdamW, at a rate that rises to `lr` for a tenth of the steps and then falls to 0."""

    lr: float
    weight_decay: float
    _random_state: Sequence[list[Tensor]] = ()

    def _set_rates(self, lr: float, weight_decay: float) -> None:
        check_number("lr", lr)
        check_number("weight_decay", weight_decay, allow_zero=True)
        self.lr, self.weight_decay = lr, weight_decay

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), self.lr, weight_decay=self.weight_decay)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # Not a scheduler: counting the steps in configure_optimizers would start the loader
        # before a resumed run knows its epoch.
        step, steps = self.global_step, self.trainer.estimated_stepping_batches
        if 0 < steps < math.inf and not self.trainer.lr_scheduler_configs:
            rising = min(1.0, (step + 1) / (_WARM_UP * steps + 1))
            for group in self.trainer.optimizers[0].param_groups:
                group["lr"] = self.lr * rising * (1 + math.cos(math.pi * step / steps)) / 2

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "optimizer_states" in checkpoint:
            checkpoint["rvsml"]["random_state"] = save_random_state(self.device)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self._trainer is not None and self._trainer.state.fn == "fit":
            self._random_state = checkpoint.get("rvsml", {}).get("random_state", ())

    def on_train_start(self) -> None:
        restore_random_state(self._random_state, self.device)
        self._random_state = ()

    def _log_mean(self, name: str, value: Tensor, batch: Batch) -> None:
        self.log(
            name,
            value,
            on_step=False,
            on_epoch=True,
            batch_size=len(batch),
            sync_dist=True,
            prog_bar=name == "train/loss",
        )
