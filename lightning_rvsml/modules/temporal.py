"""The recommended model: deep RVSML with a temporal encoder and augmentation. Not in the paper."""

import math

from torch import Tensor

from lightning_rvsml.data.split import Batch
from lightning_rvsml.encoders.augmentation import Augmentation
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.encoders.temporal import TemporalEncoder
from lightning_rvsml.evaluation import check_encoded
from lightning_rvsml.losses import align_to_bank
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import start_plans
from lightning_rvsml.modules.deep import DeepRVSML
from lightning_rvsml.settings import restore
from lightning_rvsml.virtual.base import VirtualSequences
from lightning_rvsml.virtual.semantic import DEFAULT_MEASURE
from lightning_rvsml.virtual.temporal_structure import TemporalStructure

# An untrained network's alignments give one element nearly every frame, and that sticks.
_DIAGONAL_STEPS = 0.3  # of all steps
_DIAGONAL_STEPS_WITHOUT_AN_END = 500
_SHOWINGS = 1500  # sequences shown in all, per square root of the training set's size
_AFFORDABLE_LENGTH = 64  # longer sequences are shown less often
_MOST_EPOCHS = 150


class TemporalRVSML(DeepRVSML):
    """Deep RVSML on augmented sequences, each batch aligned as it comes.

    Without `max_epochs`, `rvsml` and `RVSMLClassifier` train it for as long as the data calls for.

    Args:
        encoder: The network. The model trains a copy, `model.encoder`.
        measure: How sequences are aligned and compared.
        virtual: What the training sequences are pulled towards.
        augmentation: How training sequences are changed.
        lr: AdamW's highest rate. It rises for a tenth of the steps and then falls to 0.
        weight_decay: AdamW's weight decay.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        keep_gallery: Store the training sequences in checkpoints. Without them a loaded model
            predicts by the nearest virtual sequence.
        k: How many neighbours vote on a label.
    """

    def __init__(
        self,
        *,
        encoder: Encoder = TemporalEncoder(),
        measure: Measure = DEFAULT_MEASURE,
        virtual: VirtualSequences = TemporalStructure(),
        augmentation: Augmentation = Augmentation(),
        lr: float = 5e-3,
        weight_decay: float = 0.05,
        normalize: Normalization = "standardize",
        keep_gallery: bool = True,
        k: int = 1,
    ) -> None:
        if isinstance(augmentation, dict):
            augmentation = Augmentation(**augmentation)
        self.augmentation = restore(
            augmentation, Augmentation, name="augmentation", example="Augmentation()"
        )
        super().__init__(
            encoder=encoder,
            measure=measure,
            virtual=virtual,
            lr=lr,
            weight_decay=weight_decay,
            refresh_every=0,
            normalize=normalize,
            keep_gallery=keep_gallery,
            k=k,
        )

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        bank, index = self._aligned().bank, self._aligned().index[batch.indices]
        sequences = self.augmentation.jitter(self._prepare(self.augmentation.move(batch.sequences)))
        encoded = check_encoded(self._embed(sequences), batch.indices)
        costs, plans = align_to_bank(self.measure, bank, encoded, index)
        objective = ((plans.weights * costs.detach()).sum() + plans.regularizers.sum()) / len(batch)
        self._log_mean("train/objective", objective, batch)
        if self.global_step >= self._diagonal_steps:
            return self._loss(costs, plans.weights, batch)
        diagonal = start_plans("diagonal", encoded.lengths, bank.lengths[index], bank.width)
        return self._loss(costs, diagonal.frames, batch)

    def on_train_start(self) -> None:
        super().on_train_start()
        steps = self.trainer.estimated_stepping_batches
        ends = 0 < steps < math.inf
        self._diagonal_steps = _DIAGONAL_STEPS * steps if ends else _DIAGONAL_STEPS_WITHOUT_AN_END

    @property
    def _batch_size(self) -> int:  # type: ignore[override]
        return min(max(len(self._data().split("train")) // 16, 8), 32)

    def _default_epochs(self) -> int:
        lengths = self._data().split("train").lengths
        discount = min(1.0, math.sqrt(_AFFORDABLE_LENGTH / float(lengths.double().mean())))
        return min(math.ceil(_SHOWINGS * discount / math.sqrt(len(lengths))), _MOST_EPOCHS)
