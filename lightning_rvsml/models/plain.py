"""A measure without learning: the paper's "Ori" rows."""

from lightning_rvsml.core.errors import check_count
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.fixed import Shortening
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.retrieval.views import View
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.loaders import own_data, training_data
from lightning_rvsml.training.virtual.base import Targets


class PlainDistance(SequenceModel):
    """Nearest neighbours on the frames as they are. Fitting only stores the training set.

    Args:
        measure: How sequences are compared.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        shorten_to: Average pairs of adjacent frames, as often as it takes to bring the median
            training sequence down to this length. Each halving makes a search four times faster.
        k: How many neighbours vote on a label.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.
    """

    refits, fits_quickly, learns = True, True, False

    def __init__(
        self,
        *,
        measure: Measure = DTW(),
        normalize: Normalization = "none",
        shorten_to: int | None = None,
        k: int = 1,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            measure=measure, normalize=normalize, k=k, class_weight=class_weight, front=front
        )
        if shorten_to is not None:
            check_count("shorten_to", shorten_to)
        self.shorten_to = shorten_to
        self.embedder = Embedder(Shortening(shorten_to))
        self._without_gradients()
        self._record_settings()

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> None:
        return None

    def configure_views(self) -> list[View]:
        return [View(self.embedder, self.measure, memorizes=False)]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        data = own_data(self.trainer, stage)
        if self.schema is None and data is not None and "train" in data.splits:
            self.start_fit(self.through_front(training_data(self, stage)), fresh=True)
