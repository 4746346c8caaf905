"""The model around a linear baseline (section 6.3)."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_rvsml.baselines.itml import ITML
from lightning_rvsml.baselines.method import LinearMethod
from lightning_rvsml.data.split import Split
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer
from lightning_rvsml.errors import InputError, check_count
from lightning_rvsml.evaluation import Encode, encode_split
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.memory import Memory
from lightning_rvsml.modules.stepping import FitsInSetup
from lightning_rvsml.regression import compact, project
from lightning_rvsml.sequences import Sequences
from lightning_rvsml.settings import restore

_MOST_FEATURES = 10_000
_NEGLIGIBLE = 1e-12  # of the largest variance


class LinearBaseline(SequenceModel, FitsInSetup):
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
        self._record_settings()

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        self._memory = None  # nothing carries over from an earlier fit
        memory, train, normalizer = self._survey_to_learn()
        weight = self._learned_weight(train, normalizer)
        self._remember(memory)
        self.normalizer = normalizer
        self.weight.copy_(pad(weight, (0, self.weight.shape[1] - weight.shape[1])))

    def _learned_weight(self, train: Split, normalizer: Normalizer) -> Tensor:
        mean, covariance = _moments(train, normalizer)
        variances, axes = (part.flip(-1) for part in torch.linalg.eigh(covariance))
        varying = int((variances > _NEGLIGIBLE * variances[0]).sum())
        count = min(varying, self.components or varying)
        if not count:
            raise InputError("All training frames are equal, so there is nothing to learn.")
        axes = axes[:, :count] / variances[:count].sum().sqrt()

        def reduce(xs: Sequences) -> Sequences:
            return xs.with_frames(((normalizer(xs).frames - mean) @ axes).float())

        with torch.enable_grad():
            learned = self.method._learn(encode_split(reduce, train), train.labels).detach()
        weight = axes @ compact(learned)
        variance = (weight * (covariance @ weight)).sum()
        if not 0 < variance < torch.inf:
            raise InputError(
                f"{self.method} found no direction that tells the classes apart. Weaken its "
                "regularisation, or add training data."
            )
        return weight / variance.sqrt()

    def _create_layers(self, memory: Memory) -> None:
        columns = min(memory.features, self.components or memory.features)
        self.register_buffer("weight", torch.zeros(memory.features, columns, dtype=memory.dtype))

    def _embed(self, normalized: Sequences) -> Sequences:
        return project(normalized, self.weight)

    def _searchable(self) -> Encode:
        used = self.weight[:, self.weight.any(0)]
        return lambda sequences: project(self._prepare(sequences), used)

    def _title(self) -> str:
        return f"{type(self.method).__name__}, {type(self.measure).__name__}"


def _moments(split: Split, normalizer: Normalizer) -> tuple[Tensor, Tensor]:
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
