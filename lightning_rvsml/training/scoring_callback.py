"""What the callbacks that score any module share: finding its data and its encoding."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences, as_sequences, moved
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.encoders.embedder import Embedder, Encode
from lightning_rvsml.training import workarounds


class ScoringCallback(Callback, ABC):
    """Calls `_run` after each validation and test, or each epoch of a module without a loop."""

    _data_example = "train=(sequences, labels), val=(sequences, labels)"

    def __init__(
        self, data: BaseDataModule | None, encode: Callable[[Sequences], Any] | None
    ) -> None:
        self.data, self.encode = data, encode

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "predict":
            return
        self._encoder(trainer, pl_module)  # refuse now, not after an epoch of training
        data = self._data(trainer)
        if data is not workarounds.datamodule_of(trainer):
            if trainer.local_rank == 0:
                data.prepare_data()
            trainer.strategy.barrier()
            data.setup(stage)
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

    def _data(self, trainer: Trainer) -> BaseDataModule:
        data = workarounds.datamodule_of(trainer) if self.data is None else self.data
        if not isinstance(data, BaseDataModule):
            raise InputError(
                f"{type(self).__name__} needs whole sets of sequences, not only loaders. Give it "
                f"data=SequenceDataModule({self._data_example})."
            )
        return data

    def _encoder(self, trainer: Trainer, module: LightningModule) -> Encode:
        encoder = getattr(module, "encode", None) if self.encode is None else self.encode
        if not callable(encoder):
            raise InputError(
                f"{type(self).__name__} cannot encode with {type(module).__name__}. Add a method "
                "encode(self, sequences) to it, or pass a function as encode=."
            )
        # Our models cast and move their own input.
        ours = isinstance(getattr(module, "embedder", None), Embedder)

        def encode(sequences: Sequences) -> Sequences:
            given = sequences if ours else sequences.to(module.dtype)
            with trainer.precision_plugin.forward_context():
                output = encoder(given if ours and not self.encode else moved(given, module.device))
            return _as_encoded(output, sequences)

        return encode


def _as_encoded(output: Any, given: Sequences) -> Sequences:
    if isinstance(output, Tensor):
        # Without lengths, what the network made of the padding would count as frames.
        count, longest = len(given), int(given.lengths.max())
        if output.ndim != 3 or output.shape[:2] != (count, longest):
            raise InputError(
                f"encode returned the shape {tuple(output.shape)} for {count} sequences of up to "
                f"{longest} frames. Return ({count}, {longest}, features) or, if the lengths "
                "change, a (padded, lengths) pair."
            )
        output = output, given.lengths
    encoded = output if isinstance(output, Sequences) else as_sequences(output, name="encoded")
    if len(encoded) != len(given):
        raise InputError(
            f"encode returned {len(encoded)} sequences for {len(given)}. Return one for each."
        )
    return encoded
