"""Where DataModules work around Lightning, each with its reason."""

import signal
from collections.abc import Iterator
from functools import partial
from typing import Any

from lightning.pytorch import LightningDataModule, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.utils.data import Dataset, DistributedSampler


def hide_validation(data: LightningDataModule, hidden: bool) -> None:
    """Hide or restore a DataModule's `val_dataloader`.

    Lightning warns of an empty list of loaders, unless the hook looks as if it were its own.
    """
    vars(data).pop("val_dataloader", None)
    if hidden:
        hook: Any = partial(list)
        vars(data)["val_dataloader"] = hook
        vars(hook)["__wrapped__"] = LightningDataModule.val_dataloader


class ResumingSampler(DistributedSampler[int]):
    """An order that depends on the seed and the epoch alone, and goes on where a run stopped."""

    def __init__(
        self, data: Dataset[Any], trainer: Trainer, batch_size: int, shuffle: bool, seed: int
    ) -> None:
        super().__init__(data, trainer.world_size, trainer.global_rank, shuffle, seed)
        epochs: Any = trainer.fit_loop.epoch_progress.current
        batches: Any = trainer.fit_loop.epoch_loop.batch_progress.current
        # On a resume, Lightning starts the loader before it tells the sampler the epoch.
        self.epoch = self._first_epoch = epochs.processed
        self._done = batches.processed * batch_size if epochs.started > epochs.processed else 0

    def __iter__(self) -> Iterator[int]:
        order = list(super().__iter__())
        # Lightning counts on from the batch where it stopped, but reads the loader from its start.
        return iter(order[self._done if self.epoch == self._first_epoch else 0 :] or order)


def fail_if_terminated(exception: BaseException) -> None:
    """Give SIGTERM a failing exit status. Lightning's is 0, as if the fit had finished."""
    if isinstance(exception, SIGTERMException):
        exception.code = 128 + signal.SIGTERM
