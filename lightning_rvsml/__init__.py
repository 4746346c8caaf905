"""Learn a distance between labelled, variable-length sequences (RVSML, by Su and Wu)."""

from typing import TYPE_CHECKING

from lightning_rvsml._exports import lazily as _lazily
from lightning_rvsml.checkpoint.moved import serve_old_paths as _serve_old_paths

__version__ = "0.3.0"
__all__ = [
    "DTW",
    "OPW",
    "Augmentation",
    "Barycenter",
    "DeepRVSML",
    "Encoder",
    "EnsembleRVSML",
    "ExactOT",
    "InputError",
    "LargeMargin",
    "LinearRVSML",
    "MLPEncoder",
    "Measure",
    "PaddedEncoder",
    "PlainDistance",
    "PyramidEncoder",
    "RVSMLLoss",
    "RocketRVSML",
    "Semantic",
    "SequenceDataModule",
    "SequenceModel",
    "Sequences",
    "Sinkhorn",
    "SkeletonEncoder",
    "SoftDTW",
    "StreamEncoder",
    "StreamRVSML",
    "TemporalEncoder",
    "TemporalRVSML",
    "TemporalStructure",
    "VirtualSequences",
    "WindowedEncoder",
    "barycenter",
    "load",
]

if TYPE_CHECKING:
    from lightning_rvsml._exports.measures import *
    from lightning_rvsml._exports.models import *
else:

    def __getattr__(name: str) -> object:
        globals()[name] = found = _lazily.find_export(name, __all__)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_serve_old_paths()
_lazily.import_all_for_parsers()
