"""High-quality Australian Sign Language signs (Kadous)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.core.sequence_set import SequenceSet, as_sequence_set
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.datasets.download import Download
from lightning_rvsml.data.datasets.has_format import PATTERN, Sign, content_digest, read_has
from lightning_rvsml.data.preparation import Sets

_FOLDS = 5
_SOURCE = Download(
    name="has",
    url="https://archive.ics.uci.edu/ml/machine-learning-databases/auslan2-mld/tctodd.tar.gz",
    sha256="1be53e538812f75400134e95da9858564e5ab0482cf51fadab55ad47625b4e5d",
    content_digest=content_digest,
    patterns=(PATTERN,),
    layout="the folders tctodd1 to tctodd9",
)


@dataclass(kw_only=True, eq=False, repr=False)
class HAS(BaseDataModule):
    """27 recordings of each of 95 Auslan signs, as 22 glove and tracker readings a frame."""

    is_benchmark = True

    root: str | Path | None = None
    """The dataset's folder, or one that holds it. Without it, the dataset is downloaded."""
    fold: int = 0
    """The fold to test on, from 0 to 4; the other four train."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("fold", self.fold, range(_FOLDS))

    def prepare_data(self) -> None:
        _SOURCE.locate(self.root)

    def load(self) -> Sets:
        folder = _SOURCE.locate(self.root)
        signs = read_has(folder)
        train = [sign for sign in signs if sign.rank % _FOLDS != self.fold]
        test = [sign for sign in signs if sign.rank % _FOLDS == self.fold]
        if not train or not test:
            raise InputError(
                f"{folder} has too few recordings of each sign for fold {self.fold}. "
                "Unpack the whole dataset."
            )
        classes = list(dict.fromkeys(sign.name for sign in signs))
        return {"train": _as_set("train", train, classes), "test": _as_set("test", test, classes)}


def _as_set(name: str, signs: list[Sign], classes: Sequence[str]) -> SequenceSet:
    labels, _, ids, sequences = zip(*signs, strict=True)
    return as_sequence_set(list(sequences), labels, ids, name=name, classes=classes)
