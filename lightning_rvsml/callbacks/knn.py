"""Nearest-neighbour scores for a LightningModule that is not of this package."""

import warnings
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from lightning_rvsml.data.arrays import SequenceDataModule
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.split import Split
from lightning_rvsml.errors import InputError, check_count
from lightning_rvsml.evaluation import Report, evaluate, evaluating
from lightning_rvsml.labels import Label
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.sequences import Sequences, as_sequences
from lightning_rvsml.settings import restore

_GALLERIES = {"val": "val_gallery", "test": "gallery"}


class KNNEvaluation(Callback):
    """Logs `val/` and `test/` `accuracy` and `map` for any module that encodes sequences.

    The validation and test sequences search the training sequences. A module without a
    validation loop is scored when a training epoch ends. A stage without data logs nothing.

    Args:
        data: The sequences to score, so that the module can keep loaders of its own. By default
            the Trainer's DataModule, which must then be one of this package.
        encode: Takes `Sequences`, on the module's device and in its dtype. Returns `Sequences`,
            a list, a `PackedSequence`, a `(padded, lengths)` pair, or a padded tensor if the
            lengths do not change. By default the module's own `encode` method.
        measure: How encoded sequences are compared.
        k: How many neighbours vote on a label.

    Attributes:
        report: The latest outcome for each query, or None. Other callbacks can read it from
            `on_validation_end` and `on_test_end`.
        gallery: The split that was searched for `report`.
        queries: The split that was scored in `report`.
        classes: The labels that the class indices in those three stand for.
    """

    def __init__(
        self,
        *,
        data: BaseDataModule | None = None,
        encode: Callable[[Sequences], Any] | None = None,
        measure: Measure = DTW(),
        k: int = 1,
    ) -> None:
        check_count("k", k)
        self.data, self.encode, self.k = data, encode, k
        self.measure = restore(measure, Measure, name="measure", example="DTW()")  # type: ignore[type-abstract, unused-ignore]
        self.report: Report | None = None
        self.gallery: Split | None = None
        self.queries: Split | None = None
        self.classes: list[Label] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "predict":
            return
        self._encoder(pl_module)  # refuse now, not after an epoch of training
        data = self._source(trainer)
        if data is not getattr(trainer, "datamodule", None):
            if trainer.local_rank == 0:
                data.prepare_data()
            trainer.strategy.barrier()
            data.setup(stage)
            if stage == "fit":
                _warn_if_validation_may_be_seen(data)
        data.split("gallery")

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        due = (trainer.current_epoch + 1) % (trainer.check_val_every_n_epoch or 1) == 0
        if due and trainer.limit_val_batches and not trainer.enable_validation:
            self._score(trainer, pl_module, "val")

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._score(trainer, pl_module, "val")

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._score(trainer, pl_module, "test")

    def _source(self, trainer: Trainer) -> BaseDataModule:
        data = getattr(trainer, "datamodule", None) if self.data is None else self.data
        if not isinstance(data, BaseDataModule):
            raise InputError(
                "KNNEvaluation needs whole sets of sequences, not only loaders. Give it "
                "data=SequenceDataModule(train=(sequences, labels), val=(sequences, labels))."
            )
        return data

    def _encoder(self, module: LightningModule) -> Callable[[Sequences], Any]:
        encode = getattr(module, "encode", None) if self.encode is None else self.encode
        if not callable(encode):
            raise InputError(
                f"KNNEvaluation cannot encode with {type(module).__name__}. Add a method "
                "encode(self, sequences) to it, or pass a function as encode=."
            )
        return encode

    def _score(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        data, encoder = self._source(trainer), self._encoder(module)
        if stage not in data.splits:
            self.report = self.gallery = self.queries = None
            return

        def encode(sequences: Sequences) -> Sequences:
            with trainer.precision_plugin.forward_context():
                output = encoder(sequences.to(module.device, module.dtype))
            return _as_encoded(output, sequences)

        gallery, queries = data.split(_GALLERIES[stage]), data.split(stage)
        with evaluating(module):
            self.report = evaluate(encode, self.measure, gallery, queries, self.k)
        self.gallery, self.queries, self.classes = gallery, queries, data.classes
        for name, value in self.report.scores().items():
            # Every rank holds the same value; syncing it only spares Lightning's warning.
            module.log(f"{stage}/{name}", value, prog_bar=True, batch_size=1, sync_dist=True)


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


def _warn_if_validation_may_be_seen(data: BaseDataModule) -> None:
    if isinstance(data, SequenceDataModule) and data.val is None and data.val_fraction is None:
        warnings.warn(
            "KNNEvaluation validates on a part of train=, which flatters a module whose own loader "
            "holds those sequences too. Give the data val=, or set its val_fraction.",
            stacklevel=2,
        )
