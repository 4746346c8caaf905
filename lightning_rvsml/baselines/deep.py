"""The model around a deep baseline (section 6.4)."""

import math
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from lightning_rvsml.baselines.losses import FrameLoss, MultiSimilarity
from lightning_rvsml.baselines.sampling import FramePool
from lightning_rvsml.data.split import Batch
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.errors import InputError, check_count
from lightning_rvsml.evaluation import check_encoded
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.memory import Memory
from lightning_rvsml.modules.stepping import FitsByGradient
from lightning_rvsml.sequences import Sequences
from lightning_rvsml.settings import restore

_DEFAULT_STEPS = 1000


class DeepBaseline(SequenceModel, FitsByGradient):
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
        self.encoder = deepcopy(restore(encoder, Encoder, name="encoder", example="MLPEncoder()"))
        if not self.encoder.frame_wise:
            raise InputError(
                f"DeepBaseline learns from single frames, but {type(self.encoder).__name__} sees "
                "their neighbours. Use MLPEncoder."
            )
        if dimension is not None:
            check_count("dimension", dimension)
        check_count("frames_per_sequence", frames_per_sequence, minimum=2)
        self._set_rates(lr, weight_decay)
        self.dimension, self.frames_per_sequence = dimension, frames_per_sequence
        self._record_settings()

    def setup(self, stage: str) -> None:
        if stage == "fit":
            memory, train, normalizer = self._survey_to_learn()
            self._remember(memory)
            self.normalizer, self._pool, self._labels = normalizer, FramePool(train), train.labels

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        indices = batch.indices.repeat_interleave(self.frames_per_sequence)
        labels = self._labels[indices]
        encoded = check_encoded(self._encode(self._pool.draw(labels)), indices).frames
        with torch.autocast(self.device.type, enabled=False):
            exact = encoded.to(torch.promote_types(encoded.dtype, torch.float32))
            loss = self.loss(exact, labels.to(self.device))
        self._log_mean("train/loss", loss, batch)
        return loss

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_pool": None}

    def _default_epochs(self) -> int:
        return math.ceil(_DEFAULT_STEPS / self._steps_per_epoch())

    def _create_layers(self, memory: Memory) -> None:
        self.encoder.build(memory.features, self.dimension or max(memory.features, 2))

    def _embed(self, normalized: Sequences) -> Sequences:
        return self.encoder(normalized.to(next(self.encoder.parameters()).dtype))

    def _title(self) -> str:
        return f"{type(self.loss).__name__}, {type(self.measure).__name__}"
