"""Learn a distance between labelled, variable-length sequences (RVSML, by Su and Wu)."""

from lightning_rvsml.checkpoint.moved import serve_old_paths as _serve_old_paths
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.arrays import SequenceDataModule
from lightning_rvsml.encoders.augmentation import Augmentation
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.padded import PaddedEncoder
from lightning_rvsml.encoders.temporal import TemporalEncoder
from lightning_rvsml.encoders.windowed import WindowedEncoder
from lightning_rvsml.measures.barycenter import barycenter
from lightning_rvsml.measures.base import Alignment, Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.exact_ot import ExactOT
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.measures.soft_dtw import SoftDTW
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.deep import DeepRVSML
from lightning_rvsml.modules.linear import LinearRVSML
from lightning_rvsml.modules.loading import load
from lightning_rvsml.modules.plain import PlainDistance
from lightning_rvsml.modules.temporal import TemporalRVSML
from lightning_rvsml.objectives.loss import RVSMLLoss
from lightning_rvsml.virtual.barycenter import Barycenter
from lightning_rvsml.virtual.base import VirtualSequences
from lightning_rvsml.virtual.large_margin import LargeMargin
from lightning_rvsml.virtual.temporal_structure import TemporalStructure
from lightning_rvsml.zero_shot.semantic import Semantic

__all__ = [
    "DTW",
    "OPW",
    "Alignment",
    "Augmentation",
    "Barycenter",
    "DeepRVSML",
    "Encoder",
    "ExactOT",
    "InputError",
    "LargeMargin",
    "LinearRVSML",
    "MLPEncoder",
    "Measure",
    "PaddedEncoder",
    "PlainDistance",
    "RVSMLLoss",
    "Semantic",
    "SequenceDataModule",
    "SequenceModel",
    "Sequences",
    "Sinkhorn",
    "SoftDTW",
    "TemporalEncoder",
    "TemporalRVSML",
    "TemporalStructure",
    "VirtualSequences",
    "WindowedEncoder",
    "barycenter",
    "load",
]

_serve_old_paths()
