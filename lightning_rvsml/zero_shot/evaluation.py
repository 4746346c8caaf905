"""Scoring the classes that a module was not trained on."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lightning_rvsml import plots
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, class_indices, match_classes
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.encoders.base import evaluating
from lightning_rvsml.encoders.embedder import encode_batch
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.figures import log_figure
from lightning_rvsml.training.scoring_callback import ScoringCallback
from lightning_rvsml.zero_shot.scoring import (
    DATA_EXAMPLE,
    checked_options,
    class_meanings,
    measure_of,
)
from lightning_rvsml.zero_shot.semantic import Semantic

_LONGEST_NAME = 80  # characters of a label; MLflow and file systems limit a name to about 250


class ZeroShotEvaluation(ScoringCallback):
    """Gives each sequence of the data's `unseen_classes` the class of the nearest description.

    Under `val/` and `test/` it logs, as fractions, `zero_shot_accuracy` (a choice among the unseen
    classes) and `zero_shot_class_accuracy/<index>_<class>`. Where the stage has sequences of seen
    classes too, it logs `generalized_seen_accuracy`, `generalized_unseen_accuracy` (choices among
    all classes) and `generalized_harmonic_mean`. The `val/` scores go to the loggers alone, so that
    no checkpoint can be chosen, and no training stopped, by looking at unseen classes.

    A model that was fitted with `NoveltyGate` makes the choices among all classes through its gate.
    It does so only in tests, since its gallery holds the validation set.

    Args:
        data: The sequences and descriptions; by default the Trainer's DataModule.
        encode: From `Sequences` to sequences in the words' space; by default the module's `encode`.
        measure: By default the module's `measure`, or else `Sinkhorn()`.
        virtual: By default the module's `virtual`, or else `Semantic()`.
        figures: Also log `zero_shot_confusion`, a confusion matrix.
    """

    _data_example = DATA_EXAMPLE

    def __init__(
        self,
        *,
        data: BaseDataModule | None = None,
        encode: Callable[[Sequences], Any] | None = None,
        measure: Measure | None = None,
        virtual: Semantic | None = None,
        figures: bool = True,
    ) -> None:
        super().__init__(data, encode)
        self.measure, self.virtual = checked_options(measure, virtual)
        self.figures = figures

    def _prepare(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        data = self._data(trainer)
        if not data.unseen:
            raise InputError(
                "ZeroShotEvaluation has no sequence of an unseen class to score. List classes of "
                "the data as --data.unseen_classes (unseen_classes= in Python)."
            )
        class_meanings(self, data, module)  # reads the word vectors in one pass

    def _run(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        data = self._data(trainer)
        _check_unseen(data, module)
        if stage not in data.scored_unseen:
            return
        meanings, measure = class_meanings(self, data, module), measure_of(self, module)
        encode, classes = self._encoder(trainer, module), meanings.labels
        columns, ranks = class_indices(data.classes, classes), workarounds.ranks_of(trainer)

        unseen = columns[data.unseen]
        has_gate = isinstance(module, SequenceModel) and module.calibration.gate is not None
        generalizes = stage in data.splits and (stage == "test" or not has_gate)

        def choices(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
            """Give the true columns, (sequences, classes) distances, and the choices among all."""
            distances = meanings.distances(measure, encode_batch(encode, batch))
            chosen = distances.argmin(1)
            if has_gate and generalizes:
                described = [classes[i] for i in unseen[distances[:, unseen].argmin(1)]]
                chosen = match_classes(_through_gate(module, batch, described), classes)[0]
            return columns[batch.labels], distances, chosen

        def scored(split: SequenceSet) -> Iterator[Tensor]:
            """Gather the `choices` for a split, of which each rank computes its share."""
            with evaluating(module):
                share = [choices(batch) for batch in split.batches(FRAMES_PER_BLOCK, ranks)]
            return map(torch.cat, zip(*ranks.gather(share), strict=True))

        labels, distances, among_all = scored(data.scored_unseen[stage])
        predicted = unseen[distances[:, unseen].argmin(1)]
        scores = {"zero_shot_accuracy": _mean(predicted == labels)}
        for index, column in zip(data.unseen, unseen.tolist(), strict=True):
            own = labels == column
            if own.any():
                scores[_class_metric(index, classes[column])] = _mean(predicted[own] == column)
        if generalizes:
            seen_labels, _, seen_choices = scored(data.split(stage))
            scores |= _generalized(_mean(seen_choices == seen_labels), _mean(among_all == labels))
        _log(trainer, module, stage, scores)
        if self.figures and trainer.is_global_zero:
            true, chosen, shown = ([classes[i] for i in t] for t in (labels, predicted, unseen))
            figure = plots.confusion_matrix(true, chosen, classes=shown)
            log_figure(trainer, f"{stage}/zero_shot_confusion", figure)


def _through_gate(model: Any, batch: Batch, described: list[Label]) -> list[Label]:
    predictor = model.as_predictor()
    frames = predictor.schema.through_front(batch.sequences)
    labels, _ = predictor.labels_unless_novel(frames, model.k, "exact", "gate", described)
    return labels.tolist()


def _class_metric(index: int, label: Label) -> str:
    """Name a class's score so that it can be a file's path, as in MLflow's file store.

    The index keeps classes apart that differ only in letter case or in dropped characters.
    """
    plain = unicodedata.normalize("NFKD", str(label)).encode("ascii", "ignore").decode()
    words = re.findall("[A-Za-z0-9]+", plain[:_LONGEST_NAME])
    return "zero_shot_class_accuracy/" + "_".join([str(index), *words])


def _mean(correct: Tensor) -> float:
    return float(correct.double().mean())


def _check_unseen(data: BaseDataModule, module: LightningModule) -> None:
    unseen = [data.classes[i] for i in data.unseen]
    if not isinstance(module, SequenceModel):
        return
    trained = module.gallery.trained_classes
    if seen := [label for label in unseen if label in trained]:
        raise InputError(
            f"The model was trained on {seen}, so these classes are not unseen. Train it with the "
            "same unseen_classes."
        )
    searched = module.classes if module.calibration.gate is not None else []
    if seen := [label for label in unseen if label in searched]:
        raise InputError(f"{seen} have been enrolled, so they are not unseen. Forget them first.")


def _generalized(seen: float, unseen: float) -> dict[str, float]:
    return {
        "generalized_seen_accuracy": seen,
        "generalized_unseen_accuracy": unseen,
        "generalized_harmonic_mean": 2 * seen * unseen / (seen + unseen or 1),
    }


def _log(trainer: Trainer, module: LightningModule, stage: str, scores: dict[str, float]) -> None:
    named = {f"{stage}/{name}": value for name, value in scores.items()}
    if stage == "test":
        workarounds.log_shared(module, named, shown=False)
    elif trainer.is_global_zero:
        for logger in trainer.loggers:
            logger.log_metrics(named | {"epoch": trainer.current_epoch}, step=trainer.global_step)
