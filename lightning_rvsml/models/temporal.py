"""Deep RVSML with a temporal encoder and augmentation. Not in the paper."""

import math

from lightning_rvsml.core.errors import InputError, check_number
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.encoders.augmentation import Augmentation
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.fitted_augmentation import fitted, for_raw_frames
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.encoders.temporal import TemporalEncoder
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.models.deep import DeepRVSML
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.objectives.aligned import BatchPlanLoss
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.objectives.base import Objective, Progress
from lightning_rvsml.training.objectives.push import PushLoss, batch_size_for_push
from lightning_rvsml.training.settings import restore
from lightning_rvsml.training.virtual.base import (
    DEFAULT_MEASURE,
    DescribedSequences,
    Targets,
    VirtualSequences,
)
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure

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
        push: The weight of a softmax loss that pushes each sequence away from the virtual
            sequences of other classes; 1 is a good one. It needs `TemporalStructure` or
            `Semantic`, and doubles the epochs that the model chooses.
        start: The plans of the first steps: "diagonal" (equal segments) or, for `Semantic`
            targets, whose words are in no order of time, "uniform".
        lr: AdamW's highest rate. It rises for a tenth of the steps and then falls to 0.
        weight_decay: AdamW's weight decay.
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

    def __init__(
        self,
        *,
        encoder: Encoder = TemporalEncoder(),
        measure: Measure = DEFAULT_MEASURE,
        virtual: VirtualSequences = TemporalStructure(),
        augmentation: Augmentation = Augmentation(),
        push: float = 0.0,
        start: Start = "diagonal",
        lr: float = 5e-3,
        weight_decay: float = 0.05,
        normalize: Normalization = "standardize",
        keep_gallery: bool = True,
        k: int = 1,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        if isinstance(augmentation, dict):
            augmentation = Augmentation(**augmentation)
        self.augmentation = restore(
            augmentation, Augmentation, name="augmentation", example="Augmentation()"
        )
        check_number("push", push, allow_zero=True)
        self.push = push
        super().__init__(
            encoder=encoder,
            measure=measure,
            virtual=virtual,
            lr=lr,
            weight_decay=weight_decay,
            start=start,
            refresh_every=0,
            normalize=normalize,
            keep_gallery=keep_gallery,
            k=k,
            class_weight=class_weight,
            front=front,
        )
        described = isinstance(self.virtual, DescribedSequences)
        if push and not described and type(self.virtual) is not TemporalStructure:
            raise InputError(
                "push needs virtual=TemporalStructure() or Semantic(), not "
                f"{type(self.virtual).__name__}. Leave out one of the two."
            )

    def _loss(self, targets: Targets, alignments: Alignments) -> Objective:
        data, settings = alignments.data, self.augmentation
        if self.encoder.pretrained_parameters() and settings == Augmentation():
            settings = Augmentation(warp=0, crop=0)  # the network expects its frames as they come
        raw = self.encoder.raw_frames
        change = for_raw_frames(settings) if raw else fitted(settings, data.split, data.normalizer)
        if self.push:
            bank = targets.bank
            words = bank.sequences() if isinstance(self.virtual, DescribedSequences) else None
            return PushLoss(bank.width, self.push, self.measure, _aligns, change, self.start, words)
        return BatchPlanLoss(
            targets, data.indexed, self.measure, self.start, _aligns, change, logs_objective=True
        )

    def sound_augmentation(self) -> float:
        return self.augmentation.sound

    def preferred_batches(self, train: SequenceSet, planned: bool) -> tuple[int, bool]:
        if self.push:
            return batch_size_for_push(len(train)), True
        # Short sequences get so many planned epochs that fewer, larger batches learn as well.
        short = planned and train.lengths.double().mean() <= _AFFORDABLE_LENGTH
        size = math.ceil(len(train) / 6) if short else len(train) // 16
        return min(max(size, 8), 32), True

    def default_epochs(self, data: TrainingData) -> int:
        lengths = data.split.lengths
        discount = min(1.0, math.sqrt(_AFFORDABLE_LENGTH / float(lengths.double().mean())))
        epochs = min(math.ceil(_SHOWINGS * discount / math.sqrt(len(lengths))), _MOST_EPOCHS)
        return 2 * epochs if self.push else epochs


def _aligns(progress: Progress) -> bool:
    first = _DIAGONAL_STEPS * progress.steps if progress.has_end else _DIAGONAL_STEPS_WITHOUT_AN_END
    return progress.step >= first
