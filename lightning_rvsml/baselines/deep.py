"""The model around a deep baseline (section 6.4)."""

import math

from lightning_rvsml.baselines.losses import FrameLoss, MultiSimilarity
from lightning_rvsml.baselines.objective import FrameObjective
from lightning_rvsml.baselines.sampling import FramePool
from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.model import HasEncoder
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.optimizer import checked_rates
from lightning_rvsml.training.settings import own_encoder, restore
from lightning_rvsml.training.virtual.base import Targets

_DEFAULT_STEPS = 1000


class DeepBaseline(HasEncoder, SequenceModel):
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
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.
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
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            measure=measure, normalize=normalize, k=k, class_weight=class_weight, front=front
        )
        self.loss = restore(loss, FrameLoss, name="loss", example="NCA()")
        self.embedder = Embedder(own_encoder(encoder))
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

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> FrameObjective:
        return FrameObjective(self.loss, FramePool(data.split), self.frames_per_sequence)

    def default_epochs(self, data: TrainingData) -> int:
        return math.ceil(_DEFAULT_STEPS / data.steps_per_epoch())

    def _build_embedder(self, schema: Schema, dimension: int) -> None:
        super()._build_embedder(schema, self.dimension or max(schema.features, 2))
