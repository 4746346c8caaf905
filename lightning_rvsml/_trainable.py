"""The public names that bring Lightning with them.

They are imported together, since a LightningCLI knows a class by its bare name, as in
--model.virtual=Semantic, only once it is imported.
"""

from lightning_rvsml.data import *  # noqa: F403 (the datasets)
from lightning_rvsml.data.arrays import SequenceDataModule
from lightning_rvsml.encoders.augmentation import Augmentation
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.log_mel import LogMel
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.padded import PaddedEncoder
from lightning_rvsml.encoders.pretrained import Pretrained
from lightning_rvsml.encoders.pyramid import PyramidEncoder
from lightning_rvsml.encoders.skeleton import SkeletonEncoder
from lightning_rvsml.encoders.temporal import TemporalEncoder
from lightning_rvsml.encoders.windowed import WindowedEncoder
from lightning_rvsml.models.deep import DeepRVSML
from lightning_rvsml.models.ensemble import EnsembleRVSML
from lightning_rvsml.models.linear import LinearRVSML
from lightning_rvsml.models.loading import load
from lightning_rvsml.models.model import Model
from lightning_rvsml.models.plain import PlainDistance
from lightning_rvsml.models.rocket import RocketRVSML
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.models.temporal import TemporalRVSML
from lightning_rvsml.models.whitened import WhitenedDistance
from lightning_rvsml.streams.encoder import StreamEncoder
from lightning_rvsml.streams.model import StreamRVSML
from lightning_rvsml.training.objectives.loss import RVSMLLoss
from lightning_rvsml.training.virtual.barycenter import Barycenter
from lightning_rvsml.training.virtual.base import VirtualSequences
from lightning_rvsml.training.virtual.large_margin import LargeMargin
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure
from lightning_rvsml.zero_shot.semantic import Semantic

__all__ = [
    "Augmentation",
    "Barycenter",
    "DeepRVSML",
    "Encoder",
    "EnsembleRVSML",
    "LargeMargin",
    "LinearRVSML",
    "LogMel",
    "MLPEncoder",
    "Model",
    "PaddedEncoder",
    "PlainDistance",
    "Pretrained",
    "PyramidEncoder",
    "RVSMLLoss",
    "RocketRVSML",
    "Semantic",
    "SequenceDataModule",
    "SequenceModel",
    "SkeletonEncoder",
    "StreamEncoder",
    "StreamRVSML",
    "TemporalEncoder",
    "TemporalRVSML",
    "TemporalStructure",
    "VirtualSequences",
    "WhitenedDistance",
    "WindowedEncoder",
    "load",
]
