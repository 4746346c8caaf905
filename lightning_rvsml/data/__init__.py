"""DataModules for arrays, for your own files and for public datasets."""

from lightning_rvsml.data.arrays import SequenceDataModule
from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.chalearn import ChaLearn
from lightning_rvsml.data.files import FileDataModule, read
from lightning_rvsml.data.has import HAS
from lightning_rvsml.data.japanese_vowels import JapaneseVowels
from lightning_rvsml.data.msr import MSRAction3D, MSRDailyActivity3D
from lightning_rvsml.data.ntu import NTU, NTU120
from lightning_rvsml.data.nw_ucla import NorthwesternUCLA
from lightning_rvsml.data.sad import SpokenArabicDigit
from lightning_rvsml.data.streams import StreamDataModule

__all__ = [
    "HAS",
    "NTU",
    "NTU120",
    "BaseDataModule",
    "ChaLearn",
    "FileDataModule",
    "JapaneseVowels",
    "MSRAction3D",
    "MSRDailyActivity3D",
    "NorthwesternUCLA",
    "SequenceDataModule",
    "SpokenArabicDigit",
    "StreamDataModule",
    "read",
]
