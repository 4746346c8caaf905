"""High-quality Australian Sign Language signs (Kadous)."""

from dataclasses import dataclass
from pathlib import Path

from lightning_rvsml.core.errors import InputError, check_choice
from lightning_rvsml.data.base import BaseDataModule, Part, Parts
from lightning_rvsml.data.datasets.download import Download
from lightning_rvsml.data.datasets.has_format import PATTERN, Sign, content_digest, read_has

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

    root: str | Path | None = None
    """The dataset's folder, or one that holds it. Without it, the dataset is downloaded."""
    fold: int = 0
    """The fold to test on, from 0 to 4; the other four train."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("fold", self.fold, range(_FOLDS))

    def prepare_data(self) -> None:
        _SOURCE.locate(self.root)

    def load(self) -> Parts:
        folder = _SOURCE.locate(self.root)
        signs = read_has(folder)
        train = [sign for sign in signs if sign.rank % _FOLDS != self.fold]
        test = [sign for sign in signs if sign.rank % _FOLDS == self.fold]
        if not train or not test:
            raise InputError(
                f"{folder} has too few recordings of each sign for fold {self.fold}. "
                "Unpack the whole dataset."
            )
        return Parts(
            train=_part(train),
            test=_part(test),
            classes=list(dict.fromkeys(sign.name for sign in signs)),
        )


def _part(signs: list[Sign]) -> Part:
    names, _, ids, sequences = zip(*signs, strict=True)
    return Part(list(sequences), names, ids)
