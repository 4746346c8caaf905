"""The model around a deep baseline (section 6.4)."""

import math
from functools import partial

from lightning_rvsml.baselines.losses import FrameLoss, MultiSimilarity
from lightning_rvsml.baselines.objective import FrameObjective
from lightning_rvsml.baselines.sampling import FramePool
from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder, run_encoder
from lightning_rvsml.encoders.compact import compact_encoder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.checkpoint.settings import own_encoder, restore
from lightning_rvsml.retrieval.embedder import Encode
from lightning_rvsml.retrieval.onnx.encoders import encoded
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training.fit_state import Fit
from lightning_rvsml.training.optimizer import checked_rates
from lightning_rvsml.training.source import TrainingSource

_DEFAULT_STEPS = 1000


class DeepBaseline(SequenceModel):
    """Trains a network on single frames, each with the label of its sequence.

    Args:
        loss: NCA, Contrastive, BinomialDeviance, LiftedStructure, HardTriplet, SemiHardTriplet
            or MultiSimilarity.
        encoder: A network that sees each frame alone. The model trains a copy, `model.encoder`.
        measure: How the encoded sequences are compared. It plays no part in learning.
        dimension: The size of an encoded frame. By default that of the input, and at least 2.
        frames_per_sequence: For each sequence of a batch, this many frames are drawn from all the
            sequences of its class.
        lr: AdamW's highest rate. It rises for a tenth of the steps and then falls to 0.
        weight_decay: AdamW's weight decay.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        k: How many neighbours vote on a label.
    """

    can_hold_out = False  # it draws its frames from the whole training set

    def __init__(
        self,
        *,
        loss: FrameLoss = MultiSimilarity(),
        encoder: Encoder = MLPEncoder(),
        measure: Measure = DTW(),
        dimension: int | None = None,
        frames_per_sequence: int = 4,
        lr: float = 5e-4,
        weight_decay: float = 0.01,
        normalize: Normalization = "standardize",
        k: int = 1,
    ) -> None:
        super().__init__(measure=measure, normalize=normalize, k=k)
        self.loss = restore(loss, FrameLoss, name="loss", example="NCA()")
        self.encoder = own_encoder(encoder)
        if not self.encoder.frame_wise:
            raise InputError(
                f"DeepBaseline learns from single frames, but {type(self.encoder).__name__} sees "
                "their neighbours. Use MLPEncoder."
            )
        if dimension is not None:
            check_count("dimension", dimension)
        check_count("frames_per_sequence", frames_per_sequence, minimum=2)
        self.lr, self.weight_decay = checked_rates(lr, weight_decay)
        self.dimension, self.frames_per_sequence = dimension, frames_per_sequence
        self._record_settings()

    def display_name(self) -> str:
        return f"{type(self.loss).__name__}, {type(self.measure).__name__}"

    def _start_fit(self, source: TrainingSource) -> Fit:
        state, data = self._inspect_training_data(source)
        self._set_state(state, data.normalizer)
        pool = FramePool(data.split)
        return Fit(state, data, FrameObjective(self.loss, pool, self.frames_per_sequence))

    def _default_epochs(self, source: TrainingSource) -> int:
        return math.ceil(_DEFAULT_STEPS / source.steps_per_epoch())

    def _create_layers(self, state: FittedState) -> None:
        self.encoder.build(state.features, self.dimension or max(state.features, 2))

    def _embed(self, normalized: Sequences) -> Sequences:
        return run_encoder(self.encoder, normalized)

    def _embed_for_search(self) -> Encode:
        return partial(run_encoder, compact_encoder(self.encoder))

    def _embed_in_graph(self, normalized: Value, for_search: bool) -> Value:
        return encoded(compact_encoder(self.encoder) if for_search else self.encoder, normalized)
