"""Nearest-neighbour scores for a LightningModule that is not of this package."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule, Trainer

from lightning_rvsml.core.errors import InputError, check_count, warn
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.encoders.base import evaluating
from lightning_rvsml.encoders.embedder import Encode
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.evaluation import Evaluation, evaluate
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.own_sequences import OwnSequences
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.scoring import gallery_for, own_sequences, score_names, warn_of_absent
from lightning_rvsml.training.scoring_callback import ScoringCallback
from lightning_rvsml.training.settings import restore

_CLEAN = "as gallery="


class KNNEvaluation(ScoringCallback):
    """Logs `val/` and `test/` `accuracy` and `map` for any module that encodes sequences.

    The validation and test sequences search the training sequences. A module without a
    validation loop is scored when a training epoch ends. A stage without data logs nothing.

    Your loaders are encoded batch by batch, and only the encodings are kept. A batch is
    (inputs, labels), perhaps followed by lengths or a mask, and its frames may have any shape.

    Args:
        data: The DataModule to score. By default the Trainer's DataModule or loaders.
        encode: By default the module's own `encode` method. It takes a batch's inputs as your
            loader gives them, or `Sequences` from a DataModule of this package. If it has a
            parameter for the lengths or a mask, it gets that too. It returns `Sequences`, a list, a
            `PackedSequence`, a `(padded, lengths)` pair, or a padded tensor of the same frames.
        measure: How encoded sequences are compared.
        k: How many neighbours vote on a label.
        gallery: A loader of the training sequences without augmentation. By default it is the
            DataModule's `gallery_dataloader()`, or else the training loader.
        unpack: Turns a batch of another form, such as a dict, into one of the usual.
        ignore_index: The label of sequences in your loaders that have no class, and are left out.

    Attributes:
        report: The latest `Evaluation`, of the first loader, or None. Other callbacks can read it
            from `on_validation_end` and `on_test_end`.
        gallery: The set that was searched for `report`; of encodings, for your own loaders.
        queries: The set that was scored in `report`.
        classes: The labels that the class indices in `report`, `gallery` and `queries` stand for.
    """

    def __init__(
        self,
        *,
        data: LightningDataModule | None = None,
        encode: Callable[..., Any] | None = None,
        measure: Measure = DTW(),
        k: int = 1,
        gallery: Any = None,
        unpack: Callable[[Any], Any] | None = None,
        ignore_index: int = -100,
    ) -> None:
        check_count("k", k)
        super().__init__(data, encode, gallery, unpack, ignore_index)
        self.k = k
        self.measure = restore(measure, Measure, name="measure", example="DTW()")
        self.report: Evaluation | None = None
        self.gallery: SequenceSet | None = None
        self.queries: SequenceSet | None = None
        self.classes: list[Label] = []

    def evaluations(
        self, trainer: Trainer, module: LightningModule, stage: str
    ) -> list[Evaluation]:
        """Score each loader of "val" or "test", without logging. Every rank must call this."""
        data, encode = self._own_data(trainer), self._encoder(trainer, module)
        if data is None:
            return list(self._of_loaders(trainer, module, stage))
        if stage not in data.splits or (stage == "val" and _may_be_seen(trainer, data)):
            return []
        edited, ranks = _edited_gallery(module), workarounds.ranks_of(trainer)
        function: Encode = encode
        if isinstance(module, SequenceModel) and module.front and self.encode is None:
            data, function = data.through(module.front), module.embedder.evaluated
        gallery, queries = gallery_for(stage, data, edited), data.split(stage)
        options = self.k, ranks, own_sequences(stage, data, gallery, edited), module.device
        with evaluating(module):
            return [evaluate(function, self.measure, gallery, queries, *options)]

    def _prepare(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if (data := self._own_data(trainer)) is None:
            return
        if stage != "test" and _may_be_seen(trainer, data):
            warn(
                "KNNEvaluation logs no validation scores, since a part of train= would flatter a "
                "module whose own loader holds it too. Give the data val=, or set its val_fraction."
            )
        gallery_for("test", data, _edited_gallery(module))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._own_data(trainer) is None:  # refuse now, not after an epoch of training
            self._clean_loader(trainer, pl_module)

    def _run(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        found = self.evaluations(trainer, module, stage)
        self.report = self.gallery = self.queries = None
        for loader, one in enumerate(found):
            workarounds.log_shared(module, score_names(stage, one.scores(), loader, len(found)))
        for one in found[:1]:
            self.report, self.gallery, self.queries = one, one.gallery, one.queries
            self.classes = one.gallery.classes

    def _clean_loader(self, trainer: Trainer, module: LightningModule) -> Any:
        loader, is_clean = self._training_loader(trainer)
        if loader is None:
            raise InputError(
                f"KNNEvaluation finds no loader of the training sequences. Give one {_CLEAN}."
            )
        if not is_clean:
            self._encoder(trainer, module).check_not_random(loader, _CLEAN)
        return loader

    def _of_loaders(
        self, trainer: Trainer, module: LightningModule, stage: str
    ) -> Iterator[Evaluation]:
        if not (loaders := self._loaders(trainer, stage)):
            return
        encoder = self._encoder(trainer, module)
        gallery, checksums = encoder.read(self._clean_loader(trainer, module))
        members = {checksum: member for member, checksum in enumerate(checksums)}
        for number, loader in enumerate(loaders):
            queries, checksums = encoder.read(loader, number)
            queries, own = queries.relabelled(gallery.classes), None
            if absent := queries.classes[len(gallery.classes) :]:
                warn_of_absent(absent, stage)
            searched = replace(gallery, classes=queries.classes)
            if members.keys() & checksums:  # rounding must not keep a query from being recognised
                pairs = zip(queries.source, checksums, strict=True)
                alike = [gallery.source[members[c]] if c in members else x for x, c in pairs]
                queries, own = replace(queries, source=Sequences(alike)), OwnSequences(searched)
            options = self.k, workarounds.ranks_of(trainer), own, module.device
            yield evaluate(lambda encoded: encoded, self.measure, searched, queries, *options)


def _edited_gallery(module: LightningModule) -> Gallery | None:
    """Give the gallery of a model of ours, if `enroll` or `forget` has changed it."""
    return (
        module.gallery if isinstance(module, SequenceModel) and module.gallery.is_edited else None
    )


def _may_be_seen(trainer: Trainer, data: BaseDataModule) -> bool:
    """Tell whether the module's own loader may hold validation data that we held out unasked."""
    unasked = data.val_fraction is None and getattr(data, "val", False) is None
    return unasked and "val" in data.splits and data is not workarounds.datamodule_of(trainer)
