"""A measure without learning: the paper's "Ori" rows."""

from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.encoders.timeline import halvings_to, shortened
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.onnx.timeline import halved
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training.fit_state import Fit
from lightning_rvsml.training.source import TrainingSource, own_data


class PlainDistance(SequenceModel):
    """Nearest neighbours on the frames as they are. Fitting only stores the training set.

    Args:
        measure: How sequences are compared.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        shorten_to: Average pairs of adjacent frames, as often as it takes to bring the median
            training sequence down to this length. Each halving makes a search four times faster.
        k: How many neighbours vote on a label.
    """

    shorten_to: int | None = None  # for pickles of version 0.1.0

    def __init__(
        self,
        *,
        measure: Measure = DTW(),
        normalize: Normalization = "none",
        shorten_to: int | None = None,
        k: int = 1,
    ) -> None:
        super().__init__(measure=measure, normalize=normalize, k=k)
        if shorten_to is not None:
            check_count("shorten_to", shorten_to)
        self.shorten_to = shorten_to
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
        length = self.as_predictor().state.typical_length
        return shortened(normalized, length, self.shorten_to or length)

    def _embed_in_graph(self, normalized: Value, for_search: bool) -> Value:
        length = self.as_predictor().state.typical_length
        for _ in range(halvings_to(self.shorten_to or length, length)):
            normalized = halved(normalized)
        return normalized

    def _memorizes(self, state: FittedState) -> bool:
        return False
