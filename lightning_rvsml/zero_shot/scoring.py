"""What the zero-shot callbacks share: finding a module's measure and words."""

from typing import Any

from lightning.pytorch import LightningModule

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.labels import Label
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.training.settings import restore
from lightning_rvsml.zero_shot.descriptions import with_vectors
from lightning_rvsml.zero_shot.semantic import Meanings, Semantic, distinct_meanings, meanings_of

DATA_EXAMPLE = "train=..., unseen_classes=[...]"


def checked_options(measure: Any, virtual: Any) -> tuple[Measure | None, Semantic | None]:
    return (
        measure and restore(measure, Measure, name="measure", example="Sinkhorn()"),
        virtual and restore(virtual, Semantic, name="virtual", example="Semantic()"),
    )


def measure_of(callback: Any, module: LightningModule) -> Measure:
    own = getattr(module, "measure", None)  # a user's module may have one
    return callback.measure or (own if isinstance(own, Measure) else Semantic.default_measure)


def class_meanings(callback: Any, data: BaseDataModule, module: LightningModule) -> Meanings:
    """Give the semantic sequences of every class that has sequences in the data."""
    semantic = callback.virtual or getattr(module, "virtual", None)  # a user's module may have one
    if not isinstance(semantic, Semantic):
        if isinstance(module, SequenceModel) and callback.encode is None:
            raise InputError(
                f"{type(callback).__name__} needs a model that was trained towards words. Give it "
                "virtual=Semantic() (--model.virtual Semantic)."
            )
        semantic = Semantic()
    descriptions, bank = with_vectors(data.described()), None
    if isinstance(module, SequenceModel) and callback.virtual is None:
        bank = module.bank
    if bank:
        descriptions = descriptions.as_trained(bank.word_vectors)
    measure = measure_of(callback, module)
    meanings = distinct_meanings(semantic, descriptions.only(_present(data)), measure)
    if bank or not semantic.center:
        return meanings.centered_on(bank.word_center if bank else None)
    seen = descriptions.only(data.split("train").present_classes())
    return meanings.centered_on(meanings_of(semantic, seen).mean())


def _present(data: BaseDataModule) -> list[Label]:
    indices = {i for split in data.splits.values() for i in split.labels.unique().tolist()}
    return [label for i, label in enumerate(data.classes) if i in indices or i in data.unseen]
