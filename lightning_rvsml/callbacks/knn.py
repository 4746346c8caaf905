"""Nearest-neighbour scores for a LightningModule that is not of this package."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_rvsml.core.errors import check_count, warn
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.encoders.base import evaluating
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.evaluation import Evaluation, evaluate
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.scoring import gallery_for, own_sequences
from lightning_rvsml.training.scoring_callback import ScoringCallback
from lightning_rvsml.training.settings import restore


class KNNEvaluation(ScoringCallback):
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
        report: The latest `Evaluation`, or None. Other callbacks can read it from
            `on_validation_end` and `on_test_end`.
        gallery: The split that was searched for `report`.
        queries: The split that was scored in `report`.
        classes: The labels that the class indices in `report`, `gallery` and `queries` stand for.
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
        super().__init__(data, encode)
        self.k = k
        self.measure = restore(measure, Measure, name="measure", example="DTW()")
        self.report: Evaluation | None = None
        self.gallery: SequenceSet | None = None
        self.queries: SequenceSet | None = None
        self.classes: list[Label] = []

    def _prepare(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        data = self._data(trainer)
        if stage != "test" and _may_be_seen(trainer, data):
            warn(
                "KNNEvaluation logs no validation scores, since a part of train= would flatter a "
                "module whose own loader holds it too. Give the data val=, or set its val_fraction."
            )
        gallery_for("test", data, _edited_gallery(module))

    def _run(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        data, encode = self._data(trainer), self._encoder(trainer, module)
        if stage not in data.splits or (stage == "val" and _may_be_seen(trainer, data)):
            self.report = self.gallery = self.queries = None
            return
        edited, ranks = _edited_gallery(module), workarounds.ranks_of(trainer)
        if isinstance(module, SequenceModel) and module.front and self.encode is None:
            data, encode = data.through(module.front), module.embedder.evaluated
        gallery, queries = gallery_for(stage, data, edited), data.split(stage)
        own = own_sequences(stage, data, gallery, edited)
        with evaluating(module):
            self.report = evaluate(encode, self.measure, gallery, queries, self.k, ranks, own)
        self.gallery, self.queries, self.classes = gallery, queries, gallery.classes
        scores = self.report.scores().items()
        workarounds.log_shared(module, {f"{stage}/{name}": value for name, value in scores})


def _edited_gallery(module: LightningModule) -> Gallery | None:
    """Give the gallery of a model of ours, if `enroll` or `forget` has changed it."""
    return (
        module.gallery if isinstance(module, SequenceModel) and module.gallery.is_edited else None
    )


def _may_be_seen(trainer: Trainer, data: BaseDataModule) -> bool:
    """Tell whether the module's own loader may hold validation data that we held out unasked."""
    unasked = data.val_fraction is None and getattr(data, "val", False) is None
    return unasked and "val" in data.splits and data is not workarounds.datamodule_of(trainer)
