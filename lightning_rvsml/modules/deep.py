"""Deep RVSML (section 5)."""

import math
from copy import deepcopy

import torch
from torch import Tensor

from lightning_rvsml.data.split import Batch
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.errors import InputError
from lightning_rvsml.evaluation import check_encoded
from lightning_rvsml.losses import bank_costs
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.modules.memory import Memory
from lightning_rvsml.modules.rvsml import AlternatingModel
from lightning_rvsml.modules.stepping import FitsByGradient
from lightning_rvsml.sequences import Sequences, per_frame
from lightning_rvsml.settings import restore
from lightning_rvsml.virtual.base import VirtualSequences
from lightning_rvsml.virtual.semantic import DEFAULT_MEASURE
from lightning_rvsml.virtual.temporal_structure import TemporalStructure

_DEFAULT_STEPS = 1000


class DeepRVSML(AlternatingModel, FitsByGradient):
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
        super().__init__(
            measure=measure,
            virtual=virtual,
            start=start,
            refresh_every=refresh_every,
            normalize=normalize,
            keep_gallery=keep_gallery,
            k=k,
        )
        self.encoder = deepcopy(restore(encoder, Encoder, name="encoder", example="MLPEncoder()"))
        self._set_rates(lr, weight_decay)
        if not 0 < frame_fraction <= 1 or (frame_fraction < 1 and not self.encoder.frame_wise):
            raise InputError(
                "frame_fraction must be above 0 and at most 1, and exactly 1 for an encoder that "
                f"sees neighbouring frames, not {frame_fraction!r}."
            )
        self.frame_fraction = frame_fraction
        self._record_settings()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        alignments = self._aligned()
        sequences, indices = self._prepare(batch.sequences), batch.indices
        plans, which = alignments.of(indices)
        if self.frame_fraction < 1:
            kept = torch.randperm(len(plans))[: math.ceil(self.frame_fraction * len(plans))]
            plans, which = plans[kept], which[kept]
            indices = per_frame(indices, sequences.lengths)[kept]
            sequences = Sequences.from_frames(sequences.frames[kept], torch.ones_like(kept))
        encoded = self._embed(sequences)
        costs = bank_costs(alignments.bank, encoded.frames, which)
        if not costs.sum().isfinite():
            check_encoded(encoded, indices)
        return self._loss(costs, plans, batch)

    def _loss(self, costs: Tensor, plans: Tensor, batch: Batch) -> Tensor:
        """Eq. 22 per unit of the plans' mass, so that the rate suits every measure and start."""
        plans = plans.to(costs)
        loss = (plans * costs).sum() / plans.sum().clamp_min(torch.finfo(plans.dtype).tiny)
        self._log_mean("train/loss", loss, batch)
        return loss

    def _default_epochs(self) -> int:
        return min(max(_DEFAULT_STEPS // self._steps_per_epoch(), 5), 100)

    def _create_layers(self, memory: Memory) -> None:
        assert memory.bank is not None
        self.encoder.typical_length = memory.typical_length
        self.encoder.build(memory.features, memory.bank.dimension)

    def _embed(self, normalized: Sequences) -> Sequences:
        return self.encoder(normalized.to(next(self.encoder.parameters()).dtype))

    def _output_lengths(self, lengths: Tensor) -> Tensor:
        return self.encoder.output_lengths(lengths)
