"""Deep RVSML (section 5)."""

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.model import HasEncoder
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.training.alternation import Alternation
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.aligned import BatchPlanLoss, StoredPlanLoss
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.objectives.base import Objective
from lightning_rvsml.training.optimizer import checked_rates
from lightning_rvsml.training.settings import own_encoder, own_virtual
from lightning_rvsml.training.virtual.base import (
    DEFAULT_MEASURE,
    Targets,
    VirtualSequences,
    measure_for,
)
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure

_DEFAULT_STEPS = 1000


class DeepRVSML(HasEncoder, SequenceModel):
    """Learns a network that pulls each frame towards the virtual elements it is aligned with.

    Args:
        encoder: The network, by default the paper's. The model trains a copy, `model.encoder`.
        measure: How sequences are aligned and compared: DTW, or Sinkhorn for `Semantic`.
        virtual: What the training sequences are pulled towards.
        lr: AdamW's highest rate. It rises for a tenth of the steps and then falls to 0.
        weight_decay: AdamW's weight decay.
        frame_fraction: Learn from this random part of each batch's frames. Neighbouring frames
            are alike, so larger batches with fewer frames each learn more for the same work.
            Only for encoders that see each frame alone.
        start: The first plans: "diagonal" (equal segments) or "uniform" (the paper's).
        refresh_every: Epochs between refreshes of the alignments; 0 keeps the first plans.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        keep_gallery: Store the training sequences in checkpoints. Without them a loaded model
            predicts by the nearest virtual sequence.
        k: How many neighbours vote on a label.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.
    """

    virtual: VirtualSequences

    def __init__(
        self,
        *,
        encoder: Encoder = MLPEncoder(),
        measure: Measure = DEFAULT_MEASURE,
        virtual: VirtualSequences = TemporalStructure(),
        lr: float = 2e-3,
        weight_decay: float = 0.01,
        frame_fraction: float = 1.0,
        start: Start = "diagonal",
        refresh_every: int = 1,
        normalize: Normalization = "standardize",
        keep_gallery: bool = True,
        k: int = 1,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            measure=measure, normalize=normalize, k=k, class_weight=class_weight, front=front
        )
        self.virtual = own_virtual(virtual, start, refresh_every)
        self.measure = measure_for(self.virtual, self.measure)
        self.start, self.refresh_every, self.keep_gallery = start, refresh_every, keep_gallery
        self.embedder = Embedder(own_encoder(encoder))
        self.normalize = "none" if self.encoder.raw_frames else normalize
        self.lr, self.weight_decay = checked_rates(lr, weight_decay)
        if not 0 < frame_fraction <= 1 or (frame_fraction < 1 and not self.encoder.frame_wise):
            raise InputError(
                "frame_fraction must be above 0 and at most 1, and exactly 1 for an encoder that "
                f"sees neighbouring frames, not {frame_fraction!r}."
            )
        self.frame_fraction = frame_fraction
        self._record_settings()

    def configure_targets(self, data: TrainingData) -> Targets:
        return self.virtual.generate(data, self.measure)

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> Alternation:
        assert targets is not None
        lengths = self.encoder.output_lengths(data.split.lengths)
        alignments = Alignments(data, targets, lengths, self.start)
        loss, outdated = self._loss(targets, alignments), self._fit.continues
        return Alternation(
            alignments, self.measure, self.refresh_every, outdated=outdated, loss=loss
        )

    def default_epochs(self, data: TrainingData) -> int:
        return min(max(_DEFAULT_STEPS // data.steps_per_epoch(), 5), 100)

    def _loss(self, targets: Targets, alignments: Alignments) -> Objective:
        if alignments.data.indexed:
            return StoredPlanLoss(alignments, self.frame_fraction)
        # A user's loader does not say which sequences a batch holds, and may have changed them.
        return BatchPlanLoss(
            targets, False, self.measure, self.start, lambda _: alignments.refreshed
        )
