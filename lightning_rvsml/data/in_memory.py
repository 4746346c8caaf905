"""A DataModule for a training set that has already been read."""

from dataclasses import dataclass

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.base import BaseDataModule, Part, Parts
from lightning_rvsml.data.descriptions import ClassPhrases


@dataclass(kw_only=True, eq=False, repr=False)
class SetDataModule(BaseDataModule):
    """Serves `train` as it is, without a copy of its frames."""

    train: SequenceSet
    whole: BaseDataModule | None = None  # from which `train` was taken; it describes the classes

    def load(self) -> Parts:
        train = self.train
        labels = [train.classes[i] for i in train.labels.tolist()]
        part = Part(train.source, labels, train.ids, train.groups, train.rows.numpy())
        return Parts(part, classes=train.classes)

    def described(self) -> ClassPhrases:
        return super().described() if self.whole is None else self.whole.described()
