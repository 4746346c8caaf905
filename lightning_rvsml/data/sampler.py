"""The order of the training sequences."""

from collections.abc import Iterator
from typing import Any

from lightning.pytorch import Trainer
from torch.utils.data import DistributedSampler

from lightning_rvsml.data.split import Split


class ResumingSampler(DistributedSampler[int]):
    """An order that depends on the seed and the epoch alone, and goes on where a run stopped."""

    def __init__(
        self, split: Split, trainer: Trainer, batch_size: int, shuffle: bool, seed: int
    ) -> None:
        super().__init__(split, trainer.world_size, trainer.global_rank, shuffle, seed)
        epochs: Any = trainer.fit_loop.epoch_progress.current
        batches: Any = trainer.fit_loop.epoch_loop.batch_progress.current
        # On a resume, Lightning starts the loader before it tells the sampler the epoch.
        self.epoch = self._first_epoch = epochs.processed
        self._done = batches.processed * batch_size if epochs.started > epochs.processed else 0

    def __iter__(self) -> Iterator[int]:
        order = list(super().__iter__())
        # Lightning counts on from the batch where it stopped, but reads the loader from its start.
        return iter(order[self._done if self.epoch == self._first_epoch else 0 :] or order)
