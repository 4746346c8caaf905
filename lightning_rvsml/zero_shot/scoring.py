"""What the zero-shot callbacks share: finding the classes, and a module's measure and words."""

from dataclasses import dataclass
from typing import Any

from lightning.pytorch import LightningModule

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label, match_classes
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.editing import listed_values
from lightning_rvsml.training.settings import restore
from lightning_rvsml.zero_shot.descriptions import Descriptions, as_descriptions, with_vectors
from lightning_rvsml.zero_shot.semantic import Meanings, Semantic, distinct_meanings, meanings_of


def checked_options(measure: Any, virtual: Any) -> tuple[Measure | None, Semantic | None]:
    return (
        measure and restore(measure, Measure, name="measure", example="Sinkhorn()"),
        virtual and restore(virtual, Semantic, name="virtual", example="Semantic()"),
    )


def measure_of(callback: Any, module: LightningModule) -> Measure:
    own = getattr(module, "measure", None)  # a user's module may have one
    return callback.measure or (own if isinstance(own, Measure) else Semantic.default_measure)


@dataclass(frozen=True)
class Task:
    """The classes that a zero-shot score chooses among."""

    descriptions: Descriptions  # of every class, seen or unseen
    unseen: list[Label]
    trained: list[Label]  # the seen classes that the training set has
    numbers: dict[Label, int]  # the index of each class, for the names of metrics

    @classmethod
    def of(cls, data: BaseDataModule) -> "Task":
        """Take every class that has sequences in a DataModule of this package."""
        present = {i for split in data.splits.values() for i in split.labels.unique().tolist()}
        labels = [one for i, one in enumerate(data.classes) if i in present or i in data.unseen]
        unseen = [data.classes[i] for i in data.unseen]
        trained = [one for one in labels if one not in unseen]
        if "train" in data.splits:
            trained = data.split("train").present_classes()
        numbers = {label: i for i, label in enumerate(data.classes)}
        return cls(with_vectors(data.described()).only(labels), unseen, trained, numbers)

    @classmethod
    def given(cls, descriptions: Any, unseen: Any, word_vectors: Any) -> "Task":
        """Take a dict by label, a file, or a list by class index; and the unseen labels."""
        numbered = isinstance(descriptions, list | tuple)
        found = as_descriptions(
            dict(enumerate(descriptions)) if numbered else descriptions, word_vectors
        )
        labels = list(found.phrases)
        positions, known = match_classes(listed_values(unseen, "label"), labels)
        if known[len(labels) :] or not 0 < len(set(positions.tolist())) < len(labels):
            raise InputError(
                f"unseen_classes must list some of the labels that descriptions has, but not all: "
                f"{labels[:10]}. It is {unseen!r}."
            )
        unseen = [labels[i] for i in positions.unique().tolist()]
        trained = [one for one in labels if one not in unseen]
        return cls(found, unseen, trained, {label: i for i, label in enumerate(labels)})


def semantic_of(callback: Any, module: LightningModule) -> Semantic:
    """Give the callback's `virtual`, else the module's, else the default."""
    semantic = callback.virtual or getattr(module, "virtual", None)  # a user's module may have one
    if isinstance(semantic, Semantic):
        return semantic
    if isinstance(module, SequenceModel) and callback.encode is None:
        raise InputError(
            f"{type(callback).__name__} needs a model that was trained towards words. Give it "
            "virtual=Semantic() (--model.virtual Semantic)."
        )
    return Semantic()


def class_meanings(callback: Any, task: Task, module: LightningModule) -> Meanings:
    """Give the semantic sequence of every class of the task."""
    semantic, descriptions, bank = semantic_of(callback, module), task.descriptions, None
    if isinstance(module, SequenceModel) and callback.virtual is None:
        bank = module.bank
    if bank:
        descriptions = descriptions.as_trained(bank.word_vectors)
    meanings = distinct_meanings(semantic, descriptions, measure_of(callback, module))
    if bank or not semantic.center:
        return meanings.centered_on(bank.word_center if bank else None)
    return meanings.centered_on(meanings_of(semantic, descriptions.only(task.trained)).mean())
