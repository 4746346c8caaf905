"""The most accurate model: several others, fused into one distance. Not in the paper."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.encoders.base import wake
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.checkpoint.state_dict import Fitted
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.joint_fit import JointFit, Weighing
from lightning_rvsml.models.members import checked_weights, member_view, own_members, prior_weight
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.bank import Bank
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.retrieval.sketches import Sketches
from lightning_rvsml.retrieval.views import View
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.fit_state import FitState, progress_of
from lightning_rvsml.training.objectives.push import batch_size_for_push
from lightning_rvsml.training.optimizer import AdamW
from lightning_rvsml.training.virtual.base import Targets, VirtualSequences


class EnsembleRVSML(SequenceModel):
    """Ranks the training sequences by a weighted geometric mean of its members' distances.

    For the first half of a fit, a quarter of the training set is held out. It decides the weights,
    so that a member that is poor on this data counts little, and calibrates `predict_proba` and
    `reject`. Then all of it is learned from.

    `encode`, the pictures of alignments and `search="virtual"` use the first member alone.

    Args:
        members: Unfitted models, of which it trains copies. By default a `TemporalRVSML` with
            `PyramidEncoder` and `push`, a `RocketRVSML`, and plain DTW.
        weights: One for each member, in place of learned ones. Nothing is then held out.
        keep_gallery: Store the training sequences in checkpoints. Without them a loaded model
            predicts by the nearest virtual sequence of its first member.
        k: How many neighbours vote on a label.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.
    """

    transient = (*SequenceModel.transient, "_joint")
    _joint: JointFit | None = None
    _learned: list[float] | None = None  # the members' weights
    _transfer_weights: list[float] | None = None  # the same, for a gallery with new classes

    def __init__(
        self,
        *,
        members: Sequence[SequenceModel] | None = None,
        weights: Sequence[float] | None = None,
        keep_gallery: bool = True,
        k: int = 1,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        copies = own_members(members)
        if any(isinstance(member, EnsembleRVSML) for member in copies):
            raise InputError("An ensemble cannot be a member. List its members instead.")
        super().__init__(
            measure=copies[0].measure,
            normalize=copies[0].normalize,
            k=k,
            class_weight=class_weight,
            front=front,
        )
        for place, member in enumerate(copies):  # as children, which Lightning gives its Trainer
            self.add_module(f"member{place}", member)
        self.weights, self.keep_gallery = checked_weights(weights, copies), keep_gallery
        if networks := self._networks():
            self.lr, self.weight_decay = networks[0].lr, networks[0].weight_decay
        else:
            self._without_gradients()
        self._record_settings()

    @property
    def members(self) -> list[SequenceModel]:
        """The copies that it trains. They keep no training sequences of their own."""
        return [child for child in self.children() if isinstance(child, SequenceModel)]

    @property
    def measure(self) -> Measure:
        """The first member's measure."""
        return self.members[0].measure

    @measure.setter
    def measure(self, measure: Measure) -> None:
        for first in self.members[:1]:
            first.measure = measure

    @property
    def virtual(self) -> VirtualSequences | None:  # type: ignore[override]
        """The first member's virtual sequences."""
        return self.members[0].virtual

    @property
    def embedder(self) -> Embedder:  # type: ignore[override]
        """The first member's embedder."""
        return self.members[0].embedder

    @property
    def member_weights(self) -> list[float]:
        """How much each member counts. They add up to 1."""
        weights = self.weights or self._learned or [prior_weight(one) for one in self.members]
        return [weight / sum(weights) for weight in weights]

    def display_name(self) -> str:
        return type(self).__name__

    def configure_views(self) -> list[View]:
        weights = self.member_weights
        learned = self.weights is None and self._learned is not None
        transfer = (self._transfer_weights if learned else None) or weights
        return [
            member_view(member, weight, other / sum(transfer))
            for member, weight, other in zip(self.members, weights, transfer, strict=True)
        ]

    def configure_sketches(self) -> dict[int, Sketches]:
        found = (member.configure_sketches() for member in self.members)
        return {place: own[0] for place, own in enumerate(found) if own}

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> JointFit:
        frames = replace(data, raw=None, front=None)  # which is all that the members see
        return JointFit(
            self.members, frames, fresh=not self._fit.continues, learns_weights=self.weights is None
        )

    def start_fit(self, data: TrainingData, *, fresh: bool) -> FitState:
        """Start each member's fit. The members own the embedders, so this model builds none."""
        wake(self)
        previous = None if fresh or not self._networks() else self.schema
        schema = self._inspect(data, previous)
        self.fit_state = FitState(schema, data, continues=previous is not None)
        self._joint = self.configure_objective(data, None)
        self.fit_state.objective = self._joint if self._networks() else None
        if self.members[0].bank is None and not self.keep_gallery:
            raise InputError(
                "keep_gallery=False needs a first member with virtual sequences to predict by, "
                f"which {type(self.members[0]).__name__} lacks."
            )
        self._build(schema, self.members[0].bank, None)
        self._learned = self._learned if previous else None
        self._start_gallery(data)
        return self.fit_state

    def preferred_batches(self, train: SequenceSet, planned: bool) -> tuple[int, bool]:
        return batch_size_for_push(len(train)), True

    def default_epochs(self, data: TrainingData) -> int:
        return max((member.default_epochs(data) for member in self._networks()), default=1)

    def sound_augmentation(self) -> float:
        return min((member.sound_augmentation() for member in self._networks()), default=0.0)

    def configure_optimizers(self) -> Any:
        if not (networks := self._networks()):
            return super().configure_optimizers()
        parts = (one.parameter_groups(self.lr, one.lr / networks[0].lr) for one in networks)
        return AdamW([group for part in parts for group in part], self.lr)

    def on_train_start(self) -> None:
        super().on_train_start()
        self._joint_fit().begin(self.trainer, weighed=self._learned is not None)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        if not self.automatic_optimization or self._joint_fit().is_due(progress_of(self.trainer)):
            self._record(self._joint_fit().weigh())

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Weigh the members, if a validation score may choose this epoch's model."""
        trainer = self.trainer
        choosers = trainer.early_stopping_callbacks + trainer.checkpoint_callbacks
        if trainer.is_last_batch and any(getattr(one, "monitor", None) for one in choosers):
            self._record(self._joint_fit().weigh_so_far())

    def on_train_epoch_end(self) -> None:
        """Align anew for the members that store their alignments."""
        workarounds.log_shared(self, self._joint_fit().refresh(self.trainer), shown=False)

    def on_train_end(self) -> None:
        if not workarounds.searches_rate(self.trainer):
            self._record(self._joint_fit().weigh_so_far())  # if the fit stopped early

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["rvsml"]["holds_out"] = self._joint is not None and self._joint.holds_out

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._joint is not None:
            self._joint.holds_out = checkpoint.get("rvsml", {}).get("holds_out", False)

    def _record(self, weighing: Weighing | None) -> None:
        if weighing is not None:
            self._learned, self._transfer_weights = weighing.weights, weighing.transfer_weights
        if weighing is not None and weighing.scales is not None:
            trained, transfer = weighing.scales
            self.calibration = replace(self.calibration, trained=trained, transfer=transfer)

    def _build(self, schema: Schema, bank: Bank | None, normalizer: Normalizer | None) -> None:
        self.schema, self.bank = schema, bank

    def _fitted(self) -> Fitted:
        own = {"member_weights": self._learned, "transfer_weights": self._transfer_weights}
        return replace(super()._fitted(), own=own)

    def _restore(self, fitted: Fitted, state_dict: dict[str, Any], prefix: str) -> None:
        super()._restore(fitted, state_dict, prefix)
        self._learned = fitted.own.get("member_weights")
        self._transfer_weights = fitted.own.get("transfer_weights")

    def _networks(self) -> list[SequenceModel]:
        return [member for member in self.members if member.automatic_optimization]

    def _joint_fit(self) -> JointFit:
        assert self._joint is not None, "setup('fit') has not run"
        return self._joint
