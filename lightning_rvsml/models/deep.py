"""Deep RVSML (section 5)."""

from functools import partial

from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.outliers import SURE_GAP
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.base import Encoder, run_encoder
from lightning_rvsml.encoders.compact import compact_encoder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.checkpoint.settings import own_encoder
from lightning_rvsml.retrieval.embedder import Encode
from lightning_rvsml.retrieval.onnx.encoders import encoded
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.alternation import Alternation, checked_virtual, with_targets
from lightning_rvsml.training.fit_state import Fit
from lightning_rvsml.training.objectives.aligned import BatchPlanLoss, StoredPlanLoss
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.objectives.base import Objective
from lightning_rvsml.training.optimizer import checked_rates
from lightning_rvsml.training.source import TrainingSource
from lightning_rvsml.training.virtual.base import (
    DEFAULT_MEASURE,
    Targets,
    VirtualSequences,
    measure_for,
)
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure

_DEFAULT_STEPS = 1000


class DeepRVSML(SequenceModel):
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
    ) -> None:
        super().__init__(measure=measure, normalize=normalize, k=k)
        self.virtual = checked_virtual(virtual, start, refresh_every)
        self.measure = measure_for(self.virtual, self.measure)
        self.start, self.refresh_every, self.keep_gallery = start, refresh_every, keep_gallery
        self.encoder = own_encoder(encoder)
        self.normalize = "none" if self.encoder.raw_frames else normalize
        self.lr, self.weight_decay = checked_rates(lr, weight_decay)
        if not 0 < frame_fraction <= 1 or (frame_fraction < 1 and not self.encoder.frame_wise):
            raise InputError(
                "frame_fraction must be above 0 and at most 1, and exactly 1 for an encoder that "
                f"sees neighbouring frames, not {frame_fraction!r}."
            )
        self.frame_fraction = frame_fraction
        self._record_settings()

    def on_train_epoch_end(self) -> None:
        """Align every training sequence anew, by this epoch's network."""
        if (plans := self._current_fit().plans()).is_due(self.trainer):
            workarounds.log_shared(self, plans.refresh(self.trainer, self.as_predictor()))

    def expect_range(self, usual: Tensor | None) -> None:
        super().expect_range(usual)
        if self.encoder.raw_frames and usual is not None:
            self.normalizer.set_range(usual)
            self.normalizer.gap = SURE_GAP  # a body may well stand far from those of training

    def _start_fit(self, source: TrainingSource) -> Fit:
        state, data = self._inspect_training_data(source)
        targets = data.targets(self.virtual, self.measure)
        self._set_state(with_targets(state, targets), data.normalizer)
        self.expect_range(state.usual_range)
        lengths = self.encoder.output_lengths(data.split.lengths)
        alignments = Alignments(data, targets, lengths, self.start)
        plans = Alternation(alignments, self.refresh_every, outdated=not self._untrained)
        return Fit(state, data, self._objective(targets, alignments), plans)

    def _objective(self, targets: Targets, alignments: Alignments) -> Objective:
        if alignments.data.indexed:
            return StoredPlanLoss(alignments, self.frame_fraction)
        # A user's loader does not say which sequences a batch holds, and may have changed them.
        return BatchPlanLoss(
            targets, False, self.measure, self.start, lambda _: alignments.refreshed
        )

    def _default_epochs(self, source: TrainingSource) -> int:
        return min(max(_DEFAULT_STEPS // source.steps_per_epoch(), 5), 100)

    def _create_layers(self, state: FittedState) -> None:
        assert state.bank is not None
        self.encoder.typical_length = state.typical_length
        self.encoder.build(state.features, state.bank.dimension)

    def _embed(self, normalized: Sequences) -> Sequences:
        return run_encoder(self.encoder, normalized)

    def _embed_for_search(self) -> Encode:
        return partial(run_encoder, compact_encoder(self.encoder))

    def _embed_in_graph(self, normalized: Value, for_search: bool) -> Value:
        return encoded(compact_encoder(self.encoder) if for_search else self.encoder, normalized)
