"""A DataModule for a training set that has already been read."""

from dataclasses import dataclass, replace

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.descriptions import ClassPhrases
from lightning_rvsml.data.preparation import Sets


@dataclass(kw_only=True, eq=False, repr=False)
class SetDataModule(BaseDataModule):
    """Serves `train` as it is, without a copy of its frames."""

    train: SequenceSet
    whole: BaseDataModule | None = None  # from which `train` was taken; it describes the classes

    def load(self) -> Sets:
        return {"train": replace(self.train, may_be_padded=False)}

    def described(self) -> ClassPhrases:
        return super().described() if self.whole is None else self.whole.described()
