"""Japanese Vowels (Kudo, Toyama and Shimbo, 1999), which ships with the package."""

from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from lightning_rvsml.core.sequence_set import SequenceSet, as_sequence_set
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.preparation import Sets

_SCALE = 1e6  # the published values have six decimals, so whole millionths lose nothing


@dataclass(kw_only=True, eq=False, repr=False)
class JapaneseVowels(BaseDataModule):
    """270 training and 370 test utterances by speakers 1 to 9, as 12 LPC cepstra a frame.

    Examples:
        >>> data = JapaneseVowels()
        >>> data.setup()
        >>> len(data.splits["gallery"]), len(data.splits["test"])
        (270, 370)
    """

    is_benchmark = True

    def load(self) -> Sets:
        bundled = files("lightning_rvsml.data.datasets") / "japanese_vowels.npz"
        with bundled.open("rb") as file, np.load(file) as arrays:
            return {name: _as_set(name, arrays) for name in ("train", "test")}


def _as_set(name: str, arrays: np.lib.npyio.NpzFile) -> SequenceSet:
    frames = (arrays[f"{name}_millionths"] / _SCALE).astype(np.float32)
    sequences = np.split(frames, arrays[f"{name}_lengths"].cumsum()[:-1])
    ids = [f"{name}/{i}" for i in range(len(sequences))]
    speakers = arrays[f"{name}_speakers"]
    return as_sequence_set(sequences, speakers, ids, name=name, classes=range(1, 10))
