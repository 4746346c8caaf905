"""The fastest model: a closed form on fixed random convolutions. Not in the paper."""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count, check_number
from lightning_rvsml.core.sequences import Sequences, blocks
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.encoders.random_convolutions import RandomConvolutions
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.retrieval.onnx.convolutions import described
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training.fit_state import Fit
from lightning_rvsml.training.objectives.ridge import LANDMARKS, solve_ridge
from lightning_rvsml.training.source import TrainingSource

_SAMPLED_FRAMES = 16_384  # on which the thresholds are drawn
_SCORED_AT_ONCE = 256  # sequences
_MOST_VALUES = 2**29  # in the weights, and in the landmarks' descriptors


class RocketRVSML(SequenceModel):
    """Pools random convolutions over the stages of a sequence, and regresses them onto the classes.

    A sequence is encoded as one frame of class scores, and the highest decides. `nearest` and MAP
    rank the training sequences by the distance between scores. The fit takes no epochs.

    Args:
        kernels: How many convolutions there are, rounded up to a multiple of 224.
        stages: The equal parts of a sequence that are pooled, besides the whole.
        beta: The weight of the ridge. By default leave-one-out chooses it, from 1e-4 to 10.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        keep_gallery: Store the training sequences in checkpoints. Predicting does not need them.
        k: How many neighbours vote on a label with `search="exact"`.
    """

    encodes_scores = True
    center: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(
        self,
        *,
        kernels: int = 1792,
        stages: int = 4,
        beta: float | None = None,
        normalize: Normalization = "standardize",
        keep_gallery: bool = True,
        k: int = 1,
    ) -> None:
        super().__init__(measure=DTW(), normalize=normalize, k=k)
        check_count("kernels", kernels)
        check_count("stages", stages)
        if beta is not None:
            check_number("beta", beta)
        self.kernels, self.stages, self.beta, self.keep_gallery = (
            kernels,
            stages,
            beta,
            keep_gallery,
        )
        self._without_gradients()
        self._record_settings()

    def display_name(self) -> str:
        return type(self).__name__

    def _start_fit(self, source: TrainingSource) -> Fit:
        self.fitted_state = None  # nothing carries over from an earlier fit
        state, data = self._inspect_training_data(source)
        self._set_state(replace(state, bank=UnitBank(len(state.classes), 1)), data.normalizer)
        [seed, *_] = data.ranks.gather([int(torch.randint(2**62, ()))])
        random, train = torch.Generator().manual_seed(seed), data.split
        order = torch.randperm(len(train), generator=random)
        sample = train.take(order[next(blocks(train.lengths[order], _SAMPLED_FRAMES))])
        with torch.no_grad():
            self.convolutions.draw(self._normalized(sample.sequences), random)
            ridge = solve_ridge(
                lambda sequences: self.convolutions(self._normalized(sequences)),
                data,
                self.beta,
                random,
            )
        for name in ("center", "weight", "bias"):
            self.get_buffer(name).copy_(getattr(ridge, name))
        return Fit(state, data)

    def _create_layers(self, state: FittedState) -> None:
        classes, most = len(state.classes), _MOST_VALUES // max(len(state.classes), LANDMARKS)
        if (size := RandomConvolutions.size(self.kernels, self.stages)) > most:
            raise InputError(
                f"kernels={self.kernels} and stages={self.stages} give {size:,} descriptors, but "
                f"the limit for {classes:,} classes is {most:,}. Lower either."
            )
        self.convolutions = RandomConvolutions(
            state.features, state.typical_length, self.kernels, self.stages
        )
        self.register_buffer("center", torch.zeros(size))
        self.register_buffer("weight", torch.zeros(size, classes))
        self.register_buffer("bias", torch.zeros(classes))

    def _embed(self, normalized: Sequences) -> Sequences:
        starts = range(0, len(normalized), _SCORED_AT_ONCE)
        scores = [self._scores(normalized[start : start + _SCORED_AT_ONCE]) for start in starts]
        return Sequences.from_frames(torch.cat(scores), [1] * len(normalized))

    def _embed_in_graph(self, normalized: Value, for_search: bool) -> Value:
        return (described(self.convolutions, normalized) - self.center) @ self.weight + self.bias

    def _scores(self, normalized: Sequences) -> Tensor:
        descriptors = self.convolutions(normalized).flatten(1)
        with torch.autocast(descriptors.device.type, enabled=False):
            return (descriptors - self.center) @ self.weight.to(descriptors) + self.bias
