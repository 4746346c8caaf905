"""The model around a linear baseline (section 6.3)."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_rvsml.baselines.itml import ITML
from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.core.errors import InputError, check_count, warn
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.compact import compact
from lightning_rvsml.encoders.embedder import Embedder, Encode, encode_set
from lightning_rvsml.encoders.linear import LinearMap
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.settings import restore
from lightning_rvsml.training.virtual.base import Targets

_MOST_FEATURES = 10_000
_NEGLIGIBLE = 1e-12  # of the largest variance


class LinearBaseline(SequenceModel):
    """Learns a projection of the frames by another method than RVSML, in one go.

    The projection is scaled to give the training frames a total variance of 1. That changes no
    ranking by DTW, and gives OPW costs near 1 whatever the method.

    Args:
        method: ITML, LMNN, SCML, RVML, LDMLT or SWMD.
        measure: How the projected sequences are compared. It plays no part in learning.
        components: Learn on at most this many principal components of the frames; None for all.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        k: How many neighbours vote on a label.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.

    Attributes:
        weight: The projection, which applies to normalised frames.
    """

    refits = True

    def __init__(
        self,
        *,
        method: LinearMethod = ITML(),
        measure: Measure = DTW(),
        components: int | None = 100,
        normalize: Normalization = "standardize",
        k: int = 1,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            measure=measure, normalize=normalize, k=k, class_weight=class_weight, front=front
        )
        if components is not None:
            check_count("components", components)
        self.method = restore(method, LinearMethod, name="method", example="ITML()")
        self.components = components
        self.embedder = Embedder(LinearMap(as_parameter=False))
        self._without_gradients()
        self._record_settings()

    def display_name(self) -> str:
        return f"{type(self.method).__name__}, {type(self.measure).__name__}"

    @property
    def weight(self) -> Tensor:
        return self.embedder.encoder.get_buffer("weight")

    @weight.setter
    def weight(self, weight: Tensor) -> None:
        self.embedder.encoder.weight = weight

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> None:
        weight = self._learned_weight(data.split, data.normalizer)
        self.weight.copy_(pad(weight, (0, self.weight.shape[1] - weight.shape[1])).to(self.weight))

    def _learned_weight(self, train: SequenceSet, normalizer: Encode) -> Tensor:
        mean, covariance = _moments(train, normalizer)
        variances, axes = (part.flip(-1) for part in torch.linalg.eigh(covariance))
        varying = int((variances > _NEGLIGIBLE * variances[0]).sum())
        if len(mean) == 1:
            warn("One feature can only be rescaled. Use TemporalRVSML.")
        count = min(varying, self.components or varying)
        if not count:
            raise InputError("All training frames are equal, so there is nothing to learn.")
        axes = axes[:, :count] / variances[:count].sum().sqrt()

        def reduce(xs: Sequences) -> Sequences:
            return xs.with_frames(((normalizer(xs).frames - mean) @ axes).float())

        with torch.enable_grad():
            learned = self.method.learn(encode_set(reduce, train), train.labels).detach()
        weight = axes @ compact(learned)
        variance = (weight * (covariance @ weight)).sum()
        if not 0 < variance < torch.inf:
            raise InputError(
                f"{self.method} found no direction that tells the classes apart. Weaken its "
                "regularisation, or add training data."
            )
        return weight / variance.sqrt()

    def _build_embedder(self, schema: Schema, dimension: int) -> None:
        if schema.features > _MOST_FEATURES:
            raise InputError(
                f"A linear baseline takes at most {_MOST_FEATURES:,} features, not "
                f"{schema.features:,}. Use fewer, or DeepBaseline."
            )
        super()._build_embedder(schema, min(schema.features, self.components or schema.features))


def _moments(split: SequenceSet, normalizer: Encode) -> tuple[Tensor, Tensor]:
    """Compute the mean and the covariance of the normalised frames."""
    origin = normalizer(split[0].sequences).frames[0].double()  # keeps an offset from cancelling
    total, gram = torch.zeros_like(origin), origin.new_zeros(len(origin), len(origin))
    for batch in split.batches():
        frames = normalizer(batch.sequences).frames - origin
        total += frames.sum(0)
        gram += frames.T @ frames
    count = split.lengths.sum()
    return origin + total / count, gram / count - torch.outer(total / count, total / count)
