"""A measure without learning: the paper's "Ori" rows."""

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.fit import Fit
from lightning_rvsml.modules.source import TrainingSource, own_data
from lightning_rvsml.retrieval.state import FittedState


class PlainDistance(SequenceModel):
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
        self._without_gradients()
        self._record_settings()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data = own_data(self.trainer, stage)
        if self.fitted_state is None and data is not None and "train" in data.splits:
            self._start_fit(TrainingSource.find(self, stage))

    def _start_fit(self, source: TrainingSource) -> Fit:
        self.fitted_state = None  # nothing carries over from an earlier fit
        state, data = self._inspect_training_data(source, learns=False)
        self._set_state(state, data.normalizer)
        return Fit(state, data)

    def _create_layers(self, state: FittedState) -> None:
        pass

    def _embed(self, normalized: Sequences) -> Sequences:
        return normalized
