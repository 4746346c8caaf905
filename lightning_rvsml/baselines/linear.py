"""The model around a linear baseline (section 6.3)."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_rvsml.baselines.itml import ITML
from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.core.errors import InputError, check_count, warn
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.compact import compact
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.checkpoint.settings import restore
from lightning_rvsml.retrieval.embedder import Encode, encode_split
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training.fit_state import Fit
from lightning_rvsml.training.objectives.regression import project
from lightning_rvsml.training.source import TrainingSource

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

    Attributes:
        weight: The projection, which applies to normalised frames.
    """

    weight: Tensor

    def __init__(
        self,
        *,
        method: LinearMethod = ITML(),
        measure: Measure = DTW(),
        components: int | None = 100,
        normalize: Normalization = "standardize",
        k: int = 1,
    ) -> None:
        super().__init__(measure=measure, normalize=normalize, k=k)
        if components is not None:
            check_count("components", components)
        self.method = restore(method, LinearMethod, name="method", example="ITML()")
        self.components = components
        self._without_gradients()
        self._record_settings()

    def display_name(self) -> str:
        return f"{type(self.method).__name__}, {type(self.measure).__name__}"

    def _start_fit(self, source: TrainingSource) -> Fit:
        self.fitted_state = None  # nothing carries over from an earlier fit
        state, data = self._inspect_training_data(source)
        weight = self._learned_weight(data.split, data.normalizer)
        self._set_state(state, data.normalizer)
        self.weight.copy_(pad(weight, (0, self.weight.shape[1] - weight.shape[1])).to(self.weight))
        return Fit(state, data)

    def _learned_weight(self, train: SequenceSet, normalizer: Normalizer) -> Tensor:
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
            learned = self.method.learn(encode_split(reduce, train), train.labels).detach()
        weight = axes @ compact(learned)
        variance = (weight * (covariance @ weight)).sum()
        if not 0 < variance < torch.inf:
            raise InputError(
                f"{self.method} found no direction that tells the classes apart. Weaken its "
                "regularisation, or add training data."
            )
        return weight / variance.sqrt()

    def _create_layers(self, state: FittedState) -> None:
        columns = min(state.features, self.components or state.features)
        self.register_buffer("weight", torch.zeros(state.features, columns, dtype=state.dtype))

    def _embed(self, normalized: Sequences) -> Sequences:
        return project(normalized, self.weight)

    def _embed_for_search(self) -> Encode:
        return partial(project, weight=self.weight[:, self.weight.any(0)])

    def _embed_in_graph(self, normalized: Value, for_search: bool) -> Value:
        return normalized @ self.weight[:, self.weight.any(0)]


def _moments(split: SequenceSet, normalizer: Normalizer) -> tuple[Tensor, Tensor]:
    """The mean and the covariance of the normalised frames."""
    if split.source.features > _MOST_FEATURES:
        raise InputError(
            f"A linear baseline takes at most {_MOST_FEATURES:,} features, not "
            f"{split.source.features:,}. Use fewer, or DeepBaseline."
        )
    origin = normalizer(split[0].sequences).frames[0].double()  # keeps an offset from cancelling
    total, gram = torch.zeros_like(origin), origin.new_zeros(len(origin), len(origin))
    for batch in split.batches():
        frames = normalizer(batch.sequences).frames - origin
        total += frames.sum(0)
        gram += frames.T @ frames
    count = split.lengths.sum()
    return origin + total / count, gram / count - torch.outer(total / count, total / count)
