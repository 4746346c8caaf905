"""A measure without learning: the paper's "Ori" rows."""

from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.memory import Memory
from lightning_rvsml.modules.stepping import FitsInSetup
from lightning_rvsml.sequences import Sequences


class PlainDistance(SequenceModel, FitsInSetup):
    """Nearest neighbours on the frames as they are. Fitting only stores the training set.

    Args:
        measure: How sequences are compared.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        k: How many neighbours vote on a label.
    """

    def __init__(
        self, *, measure: Measure = DTW(), normalize: Normalization = "none", k: int = 1
    ) -> None:
        super().__init__(measure=measure, normalize=normalize, k=k)
        self._record_settings()

    def setup(self, stage: str) -> None:
        if stage == "fit" or (self._memory is None and "train" in self._data().splits):
            self._memory = None
            memory, _, normalizer = self._survey()
            self._remember(memory)
            self.normalizer = normalizer

    def _create_layers(self, memory: Memory) -> None:
        pass

    def _embed(self, normalized: Sequences) -> Sequences:
        return normalized
