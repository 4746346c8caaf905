"""The other names, which bring Lightning with them."""

from lightning_rvsml.data.arrays import SequenceDataModule
from lightning_rvsml.encoders.augmentation import Augmentation
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.padded import PaddedEncoder
from lightning_rvsml.encoders.pyramid import PyramidEncoder
from lightning_rvsml.encoders.skeleton import SkeletonEncoder
from lightning_rvsml.encoders.stream import StreamEncoder
from lightning_rvsml.encoders.temporal import TemporalEncoder
from lightning_rvsml.encoders.windowed import WindowedEncoder
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.deep import DeepRVSML
from lightning_rvsml.modules.ensemble import EnsembleRVSML
from lightning_rvsml.modules.linear import LinearRVSML
from lightning_rvsml.modules.loading import load
from lightning_rvsml.modules.plain import PlainDistance
from lightning_rvsml.modules.rocket import RocketRVSML
from lightning_rvsml.modules.stream import StreamRVSML
from lightning_rvsml.modules.temporal import TemporalRVSML
from lightning_rvsml.objectives.loss import RVSMLLoss
from lightning_rvsml.virtual.barycenter import Barycenter
from lightning_rvsml.virtual.base import VirtualSequences
from lightning_rvsml.virtual.large_margin import LargeMargin
from lightning_rvsml.virtual.temporal_structure import TemporalStructure
from lightning_rvsml.zero_shot.semantic import Semantic
