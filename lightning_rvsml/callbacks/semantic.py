"""What the zero-shot callbacks share: finding a module's measure and words."""

from collections.abc import Callable, Iterable
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from lightning_rvsml.callbacks.scoring import ScoringCallback
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.split import Split
from lightning_rvsml.errors import InputError
from lightning_rvsml.labels import Label
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.modules.fitted import FittedModel
from lightning_rvsml.sequences import Sequences
from lightning_rvsml.settings import restore
from lightning_rvsml.virtual.semantic import Meanings, Semantic, meanings_of


class SemanticCallback(ScoringCallback):
    _data_example = "train=..., unseen_classes=[...]"

    def __init__(
        self,
        *,
        data: BaseDataModule | None = None,
        encode: Callable[[Sequences], Any] | None = None,
        measure: Measure | None = None,
        virtual: Semantic | None = None,
    ) -> None:
        super().__init__(data, encode)
        self.measure = measure and restore(measure, Measure, name="measure", example="Sinkhorn()")
        self.virtual = virtual and restore(virtual, Semantic, name="virtual", example="Semantic()")

    def _prepare(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self._check(self._data(trainer))
        self._meanings(self._data(trainer), module)  # reads the word vectors in one pass

    def _check(self, data: BaseDataModule) -> None:
        """Raise if the data lacks what `_run` needs."""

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
