"""The most accurate model: several others, fused into one distance. Not in the paper."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.joint_fit import JointFit
from lightning_rvsml.models.members import as_member, checked_weights, own_members, prior_weight
from lightning_rvsml.retrieval.embedder import Encode
from lightning_rvsml.retrieval.fusion import Fusion
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.fit_state import Fit, progress_of
from lightning_rvsml.training.objectives.push import batch_size_for_push
from lightning_rvsml.training.optimizer import AdamW
from lightning_rvsml.training.source import TrainingSource
from lightning_rvsml.training.virtual.base import VirtualSequences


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
    """

    _joint: JointFit | None = None

    def __init__(
        self,
        *,
        members: Sequence[SequenceModel] | None = None,
        weights: Sequence[float] | None = None,
        keep_gallery: bool = True,
        k: int = 1,
    ) -> None:
        copies = own_members(members)
        if any(isinstance(member, EnsembleRVSML) for member in copies):
            raise InputError("An ensemble cannot be a member. List its members instead.")
        super().__init__(measure=copies[0].measure, normalize=copies[0].normalize, k=k)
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
        """That of the first member."""
        return self.members[0].measure

    @measure.setter
    def measure(self, measure: Measure) -> None:
        for first in self.members[:1]:
            first.measure = measure

    @property
    def virtual(self) -> VirtualSequences | None:  # type: ignore[override]
        """Those of the first member."""
        return self.members[0].virtual

    @property
    def member_weights(self) -> list[float]:
        """How much each member counts. They add up to 1."""
        learned = self.fitted_state and self.fitted_state.member_weights
        weights = self.weights or learned or [prior_weight(member) for member in self.members]
        return [weight / sum(weights) for weight in weights]

    def display_name(self) -> str:
        return type(self).__name__

    def expect_range(self, usual: Tensor | None) -> None:
        for member in self.members:
            member.expect_range(usual)

    def configure_optimizers(self) -> Any:
        if not (networks := self._networks()):
            return super().configure_optimizers()
        groups = [
            AdamW.group(one.parameters(), self.lr, one.lr / networks[0].lr, one.weight_decay)
            for one in networks
        ]
        return AdamW(groups, self.lr)

    def on_train_start(self) -> None:
        super().on_train_start()
        weighed = self.as_predictor().state.member_weights is not None
        self._joint_fit().begin(self.trainer, weighed=weighed)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_start(batch, batch_idx)
        if not self.automatic_optimization or self._joint_fit().is_due(progress_of(self.trainer)):
            self._record(self._joint_fit().weigh())

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        """A score that may choose this epoch's model must be that of weights which suit it."""
        trainer = self.trainer
        choosers = trainer.early_stopping_callbacks + trainer.checkpoint_callbacks
        if trainer.is_last_batch and any(getattr(one, "monitor", None) for one in choosers):
            self._record(self._joint_fit().findings_so_far())

    def on_train_epoch_end(self) -> None:
        """Members that store their alignments get new ones."""
        workarounds.log_shared(self, self._joint_fit().refresh(self.trainer), shown=False)

    def on_train_end(self) -> None:
        if not workarounds.searches_rate(self.trainer):
            self._record(self._joint_fit().findings_so_far())  # if the fit stopped early

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["rvsml"]["holds_out"] = self._joint is not None and self._joint.holds_out

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._joint is not None:
            self._joint.holds_out = checkpoint.get("rvsml", {}).get("holds_out", False)

    def _record(self, findings: dict[str, Any]) -> None:
        if findings:
            self.fitted_state = replace(self.as_predictor().state, **findings)

    def _start_fit(self, source: TrainingSource) -> Fit:
        previous = None if self._untrained or not self._networks() else self.fitted_state
        state = source.inspect(previous, self.k, learns=True)
        self._joint = JointFit(
            self.members, source, untrained=previous is None, learns_weights=self.weights is None
        )
        lead = self.members[0].as_predictor().state
        if lead.bank is None and not self.keep_gallery:
            raise InputError(
                "keep_gallery=False needs a first member with virtual sequences to predict by, "
                f"which {type(self.members[0]).__name__} lacks."
            )
        words = {"word_center": lead.word_center, "word_vectors": lead.word_vectors}
        self._set_state(replace(state, bank=lead.bank, **words))  # type: ignore[arg-type]
        data = source.training_data(state, Normalizer(state.features, state.dtype))
        return Fit(state, data, self._joint if self._networks() else None)

    def _create_layers(self, state: FittedState) -> None:
        pass  # each member makes its own

    def _normalized(self, sequences: Sequences) -> Sequences:
        return self.members[0].as_predictor().embedder.normalize(sequences)

    def _embed(self, normalized: Sequences) -> Sequences:
        return self.members[0].as_predictor().embedder.embed(normalized)

    def _embed_for_search(self) -> Encode:
        return self.members[0].as_predictor().embedder.for_search().embed

    def _in_graph(self, frames: Value, for_search: bool) -> Value:
        return self.members[0].as_predictor().embedder.in_graph(frames, for_search)

    def _fusion(self) -> Fusion:
        return Fusion([as_member(one, self._lock) for one in self.members], self.member_weights)

    def _preferred_batches(self, sequences: int) -> tuple[int, bool]:
        return batch_size_for_push(sequences), True

    def _default_epochs(self, source: TrainingSource) -> int:
        return self._joint_fit().epochs

    def _networks(self) -> list[SequenceModel]:
        return [member for member in self.members if member.automatic_optimization]

    def _joint_fit(self) -> JointFit:
        assert self._joint is not None, "setup('fit') has not run"
        return self._joint
