"""Spoken Arabic Digit (Bedda and Hammami)."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from lightning_rvsml.core.sequence_set import SequenceSet, as_sequence_set
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.datasets.download import Download
from lightning_rvsml.data.datasets.sad_format import DIGITS, FILES, PUBLISHED_SEQUENCES, read_sad
from lightning_rvsml.data.preparation import Sets

_REPETITIONS = 10
_SOURCE = Download(
    name="sad",
    url="https://archive.ics.uci.edu/static/public/195/spoken+arabic+digit.zip",
    sha256="3c8c83404289c49631605421830872be337d92d887e61798385aacbe9423010d",
    patterns=FILES,
    layout=" and ".join(FILES),
)


@dataclass(kw_only=True, eq=False, repr=False)
class SpokenArabicDigit(BaseDataModule):
    """6,600 training and 2,200 test utterances of the digits 0 to 9, as 13 MFCCs a frame."""

    is_benchmark = True

    root: str | Path | None = None
    """The dataset's folder, or one that holds it. Without it, the dataset is downloaded."""

    def prepare_data(self) -> None:
        _SOURCE.locate(self.root)

    def load(self) -> Sets:
        train, test = read_sad(_SOURCE.locate(self.root))
        return {"train": _as_set("train", *train), "test": _as_set("test", *test)}


def _as_set(name: str, frames: np.ndarray, lengths: np.ndarray) -> SequenceSet:
    count = len(lengths)
    digits, within_digit = np.divmod(np.arange(count), count // DIGITS)
    return as_sequence_set(
        Sequences.from_frames(torch.from_numpy(frames), lengths),
        labels=digits,
        ids=[f"{name}/{i}" for i in range(count)],
        # Only the published files are known to list the speakers in one order for every digit.
        groups=within_digit // _REPETITIONS if count in PUBLISHED_SEQUENCES else None,
        name=name,
        classes=range(DIGITS),
    )
