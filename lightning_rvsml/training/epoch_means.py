"""Means over an epoch. Calling `log` at every step would slow a small network by a tenth."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torchmetrics import Metric

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.ranks import Ranks
from lightning_rvsml.encoders.embedder import DIVERGED
from lightning_rvsml.measures.gpu.switch import uses_kernels


class EpochMeans:
    """Gives Lightning a metric for each name, which it computes however the epoch ends."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._means: dict[str, _Mean] = {}

    def log(self, model: LightningModule, values: dict[str, Tensor], weight: int) -> None:
        """Add a batch's means, counted `weight` times, to the epoch's "train/<name>" metrics."""
        for name, value in values.items():
            if name not in self._means:
                self._means[name] = _Mean(self._ranks).to(value.device)
            mean = self._means[name]
            starts_epoch = not mean.update_called
            mean.update(value.detach(), weight)
            # Again at the end, or Lightning would keep a mean that it computed in mid-epoch.
            if starts_epoch or model.trainer.is_last_batch:
                model.log(
                    f"train/{name}",
                    mean,
                    prog_bar=name == "loss",
                    on_step=False,
                    on_epoch=True,
                    metric_attribute=name,
                )


class _Mean(Metric):
    """A weighted mean over this fit's ranks only, whatever other process group exists."""

    total: Tensor
    weight: Tensor

    def __init__(self, ranks: Ranks) -> None:
        super().__init__(sync_on_compute=False)
        self._ranks = ranks
        self.add_state("total", torch.zeros(()))
        self.add_state("weight", torch.zeros((), dtype=torch.int64))

    def update(self, value: Tensor, weight: int) -> None:
        self.total = torch.add(self.total.to(value.device), value, alpha=weight)
        self.weight.add_(weight)

    def compute(self) -> Tensor:
        sums = torch.tensor([float(self.total), float(self.weight)], dtype=torch.float64)
        total, weight = self._ranks.sum(sums)
        if not total.isfinite() and uses_kernels(self.total.device):  # no step has looked
            raise InputError(f"The model's loss is NaN or inf. {DIVERGED}")
        return (total / weight).to(self.total.dtype)
