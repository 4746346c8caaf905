"""Scoring the classes that a module was not trained on."""

from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from lightning_rvsml import plots
from lightning_rvsml.callbacks.media import log_figure
from lightning_rvsml.callbacks.semantic import SemanticCallback
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.split import Split
from lightning_rvsml.distributed import gathered
from lightning_rvsml.errors import InputError
from lightning_rvsml.evaluation import encode_batch, evaluating
from lightning_rvsml.labels import class_indices
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.sequences import FRAMES_PER_BLOCK, Sequences
from lightning_rvsml.virtual.semantic import Semantic


class ZeroShotEvaluation(SemanticCallback):
    """Gives each sequence of the data's `unseen_classes` the class of the nearest description.

    Under `val/` and `test/` it logs, as fractions, `zero_shot_accuracy` (a choice among the unseen
    classes) and `zero_shot_accuracy/<class>`. Where the stage has sequences of seen classes too,
    it logs `generalized_seen_accuracy`, `generalized_unseen_accuracy` (choices among all classes)
    and `generalized_harmonic_mean`. The `val/` scores go to the loggers alone, so that no
    checkpoint can be chosen, and no training stopped, by looking at unseen classes.

    Args:
        data: The sequences and descriptions; by default the Trainer's DataModule.
        encode: From `Sequences` to sequences in the words' space; by default the module's `encode`.
        measure: By default the module's `measure`, or else `Sinkhorn()`.
        virtual: By default the module's `virtual`, or else `Semantic()`.
        figures: Also log `zero_shot_confusion`, a confusion matrix.
    """

    _scores_unseen = True  # tells our models that a test without seen classes has a purpose

    def __init__(
        self,
        *,
        data: BaseDataModule | None = None,
        encode: Callable[[Sequences], Any] | None = None,
        measure: Measure | None = None,
        virtual: Semantic | None = None,
        figures: bool = True,
    ) -> None:
        super().__init__(data=data, encode=encode, measure=measure, virtual=virtual)
        self.figures = figures

    def _check(self, data: BaseDataModule) -> None:
        if "unseen" not in data.splits:
            raise InputError(
                "ZeroShotEvaluation has no sequence of an unseen class to score. List classes of "
                "the data as --data.unseen_classes (unseen_classes= in Python)."
            )

    def _run(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        data = self._data(trainer)
        _check_unseen(data, module)
        meanings, measure = self._meanings(data, module), self._measure(module)
        encode, classes = self._encoder(trainer, module), meanings.labels
        columns = class_indices(data.classes, classes)

        def scored(split: Split) -> tuple[Tensor, Tensor]:
            """Each member's own column, and its distance to each; every rank does its share."""
            with evaluating(module):
                share = [
                    (batch.labels, meanings.distances(measure, encode_batch(encode, batch)))
                    for batch in split.batches(FRAMES_PER_BLOCK, own_share=True)
                ]
            labels, distances = zip(*(one for part in gathered(share) for one in part), strict=True)
            return columns[torch.cat(labels)], torch.cat(distances)

        labels, distances = scored(data.split("unseen"))
        unseen = labels.unique()
        predicted = unseen[distances[:, unseen].argmin(1)]
        scores = {"zero_shot_accuracy": _mean(predicted == labels)}
        for i in unseen.tolist():
            scores[f"zero_shot_accuracy/{classes[i]}"] = _mean(predicted[labels == i] == i)
        if stage in data.splits:
            seen_labels, seen_distances = scored(data.split(stage))
            scores |= _generalized(
                _mean(seen_distances.argmin(1) == seen_labels), _mean(distances.argmin(1) == labels)
            )
        _log(trainer, module, stage, scores)
        if self.figures and trainer.is_global_zero:
            true, chosen, shown = ([classes[i] for i in t] for t in (labels, predicted, unseen))
            figure = plots.confusion_matrix(true, chosen, classes=shown)
            log_figure(trainer, f"{stage}/zero_shot_confusion", figure)


def _mean(correct: Tensor) -> float:
    return float(correct.double().mean())


def _check_unseen(data: BaseDataModule, module: LightningModule) -> None:
    unseen = [data.classes[i] for i in data.split("unseen").labels.unique().tolist()]
    trained = module.classes if isinstance(module, SequenceModel) else []
    if seen := [label for label in unseen if label in trained]:
        raise InputError(
            f"The model was trained on {seen}, so these classes are not unseen. Train it with the "
            "same unseen_classes."
        )


def _generalized(seen: float, unseen: float) -> dict[str, float]:
    return {
        "generalized_seen_accuracy": seen,
        "generalized_unseen_accuracy": unseen,
        "generalized_harmonic_mean": 2 * seen * unseen / (seen + unseen or 1),
    }


def _log(trainer: Trainer, module: LightningModule, stage: str, scores: dict[str, float]) -> None:
    named = {f"{stage}/{name}": value for name, value in scores.items()}
    if stage == "test":
        # Every rank holds the same values; syncing them only spares Lightning's warning.
        module.log_dict(named, batch_size=1, sync_dist=True)
    elif trainer.is_global_zero:
        for logger in trainer.loggers:
            logger.log_metrics(named | {"epoch": trainer.current_epoch}, step=trainer.global_step)
