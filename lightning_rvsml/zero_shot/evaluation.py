"""Scoring the classes that a module was not trained on."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from torch import Tensor

from lightning_rvsml import plots
from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.labels import Label, class_indices, match_classes
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import FRAMES_PER_BLOCK, Sequences
from lightning_rvsml.encoders.base import evaluating
from lightning_rvsml.encoders.embedder import encode_batch, encode_set
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.descriptions import MOST_TYPICAL, Closeness, Described
from lightning_rvsml.retrieval.editing import any_taken
from lightning_rvsml.retrieval.predictor import Predictor
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.figures import log_figure
from lightning_rvsml.training.scoring_callback import ScoringCallback
from lightning_rvsml.zero_shot.scoring import (
    Task,
    checked_options,
    class_meanings,
    measure_of,
    semantic_of,
)
from lightning_rvsml.zero_shot.semantic import Semantic, as_described

_LONGEST_NAME = 80  # characters of a label; MLflow and file systems limit a name to about 250


class ZeroShotEvaluation(ScoringCallback):
    """Gives each sequence of the data's `unseen_classes` the class of the nearest description.

    Under `val/` and `test/` it logs, as fractions, `zero_shot_accuracy` (a choice among the unseen
    classes) and `zero_shot_class_accuracy/<index>_<class>`. Where the stage has sequences of seen
    classes too, it logs `generalized_seen_accuracy`, `generalized_unseen_accuracy` (choices among
    all classes) and `generalized_harmonic_mean`. The `val/` scores go to the loggers alone, so that
    no checkpoint can be chosen, and no training stopped, by looking at unseen classes.

    A model that was fitted with `NoveltyGate` makes the choices among all classes as if the unseen
    ones were enrolled. It does so only in tests, since its gallery holds the validation set.

    Args:
        data: The DataModule to score. By default the Trainer's DataModule or loaders.
        encode: Gives sequences in the words' space, and is called as in `KNNEvaluation`. By default
            the module's `encode`.
        measure: By default the module's `measure`, or else `Sinkhorn()`.
        virtual: By default the module's `virtual`, or else `Semantic()`.
        figures: Also log `zero_shot_confusion`, a confusion matrix.
        descriptions: For loaders of your own, the phrase of every class: a dict by label, a file,
            or a list by class index. A DataModule of this package has its own.
        unseen_classes: Likewise, the labels that were not trained on.
        word_vectors: Likewise, the Word2Vec vectors, unless `virtual` has a text model.
        gallery: A loader of the training sequences, as in `KNNEvaluation`.
        unpack: Turns a batch of another form, such as a dict, into one of the usual.
        ignore_index: The label of sequences in your loaders that have no class, and are left out.
    """

    def __init__(
        self,
        *,
        data: LightningDataModule | None = None,
        encode: Callable[..., Any] | None = None,
        measure: Measure | None = None,
        virtual: Semantic | None = None,
        figures: bool = True,
        descriptions: Any = None,
        unseen_classes: Any = None,
        word_vectors: Any = None,
        gallery: Any = None,
        unpack: Callable[[Any], Any] | None = None,
        ignore_index: int = -100,
    ) -> None:
        super().__init__(data, encode, gallery, unpack, ignore_index)
        self.measure, self.virtual = checked_options(measure, virtual)
        self.figures, given = figures, (descriptions, unseen_classes, word_vectors)
        if descriptions is None and any(one is not None for one in given):
            raise InputError("Give descriptions too, or set unseen_classes on the DataModule.")
        self._given = None if descriptions is None else Task.given(*given)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._own_data(trainer) is None:
            self._training_loader(trainer)  # which a later test will not have

    def _prepare(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        class_meanings(self, self._task(trainer), module)  # reads the word vectors in one pass

    def _task(self, trainer: Trainer) -> Task:
        if (data := self._own_data(trainer)) is None:
            if self._given is None:
                raise InputError(
                    "ZeroShotEvaluation does not know the classes of your loaders. Give it "
                    "descriptions= and unseen_classes=."
                )
            return self._given
        if self._given is not None:
            raise InputError(
                "A DataModule of this package must keep the unseen classes out of training. Give "
                "descriptions and unseen_classes to it, and not to ZeroShotEvaluation."
            )
        if not data.unseen:
            raise InputError(
                "ZeroShotEvaluation has no sequence of an unseen class to score. List classes of "
                "the data as --data.unseen_classes (unseen_classes= in Python)."
            )
        return Task.of(data)

    def _run(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        task, data = self._task(trainer), self._own_data(trainer)
        _check_unseen(task, module)
        if not (splits := self._splits(trainer, module, stage)):
            return
        meanings, classes = class_meanings(self, task, module), list(task.descriptions.phrases)
        described = as_described(semantic_of(self, module), meanings, task.descriptions)
        closeness = self._closeness(trainer, module, task, described)
        unseen = class_indices(task.unseen, classes)
        has_gate = isinstance(module, SequenceModel) and module.calibration.gate is not None
        generalizes, gated = not has_gate or (stage == "test" and data is not None), None
        if has_gate and generalizes:
            assert isinstance(module, SequenceModel)
            seen = torch.tensor([one not in task.unseen for one in classes])
            rivals = described.without(seen)
            assert rivals is not None
            gated = partial(_through_gate, module, module.as_predictor().describing(rivals))
        rows, splits = [], splits[:1] if data and not generalizes else splits
        with evaluating(module):
            for batch, encoded in self._encoded(trainer, module, splits, classes):
                fits = closeness(encoded).scores
                chosen = (
                    fits.argmax(1) if gated is None else match_classes(gated(batch), classes)[0]
                )
                rows.append((batch.labels, unseen[fits[:, unseen].argmax(1)], chosen))
        gathered = workarounds.ranks_of(trainer).gather(rows)
        labels, predicted, among_all = map(torch.cat, zip(*gathered, strict=True))
        if not (new := torch.isin(labels, unseen)).any():
            return warn(f"The {stage} data has no sequence of unseen_classes, so none is scored.")
        scores = {"zero_shot_accuracy": _mean((predicted == labels)[new])}
        for label, column in zip(task.unseen, unseen.tolist(), strict=True):
            if (own := labels == column).any():
                scores[_class_metric(task.numbers[label], label)] = _mean(predicted[own] == column)
        if generalizes and not new.all():
            right = among_all == labels
            scores |= _generalized(_mean(right[~new]), _mean(right[new]))
        _log(trainer, module, stage, scores)
        if self.figures and trainer.is_global_zero:
            sides = labels[new], predicted[new], unseen
            true, chosen_names, shown = ([classes[i] for i in side] for side in sides)
            figure = plots.confusion_matrix(true, chosen_names, classes=shown)
            log_figure(trainer, f"{stage}/zero_shot_confusion", figure)

    def _splits(self, trainer: Trainer, module: LightningModule, stage: str) -> list[SequenceSet]:
        """List a DataModule's unseen and seen sequences, or the encodings of the user's loaders."""
        if (data := self._own_data(trainer)) is None:
            encoder, loaders = self._encoder(trainer, module), self._loaders(trainer, stage)
            return [encoder.read(loader, number)[0] for number, loader in enumerate(loaders)]
        if stage not in data.scored_unseen:
            return []
        return [sets[stage] for sets in (data.scored_unseen, data.splits) if stage in sets]

    def _encoded(
        self,
        trainer: Trainer,
        module: LightningModule,
        splits: list[SequenceSet],
        classes: list[Label],
    ) -> Iterator[tuple[Batch, Sequences]]:
        """Give this rank's batches, labelled by `classes`, with their encodings."""
        data, encoder = self._own_data(trainer), self._encoder(trainer, module)
        for split in (one.relabelled(classes) for one in splits):
            if missing := split.classes[len(classes) :]:
                raise InputError(f"The scored data has {missing[:10]}, which descriptions lacks.")
            for batch in split.batches(FRAMES_PER_BLOCK, workarounds.ranks_of(trainer)):
                yield batch, batch.sequences if data is None else encode_batch(encoder, batch)

    def _closeness(
        self, trainer: Trainer, module: LightningModule, task: Task, described: Described
    ) -> Closeness:
        if isinstance(module, SequenceModel) and not (self.encode or self.measure or self.virtual):
            return module.as_predictor().closeness(described)
        data, encoder, typical = self._own_data(trainer), self._encoder(trainer, module), None
        if data is not None and "train" in data.splits and described.standardize:
            with evaluating(module):
                typical = encode_set(encoder, data.split("train").thinned(MOST_TYPICAL, 0))
        elif data is None and (loader := self._training_loader(trainer)[0]) is not None:
            some = encoder.read(loader, most=MOST_TYPICAL)[0]
            if seen := [one for one in task.unseen if any_taken([one], some.classes)]:
                raise InputError(
                    f"The training loader has {seen}, so these classes are not unseen."
                )
            typical = some.source
        elif described.standardize:
            raise InputError(
                "ZeroShotEvaluation judges descriptions by their distances to training sequences, "
                "and has none. Give the data its training set, or a loader as gallery=."
            )
        trained = described.sequences[class_indices(task.trained, described.labels)]
        return Closeness(described, trained, measure_of(self, module), typical)


def _through_gate(model: SequenceModel, predictor: Predictor, batch: Batch) -> list[Label]:
    frames = predictor.schema.through_front(batch.sequences)
    return predictor.decide(frames, model.k, model.search).labels.tolist()


def _class_metric(index: int, label: Label) -> str:
    """Name a class's score so that it can be a file's path, as in MLflow's file store.

    The index keeps classes apart that differ only in letter case or in dropped characters.
    """
    plain = unicodedata.normalize("NFKD", str(label)).encode("ascii", "ignore").decode()
    words = re.findall("[A-Za-z0-9]+", plain[:_LONGEST_NAME])
    return "zero_shot_class_accuracy/" + "_".join([str(index), *words])


def _mean(correct: Tensor) -> float:
    return float(correct.double().mean())


def _check_unseen(task: Task, module: LightningModule) -> None:
    unseen = task.unseen
    if not isinstance(module, SequenceModel):
        return
    trained = module.gallery.trained_classes
    if seen := [label for label in unseen if label in trained]:
        raise InputError(
            f"The model was trained on {seen}, so these classes are not unseen. Train it with the "
            "same unseen_classes."
        )
    searched = module.gallery.classes if module.calibration.gate is not None else []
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
