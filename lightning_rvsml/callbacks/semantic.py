"""What the zero-shot callbacks share: finding a module's data, encoding, measure and words."""

from collections.abc import Callable, Iterable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_rvsml.callbacks.knn import _as_encoded
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.split import Split
from lightning_rvsml.errors import InputError
from lightning_rvsml.evaluation import Encode
from lightning_rvsml.labels import Label
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.modules.fitted import FittedModel
from lightning_rvsml.sequences import Sequences
from lightning_rvsml.settings import restore
from lightning_rvsml.virtual.semantic import Meanings, Semantic, meanings_of


class SemanticCallback(Callback):
    """Calls `_run` after each validation and test, or each epoch of a module without a loop."""

    def __init__(
        self,
        *,
        data: BaseDataModule | None = None,
        encode: Callable[[Sequences], Any] | None = None,
        measure: Measure | None = None,
        virtual: Semantic | None = None,
    ) -> None:
        self.data, self.encode = data, encode
        self.measure = measure and restore(measure, Measure, name="measure", example="Sinkhorn()")
        self.virtual = virtual and restore(virtual, Semantic, name="virtual", example="Semantic()")

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "predict":
            return
        data = self._data(trainer)
        if data is not getattr(trainer, "datamodule", None):
            if trainer.local_rank == 0:
                data.prepare_data()
            trainer.strategy.barrier()
            data.setup(stage)
        # Refuse now, not after the training; and read the word vectors in one pass.
        self._check(data)
        self._encoder(trainer, pl_module)
        self._meanings(data, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        due = (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1) == 0
        if due and trainer.limit_val_batches and not trainer.enable_validation:
            self._run(trainer, pl_module, "val")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._run(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run(trainer, pl_module, "test")

    def _check(self, data: BaseDataModule) -> None:
        """Raise if the data lacks what `_run` needs."""

    def _run(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        raise NotImplementedError

    def _data(self, trainer: Trainer) -> BaseDataModule:
        data = getattr(trainer, "datamodule", None) if self.data is None else self.data
        if not isinstance(data, BaseDataModule):
            raise InputError(
                f"{type(self).__name__} needs the classes and their descriptions, not only "
                "loaders. Give it data=SequenceDataModule(train=..., unseen_classes=[...])."
            )
        return data

    def _encoder(self, trainer: Trainer, module: LightningModule) -> Encode:
        encoder = getattr(module, "encode", None) if self.encode is None else self.encode
        if not callable(encoder):
            raise InputError(
                f"{type(self).__name__} cannot encode with {type(module).__name__}. Add a method "
                "encode(self, sequences) to it, or pass a function as encode=."
            )
        dtype = None if isinstance(module, FittedModel) else module.dtype  # ours cast their own

        def encode(sequences: Sequences) -> Sequences:
            with trainer.precision_plugin.forward_context():
                output = encoder(sequences.to(module.device, dtype))
            return _as_encoded(output, sequences)

        return encode

    def _measure(self, module: LightningModule) -> Measure:
        own = getattr(module, "measure", None)
        return self.measure or (own if isinstance(own, Measure) else Sinkhorn())

    def _meanings(self, data: BaseDataModule, module: LightningModule) -> Meanings:
        """Of every class that has sequences in the data."""
        semantic = self.virtual or getattr(module, "virtual", None)
        if not isinstance(semantic, Semantic):
            if isinstance(module, FittedModel) and self.encode is None:
                raise InputError(
                    f"{type(self).__name__} needs a model that was trained towards words. Give it "
                    "virtual=Semantic() (--model.virtual Semantic)."
                )
            semantic = Semantic()
        descriptions, memory = data._described(), None
        if isinstance(module, FittedModel) and self.virtual is None:
            memory = module._memory
        if memory and data.word_vectors is None:
            descriptions = descriptions.with_word_vectors(memory.word_vectors)
        meanings = meanings_of(semantic, descriptions.only(_present(data, data.splits.values())))
        if memory or not semantic.center:
            return meanings.around(memory.word_center if memory else None)
        seen = descriptions.only(_present(data, [data.split("train")]))
        return meanings.around(meanings_of(semantic, seen).mean())


def _present(data: BaseDataModule, splits: Iterable[Split]) -> list[Label]:
    indices = {i for split in splits for i in split.labels.unique().tolist()}
    return [label for i, label in enumerate(data.classes) if i in indices]
