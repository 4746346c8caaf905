"""What the callbacks that score any module share: finding its data and its encoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.encoding import ModuleEncoder
from lightning_rvsml.training.loader_reading import check_repeatable, gallery_loader


class ScoringCallback(Callback, ABC):
    """Calls `_run` after each validation and test, or each epoch of a module without a loop.

    The arguments are as in `KNNEvaluation`.
    """

    def __init__(
        self,
        data: LightningDataModule | None,
        encode: Callable[..., Any] | None,
        gallery: Any = None,
        unpack: Callable[[Any], Any] | None = None,
        ignore_index: int = -100,
    ) -> None:
        self.data, self.encode, self.gallery_loader, self.unpack = data, encode, gallery, unpack
        self.ignore_index = ignore_index
        # A Trainer forgets the loader of a fit once it tests.
        self._trained_on: tuple[Any, Any, bool] = None, None, False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "predict":
            return
        self._encoder(trainer, pl_module)  # refuse now, not after an epoch of training
        if self.data is not None and self.data is not workarounds.datamodule_of(trainer):
            if trainer.local_rank == 0:
                self.data.prepare_data()
            trainer.strategy.barrier()
            self.data.setup(stage)
        self._prepare(trainer, pl_module, stage)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        due = (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1) == 0
        data = workarounds.datamodule_of(trainer)
        possible = not isinstance(data, BaseDataModule) or "val" in data.splits
        if due and possible and trainer.limit_val_batches and not trainer.enable_validation:
            self._run(trainer, pl_module, "val")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._run(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run(trainer, pl_module, "test")

    @abstractmethod
    def _prepare(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        """Raise if the data or the module lacks what `_run` needs."""

    @abstractmethod
    def _run(self, trainer: Trainer, module: LightningModule, stage: str) -> None: ...

    def _own_data(self, trainer: Trainer) -> BaseDataModule | None:
        """Give the data if it is a DataModule of this package, whose sets need no loaders."""
        data = workarounds.datamodule_of(trainer) if self.data is None else self.data
        return data if isinstance(data, BaseDataModule) else None

    def _loaders(self, trainer: Trainer, stage: str) -> list[Any]:
        """List the user's loaders of "val" or "test"."""
        if self.data is None:
            return workarounds.given_loaders(trainer, stage)
        return _loaders_of(self.data, stage)

    def _training_loader(self, trainer: Trainer) -> tuple[Any, bool]:
        """Give the loader of the training sequences or None, and whether it was given as clean.

        This may set up the data again, so get the other loaders first.
        """
        if self.gallery_loader is not None:
            check_repeatable(self.gallery_loader, "gallery")
            return self.gallery_loader, True
        stage = trainer.state.fn or "fit"
        owner = self.data or workarounds.source_of(trainer, stage)
        has_hooks = isinstance(owner, LightningDataModule | LightningModule)
        if stage != "fit" and (not has_hooks or owner is self._trained_on[0]):
            return self._trained_on[1:]
        by_stage = stage != "fit" and is_overridden("setup", owner)
        if by_stage and isinstance(owner, LightningModule):
            return None, False  # its setup may make its layers anew
        with seeded(0, gpu=False):
            if by_stage:
                owner.setup("fit")
            found = self._find_training_loader(owner, has_hooks)
            if by_stage:
                owner.setup(stage)
        if stage == "fit":
            self._trained_on = owner, *found
        return found

    def _find_training_loader(self, owner: Any, has_hooks: bool) -> tuple[Any, bool]:
        clean = gallery_loader(owner, None) if has_hooks else None
        found = workarounds.flattened(owner) if not has_hooks else [clean]
        if has_hooks and clean is None:
            found = _loaders_of(owner, "train")
        if len(found) != 1:
            return None, False
        check_repeatable(found[0], "training data")
        return found[0], clean is not None

    def _encoder(self, trainer: Trainer, module: LightningModule) -> ModuleEncoder:
        encode = getattr(module, "encode", None) if self.encode is None else self.encode
        if not callable(encode):
            raise InputError(
                f"{type(self).__name__} cannot encode with {type(module).__name__}. Add a method "
                "encode(self, sequences) to it, or pass a function as encode=."
            )
        return ModuleEncoder(trainer, module, encode, self.unpack, self.ignore_index)


def _loaders_of(owner: LightningDataModule | LightningModule, stage: str) -> list[Any]:
    hook = f"{stage}_dataloader"
    return workarounds.flattened(getattr(owner, hook)()) if is_overridden(hook, owner) else []
