"""The base of every model. It joins an embedder and an objective to Lightning's hooks."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import torch
from torch import Tensor

from lightning_rvsml.core.errors import check_choice
from lightning_rvsml.core.labels import Label
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, holds_tensors
from lightning_rvsml.data.queries import read_queries
from lightning_rvsml.encoders.base import Encoder, wake
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.models.checkpoint.state_dict import Fitted
from lightning_rvsml.models.fronts import Steps, front_for_fit, own_front
from lightning_rvsml.models.stored_module import StoredModule
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.fit_state import FitState, progress_of
from lightning_rvsml.training.loaders import introduce_to_data, own_data, training_data
from lightning_rvsml.training.objectives.base import Objective
from lightning_rvsml.training.optimizer import FINE_TUNING, AdamW
from lightning_rvsml.training.scoring import Scoring, score_names
from lightning_rvsml.training.virtual.base import Targets

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Model(StoredModule, ABC):
    """A map of sequences into a learned space, which a Trainer fits.

    This is the type of every model, and of what `load` returns.
    """

    lr: float
    weight_decay: float
    continuous = False  # whether it finds events in recordings, instead of labelling sequences
    refits = False  # whether each fit starts afresh, instead of continuing the last
    last_evaluation: Any = None  # of the latest validation or test
    fit_state: FitState | None = None
    gallery_loader: Any = None  # has the training sequences of a user's loader, unaugmented
    _scorings: list[Scoring] | None = None  # one for each loader
    _only_tuned = _has_default_front = False
    transient = (
        *StoredModule.transient,
        "last_evaluation",
        "fit_state",
        "gallery_loader",
        "_scorings",
    )

    def __init__(self, *, normalize: Normalization, front: Steps = None) -> None:
        super().__init__()
        check_choice("normalize", normalize, get_args(Normalization))
        self.normalize, self.front = normalize, own_front(front)

    @property
    def classes(self) -> list[Label]:
        """The labels that it was trained on."""
        return self.schema.classes if self.schema else []

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the training features, where they had any."""
        return self.schema.feature_names if self.schema else None

    def forward(self, xs: Any) -> Sequences:
        """Encode (frames, features) sequences differentiably, in the current mode and device."""
        return self.embedder(read_queries(self.fitted_schema(), xs))

    def encode(self, xs: Any) -> Any:
        """Encode sequences as a list of (frames, dimension), or `Sequences` for `Sequences`."""
        sequences = read_queries(self.fitted_schema(), xs)
        encoded = self.embedder.encode_all(sequences).to(sequences.frames)
        if isinstance(xs, Sequences):
            return encoded
        return [one if holds_tensors(xs) else one.numpy() for one in encoded]

    def display_name(self) -> str:
        """Give the model's name for tables of scores."""
        return type(self).__name__

    # What each model supplies

    def configure_targets(self, data: TrainingData) -> Targets | None:
        """Make the virtual sequences, if any. They set the size of an encoded frame."""
        return None

    @abstractmethod
    def configure_objective(self, data: TrainingData, targets: Targets | None) -> Objective | None:
        """Make the objective, once the layers exist; or fit in closed form, and give None."""

    @abstractmethod
    def configure_scoring(self, stage: str, loader: int) -> Scoring:
        """Make the scorer of one loader in a validation ("val") or a test."""

    @abstractmethod
    def figures(self, examples: SequenceSet | None, *, ids: bool = True) -> dict[str, "Figure"]:
        """Draw the latest evaluation, or else `examples`. With `ids`, titles may name sequences."""

    def preferred_batches(self, train: SequenceSet, planned: bool) -> tuple[int, bool]:
        """Give the batch size and whether to shuffle. `planned` means the model sets the epochs."""
        return 32, True

    def default_epochs(self, data: TrainingData) -> int:
        """Choose the number of epochs, for a user who has not."""
        return 1

    def sound_augmentation(self) -> float:
        """Tell how strongly waveforms may be changed before the front. Stored plans allow none."""
        return 0.0

    # Fitting

    def configure_callbacks(self) -> Any:
        introduce_to_data(self)  # the only hook before a DataModule's setup, on every rank
        return []

    def setup(self, stage: str) -> None:
        if (datamodule := introduce_to_data(self)) is not None:
            datamodule.setup(stage)
        workarounds.check_tuners(self, stage)
        if stage != "fit":
            return
        raw = training_data(self)
        data = self.through_front(raw)
        planned = bool(workarounds.callbacks_of(self.trainer, workarounds.DefaultEpochs))
        for one in (raw, data):
            one.datamodule.prefer_batches(*self.preferred_batches(data.split, planned))
        workarounds.prepare_batch_size_search(self.trainer, raw.datamodule)
        fresh, self._only_tuned = self._only_tuned, False
        self.start_fit(data, fresh=fresh).planned = planned
        if planned:
            shares = data.ranks.count if self.automatic_optimization else 1  # of an epoch's steps
            self.trainer.fit_loop.max_epochs = shares * self.default_epochs(data)
        with self.saving_gallery(False):
            workarounds.restart_averaging(self)

    def through_front(self, data: TrainingData) -> TrainingData:
        """Settle the front steps for a fit, and apply them to its data."""
        self._settle_front(data)
        return data.through(self.front)

    def start_fit(self, data: TrainingData, *, fresh: bool) -> FitState:
        """Inspect the data, build the embedder and make the objective.

        Unless `fresh` is set, a fitted model continues with its weights and its normalisation.
        """
        wake(self)  # `load` leaves it in eval mode, and Lightning would train it so
        if self.refits:
            self.schema = None
        previous = None if fresh else self.schema
        schema = self._inspect(data, previous)
        normalizer = self.embedder.normalizer if previous else None
        normalizer = normalizer or data.fit_normalizer(
            self.normalize, self.embedder.front, schema.usual_range
        )
        data = replace(data, normalizer=normalizer)
        self.fit_state = FitState(schema, data, continues=previous is not None)
        with torch.no_grad():
            targets = self.configure_targets(data)
        try:
            self._build(schema, targets.bank if targets else None, normalizer)
            self.fit_state.objective = self.configure_objective(data, targets)
        except BaseException:
            self.schema = previous  # blank layers must not pass for a fit
            raise
        return self.fit_state

    def configure_optimizers(self) -> Any:
        if self.automatic_optimization:
            return AdamW(self.parameter_groups(self.lr), self.lr)
        # This optimizer changes nothing, but Lightning saves no checkpoint without its steps.
        return torch.optim.SGD([next(self.parameters())])

    def parameter_groups(self, lr: float, factor: float = 1) -> list[dict[str, Any]]:
        """Group the parameters, to learn at `factor` times `lr`. Pretrained ones learn slowly."""
        encoders = (one for one in self.modules() if isinstance(one, Encoder))
        slow = {id(p) for one in encoders for p in one.pretrained_parameters()}
        parts = [
            [p for p in self.parameters() if (id(p) in slow) == kind] for kind in (False, True)
        ]
        return [
            AdamW.group(part, lr, factor * share, self.weight_decay)
            for part, share in zip(parts, (1, FINE_TUNING), strict=True)
            if part
        ]

    def on_fit_start(self) -> None:
        workarounds.fill_optimizers(self)
        if not self.automatic_optimization:
            workarounds.drop_gradient_scaler(self.trainer)

    def on_train_start(self) -> None:
        # A checkpoint, restored after setup, may have been fitted on other data.
        assert self.schema is not None
        self.schema.check_classes(self._fit.schema.classes)
        if self.schema.usual_range is None:  # a resume point of format 1 has none
            self.schema = replace(self.schema, usual_range=self._fit.schema.usual_range)
            self.embedder.expect_range(self.schema.usual_range)
        self._fit.begin(self, self.embedder)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        for optimizer in self.trainer.optimizers:
            if isinstance(optimizer, AdamW) and not self.trainer.lr_scheduler_configs:
                optimizer.follow_schedule(self.lr, progress_of(self.trainer))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        if self._fit.objective is not None:
            batch = self._fit.prepared(batch, self.sound_augmentation())
            return self._fit.loss(self, self.embedder, batch)
        self.optimizers().step()  # type: ignore[union-attr]
        self.trainer.should_stop = True  # `setup` did the work
        return None

    def on_train_epoch_end(self) -> None:
        """Align every training sequence anew, by this epoch's embedder."""
        alternation = self._fit.alternation
        if alternation is not None and alternation.is_due(self.trainer):
            workarounds.log_shared(self, alternation.refresh(self.trainer, self.embedder))

    def teardown(self, stage: str) -> None:
        if stage == "fit":  # a Tuner leaves built layers with their first weights
            self._only_tuned = not self._fit.continues and self.global_step == 0

    # Validation and tests

    def on_validation_epoch_start(self) -> None:
        self._start_scoring("val")

    def on_test_epoch_start(self) -> None:
        self._start_scoring("test")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        if self._scorings:
            self._scorings[dataloader_idx].add(batch)

    def on_validation_epoch_end(self) -> None:
        scorings, self._scorings = self._scorings or [], None
        for loader, scoring in enumerate(scorings):
            evaluation = scoring.finish()
            self.last_evaluation = self.last_evaluation if loader else evaluation
            named = score_names(scoring.stage, evaluation.scores(), loader, len(scorings))
            workarounds.log_shared(self, named)

    test_step, on_test_epoch_end = validation_step, on_validation_epoch_end

    # Resuming

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        resumable = "optimizer_states" in checkpoint and workarounds.attached_trainer(self)
        if resumable and self.fit_state is not None:
            checkpoint["rvsml"] |= self.fit_state.resume_point(self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        trainer = workarounds.attached_trainer(self)
        if (fit := self.fit_state) is not None:
            fit.resume(checkpoint.get("rvsml", {}))
            if trainer and trainer.state.fn == "fit" and (data := own_data(trainer, "fit")):
                data.prefer_batches(*self.preferred_batches(fit.data.split, fit.planned))

    @property
    def _fit(self) -> FitState:
        assert self.fit_state is not None, "setup('fit') has not run"
        return self.fit_state

    def _start_scoring(self, stage: str) -> None:
        count = len(workarounds.running_loaders(self.trainer, stage))
        self._scorings = [self.configure_scoring(stage, loader) for loader in range(count)]

    def _settle_front(self, data: TrainingData) -> None:
        if self.schema is None or self.refits:
            before, given = self.front, None if self._has_default_front else self.front
            self.front = front_for_fit(given, data.datamodule.feature_names)
            self._has_default_front = given is None
            if before or self.front:
                self._record_settings()

    def _restore(self, fitted: Fitted, state_dict: dict[str, Any], prefix: str) -> None:
        super()._restore(fitted, state_dict, prefix)
        self._only_tuned = False

    def _inspect(self, data: TrainingData, previous: Schema | None) -> Schema:
        """Check the training data, and describe it."""
        return data.schema(previous)


class HasEncoder:
    """Gives a model the attribute `encoder`: the network that its embedder trains."""

    embedder: Any

    @property
    def encoder(self) -> Encoder:
        return self.embedder.encoder

    @encoder.setter
    def encoder(self, encoder: Encoder) -> None:
        self.embedder.encoder = encoder
