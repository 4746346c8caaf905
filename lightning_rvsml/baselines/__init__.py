"""The methods that the paper compares RVSML with (sections 6.3 and 6.4)."""

from lightning_rvsml.baselines.deep import DeepBaseline
from lightning_rvsml.baselines.itml import ITML
from lightning_rvsml.baselines.ldmlt import LDMLT
from lightning_rvsml.baselines.linear import LinearBaseline
from lightning_rvsml.baselines.lmnn import LMNN
from lightning_rvsml.baselines.losses import (
    NCA,
    BinomialDeviance,
    Contrastive,
    FrameLoss,
    HardTriplet,
    LiftedStructure,
    MultiSimilarity,
    SemiHardTriplet,
)
from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.baselines.rvml import RVML
from lightning_rvsml.baselines.scml import SCML
from lightning_rvsml.baselines.swmd import SWMD

__all__ = [
    "ITML",
    "LDMLT",
    "LMNN",
    "NCA",
    "RVML",
    "SCML",
    "SWMD",
    "BinomialDeviance",
    "Contrastive",
    "DeepBaseline",
    "FrameLoss",
    "HardTriplet",
    "LiftedStructure",
    "LinearBaseline",
    "LinearMethod",
    "MultiSimilarity",
    "SemiHardTriplet",
]
