"""The one base of every model. It joins Lightning's hooks to the parts that do the work."""

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self, get_args

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_rvsml.core.construction import RemembersArguments, given_arguments
from lightning_rvsml.core.devices import or_in_float32, widest
from lightning_rvsml.core.errors import InputError, check_choice, check_count
from lightning_rvsml.core.labels import Label, label_array
from lightning_rvsml.core.sequence_set import Batch, SequenceSet
from lightning_rvsml.core.sequences import Sequences, moved
from lightning_rvsml.encoders.base import is_frozen, wake
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.checkpoint import state_dict as stored
from lightning_rvsml.models.checkpoint.class_paths import class_path
from lightning_rvsml.models.checkpoint.files import check_arguments, write_model
from lightning_rvsml.models.checkpoint.model_settings import Settings, without_k
from lightning_rvsml.models.checkpoint.origin import Origins
from lightning_rvsml.models.checkpoint.settings import restore
from lightning_rvsml.retrieval.editing import Edit, enrolled, forgotten
from lightning_rvsml.retrieval.embedder import Embedder, Encode
from lightning_rvsml.retrieval.evaluation import NEIGHBORS_REPORTED, Outcome
from lightning_rvsml.retrieval.fusion import Fusion
from lightning_rvsml.retrieval.onnx.encoders import normalized
from lightning_rvsml.retrieval.onnx.file import export
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.predictor import Predictor, Reject, Search, like_input
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.batches import states_lengths, unlabelled
from lightning_rvsml.training.fit_state import Fit, progress_of
from lightning_rvsml.training.objectives.base import TrainingData
from lightning_rvsml.training.optimizer import AdamW
from lightning_rvsml.training.scoring import Positions, Scoring, check_predictable
from lightning_rvsml.training.source import TrainingSource, own_data
from lightning_rvsml.training.virtual.base import VirtualSequences
from lightning_rvsml.zero_shot.phrases import gated, phrase_distances

_NOT_COPIED = {"last_outcome", "last_segments", "_predictor", "_fit", "_joint", "_solve", "_loss"}
_NOT_COPIED |= {"_scoring", "_stream_scoring", "_lock", "origins"}


class SequenceModel(LightningModule, RemembersArguments, ABC):
    """A map of sequences into a space where `measure` compares them, and its training set.

    This is the type of every model, and of what `load` returns. Validation and tests log
    `accuracy` and `map`, as fractions.
    """

    lr: float
    weight_decay: float
    keep_gallery = True
    virtual: VirtualSequences | None = None
    encodes_scores = False  # one frame with a score for each class, in place of a sequence
    can_hold_out = True  # whether an ensemble can keep some training sequences from it
    continuous = False  # whether it finds events in recordings, in place of labelling sequences
    assesses = False  # whether `Trainer.predict` also gives confidence and novelty
    fitted_state: FittedState | None = None
    origins: Origins | None = None  # the files that it was loaded from or saved to
    last_outcome: Outcome | None = None  # of the latest validation or test
    _predictor: Predictor | None = None
    _fit: Fit | None = None
    _scoring: Scoring | None = None
    _frozen = _untrained = _only_tuned = False
    _saves_gallery = True

    def __init__(self, *, measure: Measure, normalize: Normalization, k: int) -> None:
        super().__init__()
        check_choice("normalize", normalize, get_args(Normalization))
        check_count("k", k)
        self.measure = restore(measure, Measure, name="measure", example="DTW()")
        self.normalize, self.k, self._lock = normalize, k, threading.RLock()
        self.search: Search | None = None  # how `predict` and `Trainer.predict` search by default

    # Using a fitted model

    @property
    def classes(self) -> list[Label]:
        """The labels that it predicts: those of training, as `enroll` and `forget` left them."""
        return self.fitted_state.current_classes() if self.fitted_state else []

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the training features, where they had any."""
        return self.fitted_state.feature_names if self.fitted_state else None

    @property
    def train_labels(self) -> np.ndarray:
        """The label of each training sequence, by the indices that `nearest` returns."""
        gallery = self.as_predictor().state.stored_gallery()
        return label_array(gallery.classes)[gallery.labels.numpy()]

    @property
    def train_ids(self) -> np.ndarray:
        """The id of each training sequence, by the indices that `nearest` returns."""
        return label_array(self.as_predictor().state.stored_gallery().ids)

    def forward(self, xs: Any) -> Sequences:
        """Like `encode`, but differentiable, in the module's current mode and on its device."""
        predictor = self.as_predictor()
        return predictor.embedder(predictor.state.checked(xs))

    def encode(self, xs: Any) -> Any:
        """The sequences in the learned space: a list, or `Sequences` for `Sequences`."""
        return self.as_predictor().encode(xs)

    def nearest(
        self, xs: Any, k: int = 1, *, search: Search = "exact", shortlist: int | None = None
    ) -> tuple[Any, Any]:
        """Distances and indices, each (len(xs), k), of the nearest training sequences.

        `search="shortlist"` aligns only the candidates whose summaries are nearest, which is
        much faster and may miss a neighbour. A `shortlist` does that with so many candidates.
        """
        sequences = self.as_predictor().state.checked(xs)
        distances, indices = self.as_predictor().nearest(sequences, k, search, shortlist)
        return like_input(distances, xs, sequences), like_input(indices, xs, sequences)

    def predict(
        self,
        xs: Any,
        *,
        k: int | None = None,
        search: Search | None = None,
        phrases: Any = None,
        word_vectors: Any = None,
        reject: Reject | None = None,
        unknown: Any = "?",
    ) -> Any:
        """The label that most of the k nearest training sequences have; the nearest breaks ties.

        `search` is "exact", "shortlist" (see `nearest`) or "virtual", which takes the class of the
        nearest virtual sequence at a cost that does not depend on the training set.

        With `reject`, sequences of high `novelty` get the label `unknown`. It is the share of
        sequences of known classes that may be turned away too, such as 0.05.

        A model trained on `Semantic` targets can instead choose the nearest of `phrases`: a list,
        a dict by label, or a file. `word_vectors` are by default those that it was trained with.
        With `reject` too, only the sequences that are turned away get a phrase, so that seen and
        unseen classes may be mixed. `reject="gate"` is the share that `NoveltyGate` has found.

        The result is an array, or a tensor if the sequences are tensors and the labels numbers.
        """
        predictor = self.as_predictor()
        sequences, k = predictor.state.checked(xs), self.k if k is None else k
        if phrases is None:
            labels = predictor.labels(sequences, k, self._search(search), reject, unknown)
            return like_input(labels, xs, sequences)
        choices, distances = phrase_distances(
            predictor, self.virtual, sequences, phrases, word_vectors
        )
        labels = label_array(choices)[distances.argmin(1).numpy()]
        if reject is not None:
            labels, _ = gated(
                predictor, sequences, labels.tolist(), k, self._search(search), reject
            )
        return like_input(labels, xs, sequences)

    def predict_proba(self, xs: Any, *, k: int | None = None, search: Search | None = None) -> Any:
        """The probability of each of `classes`, (len(xs), len(classes)), if it is one of them.

        The highest is that of the label which `predict` gives with the same options.
        """
        predictor = self.as_predictor()
        sequences, k = predictor.state.checked(xs), self.k if k is None else k
        return like_input(
            predictor.probabilities(sequences, k, self._search(search)), xs, sequences
        )

    def novelty(self, xs: Any) -> Any:
        """How far each sequence is from the nearest class. Higher is stranger."""
        sequences = self.as_predictor().state.checked(xs)
        return like_input(self.as_predictor().judge().novelty(sequences), xs, sequences)

    def enroll(self, xs: Any, labels: Any = None, ids: Any = None) -> Self:
        """Add sequences of new or known classes to the gallery, in place and without training.

        `labels` has one for each sequence, or is one for all; DataFrames may bring their own.
        `ids` name them for `forget`. By default they are a table's if those are free, or else
        numbered on from the gallery's.
        """
        return self._edit(lambda state: enrolled(state, xs, labels, ids, self.k))

    def forget(self, ids: Any = None, labels: Any = None) -> Self:
        """Take the sequences with these ids, and all with these labels, out of the gallery.

        The weights keep what they have learned from them.
        """
        return self._edit(lambda state: forgotten(state, ids, labels))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint that `load` and the command line open. It needs no Trainer.

        An earlier checkpoint is replaced, but no other file. After `enroll` or `forget`, a file
        that this model was loaded from or saved to is replaced only if nobody has changed it since.
        """
        edited = self.as_predictor().state.enrolled is not None
        with self._lock:
            settings = without_k(self._settings.current(self))
            content = self.state_dict(), settings, self._facts(finished=True)
            self.origins = self.origins or Origins()
            with self.origins.unchanged(path) if edited else nullcontext():
                write_model(path, *content)
                self.origins.remember(path)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        xs: Any = None,
        prototypes: int | None = None,
        recordings: bool = False,
    ) -> dict[str, float]:
        """Write an ONNX file that turns one raw sequence into a score for each of `classes`.

        Args:
            path: The file. Its input is "frames" and its output "scores", highest best. Both are
                float32, or float64 if rounding would blur the data.
            xs: Sequences on which it is checked; by default, disturbed copies of the gallery's.
            prototypes: The most prototypes of a class. By default there are about 1,000 in all.
            recordings: Let single training sequences be prototypes. Whoever has the file may then
                read them back. By default each prototype is an average of several.

        Returns:
            Its `agreement` with `predict` on so many `sequences`, as a fraction, the `prototypes`
            that it holds, its size in `bytes`, and the median `milliseconds` for one sequence.
        """
        predictor, search = self.as_predictor(), self._search(None)
        return export(predictor, path, xs, prototypes, self.k, search, recordings=recordings)

    def as_predictor(self) -> Predictor:
        """The part that encodes and searches. It shares this model's weights."""
        if (state := self.fitted_state) is None:
            raise InputError(
                f"This {type(self).__name__} is not fitted. Fit it first, or load a checkpoint "
                "(--ckpt_path on the command line)."
            )
        known, fusion = self._predictor, self._fusion()
        if not known or (known.state, known.measure, known.fusion) != (state, self.measure, fusion):
            self.expect_range(state.current_range)
            steps = self._normalized, self._embed, self._embed_for_search
            embedder = Embedder(self, *steps, self._lock, self._in_graph)
            known = Predictor(embedder, self.measure, state, fusion, self._memorizes)
            self._predictor = known
        return known

    def expect_range(self, usual: Tensor | None) -> None:
        """Set the range, (2, features), beyond which raw values may be outliers."""
        if usual is not None and self.normalize != "none":
            self.normalizer.set_range(usual)

    def display_name(self) -> str:
        """What tables of scores call the model."""
        return f"{type(self).__name__}, {type(self.measure).__name__}"

    def freeze(self) -> Self:
        """Stop all learning, also in layers that a checkpoint has yet to bring."""
        self._frozen = True
        super().freeze()
        return self

    def unfreeze(self) -> Self:
        self._frozen = False
        super().unfreeze()
        return self

    def train(self, mode: bool = True) -> Self:
        # A host's train() must not wake the batch norms of a frozen model.
        return super().train(mode and not is_frozen(self))

    def parameters(self, recurse: bool = True) -> Iterator[nn.Parameter]:
        found = super().parameters(recurse)
        return found if self.fitted_state else workarounds.with_stand_in(found)

    # Fitting

    def configure_callbacks(self) -> Any:
        self._introduce_to_data()  # the only hook before a DataModule's setup, on every rank
        return []

    def setup(self, stage: str) -> None:
        if (data := self._introduce_to_data()) is not None:
            data.setup(stage)
        workarounds.check_tuners(self, stage)
        if stage != "fit":
            return
        wake(self)  # `load` leaves it in eval mode, and Lightning would train it so
        self._untrained, self._only_tuned = self.fitted_state is None or self._only_tuned, False
        source = TrainingSource.find(self)
        planned = bool(workarounds.callbacks_of(self.trainer, workarounds.DefaultEpochs))
        source.data.prefer_batches(*self._batches(source.train, planned))
        workarounds.prepare_batch_size_search(self.trainer, source.data)
        self._fit = replace(self._start_fit(source), planned=planned)
        if planned:
            shares = source.ranks.count if self.automatic_optimization else 1  # of an epoch's steps
            self.trainer.fit_loop.max_epochs = shares * self._default_epochs(source)
        with self.saving_gallery(False):
            workarounds.restart_averaging(self)

    def start_as_member(self, source: TrainingSource, *, untrained: bool) -> Fit:
        """An ensemble calls this in place of `setup`, and takes the gradient steps that remain."""
        wake(self)
        self._untrained = untrained
        return replace(self._start_fit(source), epochs=self._default_epochs(source))

    def configure_optimizers(self) -> Any:
        if self.automatic_optimization:
            return AdamW(self.parameters(), self.lr, weight_decay=self.weight_decay)
        # It changes nothing, but without an optimizer's steps Lightning saves no checkpoint.
        return torch.optim.SGD(self.parameters(recurse=False))

    def on_fit_start(self) -> None:
        workarounds.fill_optimizers(self)
        if not self.automatic_optimization:
            workarounds.drop_gradient_scaler(self.trainer)

    def on_train_start(self) -> None:
        # A checkpoint, restored after setup, may have brought the gallery of other data.
        fit, restored = self._current_fit(), self.as_predictor().state
        restored.check_classes(fit.state.classes)
        self.fitted_state = restored.with_gallery_of(fit.state)
        fit.begin(self, self.as_predictor())

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        for optimizer in self.trainer.optimizers:
            if isinstance(optimizer, AdamW) and not self.trainer.lr_scheduler_configs:
                optimizer.follow_schedule(self.lr, progress_of(self.trainer))

    def training_step(self, batch: Any, batch_idx: int) -> Tensor | None:
        if self._current_fit().objective is not None:
            return self._current_fit().loss(self, self.as_predictor(), batch)
        self.optimizers().step()  # type: ignore[union-attr]
        self.trainer.should_stop = True  # `setup` did the work
        return None

    def teardown(self, stage: str) -> None:
        if stage == "fit":  # a Tuner leaves built layers with their first weights
            self._only_tuned = self._untrained and self.global_step == 0

    # Validation, tests and prediction

    def on_validation_epoch_start(self) -> None:
        self._start_scoring("val")

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._score(batch)

    def on_validation_epoch_end(self) -> None:
        self._finish_scoring("val")

    def on_test_epoch_start(self) -> None:
        data, self._scoring = own_data(self.trainer, "test"), None
        if data is None or data.tested() == "test":
            self._start_scoring("test")

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._score(batch)

    def on_test_epoch_end(self) -> None:
        if self._scoring is None and not self.trainer.callback_metrics:
            raise InputError(
                "There is no test data but that of the unseen classes. To score those, train with "
                "virtual=Semantic() and give the Trainer the callback ZeroShotEvaluation()."
            )
        self._finish_scoring("test")

    def on_predict_epoch_start(self) -> None:
        state, self._positions = self.as_predictor().state, Positions(self.trainer)
        if (data := own_data(self.trainer, "predict")) is not None:
            check_predictable(data, state)

    def predict_step(self, batch: Any, batch_idx: int) -> dict[str, Any]:
        """Each sequence's position, predicted label, and nearest training sequences."""
        predictor = self.as_predictor()
        sequences, data = unlabelled(batch), own_data(self.trainer, "predict")
        if data.may_be_padded(data.predict_split()) if data else not states_lengths(batch):
            sequences = predictor.state.unpadded(sequences)
        if not isinstance(batch, Batch) or data is None:
            predictor.state.checked(sequences, "batch")
        indices = (
            batch.indices if isinstance(batch, Batch) else self._positions.next(len(sequences))
        )
        decide = predictor.assess if self.assesses else predictor.decide
        found = decide(sequences, self.k, self._search(None), NEIGHBORS_REPORTED)
        return {"indices": indices, **found}

    # Checkpoints

    @workarounds.ClassOnly
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        origins = Origins()
        if isinstance(checkpoint_path, str | os.PathLike):
            origins.remember(checkpoint_path)
        model = workarounds.load_without_instantiator(cls, checkpoint_path, *args, **kwargs)
        model.origins = origins
        return model

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trainer = workarounds.attached_trainer(self)  # none after a forked or spawned fit
        checkpoint["rvsml"] = self._facts(finished=trainer is None or trainer.state.finished)
        # Not `hparams`, where a subclass's `save_hyperparameters` puts objects.
        checkpoint["hyper_parameters"] = without_k(self._settings.current(self))
        if "optimizer_states" in checkpoint and self._fit is not None and trainer:
            checkpoint["rvsml"] |= self._fit.resume_point(self)
        # With weight averaging, the state dict is that of a copy without the gallery.
        stored.copy_state_entries(
            checkpoint.get("current_model_state", {}), checkpoint["state_dict"]
        )

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint.get("rvsml", {})
        stored.check_format(saved.get("format_version", 1))
        check_arguments(saved, given_arguments(self))
        if self._fit is not None:
            self._fit.resume(saved)
            trainer = workarounds.attached_trainer(self)
            if trainer and trainer.state.fn == "fit" and (data := own_data(trainer, "fit")):
                data.prefer_batches(*self._batches(self._fit.data.split, self._fit.planned))

    @contextmanager
    def saving_gallery(self, wanted: bool) -> Iterator[None]:
        """Say whether state dicts hold the training sequences. A resume needs none."""
        self._saves_gallery = wanted
        try:
            yield
        finally:
            self._saves_gallery = True

    def _facts(self, *, finished: bool) -> dict[str, Any]:
        return {
            "format_version": stored.FORMAT_VERSION,
            "class_path": class_path(type(self)),
            "k": self._settings.current(self).get("k"),
            "unstored": self._settings.unstored(self),
            "finished": finished,
            "continuous": self.continuous,
        }

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if (state := self.fitted_state) is not None:
            state = state if self._saves_gallery and self.keep_gallery else state.without_gallery()
            destination.update(stored.state_entries(state, prefix))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        self._build_from_state_dict(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _build_from_state_dict(self, state_dict: dict[str, Any], prefix: str) -> None:
        """Take the fitted state out of a state dict, and create the layers that the rest fills."""
        state, previous = stored.pop_state(state_dict, prefix), self.fitted_state
        if state is None:
            return
        if state.gallery is None and previous and previous.classes == state.classes:
            state = state.with_gallery_of(previous)
        self._set_state(state)
        self._only_tuned = False
        if previous is None or workarounds.attached_trainer(self):  # keep training's precision
            for name, tensor in [*self.named_parameters(), *self.named_buffers()]:
                if state_dict.get(prefix + name, tensor).dtype == torch.float64:
                    tensor.data = tensor.data.to(widest(torch.float64, tensor.device))

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in super().__getstate__().items() if k not in _NOT_COPIED}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_lock": threading.RLock()})
        if "_settings" not in state:  # pickled before version 0.3.0
            self._settings = Settings.of(self)
            self._settings.values.update(self.hparams)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        return super()._apply(partial(or_in_float32, fn), recurse)

    # What each model supplies

    @abstractmethod
    def _start_fit(self, source: TrainingSource) -> Fit:
        """Call `_inspect_training_data` and `_set_state`, and say what is minimised."""

    @abstractmethod
    def _create_layers(self, state: FittedState) -> None:
        """Make the parameters, now that the sizes are known."""

    @abstractmethod
    def _embed(self, normalized: Sequences) -> Sequences: ...

    def _embed_for_search(self) -> Encode:
        """An `_embed` with the same distances, for the current weights."""
        return self._embed

    def _embed_in_graph(self, normalized: Value, for_search: bool) -> Value:
        """What `_embed` or `_embed_for_search` does, for `export`."""
        raise InputError(
            f"{type(self).__name__} cannot be exported. The linear, deep, temporal, closed-form "
            "and plain models can, and ensembles of them."
        )

    def _memorizes(self, state: FittedState) -> bool:
        """Whether training sequences may end up far closer together than new ones would."""
        return True

    def _fusion(self) -> Fusion | None:
        """What ranks the training sequences, if not `measure` alone."""
        return None

    def _incoming(self, sequences: Sequences) -> Sequences:
        """What the normalizer gets."""
        return sequences

    def _incoming_features(self, features: int) -> int:
        return features

    def _preferred_batches(self, sequences: int) -> tuple[int, bool]:
        """The size of training batches unless the data sets one, and whether to shuffle."""
        return 32, True

    def _planned_batch_size(self, train: SequenceSet) -> int:
        """That size where the model also chooses the epochs."""
        return self._preferred_batches(len(train))[0]

    def _default_epochs(self, source: TrainingSource) -> int:
        return 1

    # What they share

    def _record_settings(self) -> None:
        ignored = self._settings.unstored(self) if hasattr(self, "_settings") else []
        self._settings = Settings.of(self)
        self.save_hyperparameters(without_k(self._settings.values), ignore=ignored)

    def _without_gradients(self) -> None:
        self.automatic_optimization = False
        self.placeholder = nn.Parameter(torch.zeros(()))  # for DDP and the optimizer

    def _inspect_training_data(
        self, source: TrainingSource, *, learns: bool = True
    ) -> tuple[FittedState, TrainingData]:
        """A model that is already fitted goes on with the normalisation that its weights expect."""
        previous = None if self._untrained else self.fitted_state
        state = source.inspect(previous, self.k, learns=learns)
        normalizer = (
            self.normalizer
            if previous
            else source.normalizer(self.normalize, self._incoming, state.usual_range)
        )
        return state, source.training_data(state, normalizer)

    def _set_state(self, state: FittedState, normalizer: Normalizer | None = None) -> None:
        """Layers are kept where they fit, since an optimizer may hold them."""
        previous, self.fitted_state = self.fitted_state, state
        if previous is None or previous.layer_sizes() != state.layer_sizes():
            frozen = not self.training and not any(p.requires_grad for p in self.parameters())
            existing = set(self.modules())
            with torch.inference_mode(False):
                features = self._incoming_features(state.features)
                self.normalizer = Normalizer(features, state.dtype)
                self._create_layers(state)
            for part in set(self.to(self.device).modules()) - existing:
                part.training = self.training
            if self._frozen if previous is None else frozen:
                self.freeze()
        self.normalizer = normalizer or self.normalizer

    def _normalized(self, sequences: Sequences) -> Sequences:
        return self.normalizer(self._incoming(moved(sequences, self.normalizer.center.device)))

    def _in_graph(self, frames: Value, for_search: bool) -> Value:
        return self._embed_in_graph(normalized(self.normalizer, frames), for_search)

    def _edit(self, change: Callable[[FittedState], Edit]) -> Self:
        """The model changes only once nothing can fail."""
        with self._lock:
            predictor = self.as_predictor()
            if not self.keep_gallery:
                raise InputError(
                    "This model does not keep its gallery, so a change to it could not be saved. "
                    "Fit one with keep_gallery=True."
                )
            state, kept = change(predictor.state)
            self.expect_range(state.current_range)  # before the new sequences are encoded
            try:
                self._predictor = predictor = predictor.edited(state, kept)
            finally:
                self.expect_range(predictor.state.current_range)
            self.fitted_state, self.last_outcome = predictor.state, None
        return self

    def _decides_by_scores(self) -> bool:
        """Scores know nothing of what `enroll` and `forget` did."""
        return self.encodes_scores and self.as_predictor().state.enrolled is None

    def _batches(self, train: SequenceSet, planned: bool) -> tuple[int, bool]:
        size, shuffle = self._preferred_batches(len(train))
        return self._planned_batch_size(train) if planned else size, shuffle

    def _current_fit(self) -> Fit:
        assert self._fit is not None, "setup('fit') has not run"
        return self._fit

    def _introduce_to_data(self) -> Any:
        """Tell our DataModule what to read. Returns it if it must then be set up again."""
        trainer = workarounds.attached_trainer(self)
        data = own_data(trainer, trainer.state.fn) if trainer and trainer.state.fn else None
        if (
            trainer
            and trainer.state.fn
            and self.continuous != (data is not None and data.continuous)
        ):
            raise InputError(
                "StreamRVSML and StreamDataModule go together (--config stream). Other models take "
                "the events of recordings from FileDataModule(cut_events=True)."
            )
        return (
            data
            if data and data.match_model(self.fitted_state and self.fitted_state.schema)
            else None
        )

    def _search(self, search: Search | None) -> Search:
        search = search or self.search or ("virtual" if self._decides_by_scores() else None)
        if self.as_predictor().state.gallery is not None:
            return search or "exact"
        if search is None and self.keep_gallery:
            raise InputError(
                "This checkpoint was written to resume a fit, and lacks the training sequences "
                "that the model searches. Finish the fit, or load the state dict into the fitted "
                "model. search='virtual' needs no training sequences, but can be far less accurate."
            )
        return search or "virtual"

    def _start_scoring(self, stage: str) -> None:
        predictor = self.as_predictor()
        self._scoring = Scoring(self.trainer, stage, predictor, self.k, self._decides_by_scores())

    def _score(self, batch: Any) -> None:
        if self._scoring is not None:
            self._scoring.add(batch)

    def _finish_scoring(self, stage: str) -> None:
        if self._scoring is not None:
            if calibration := self._scoring.calibration():
                self.fitted_state = replace(self.as_predictor().state, calibration=calibration)
            self.last_outcome, self._scoring = self._scoring.outcome(), None
            scores = self.last_outcome.report.scores().items()
            workarounds.log_shared(self, {f"{stage}/{name}": value for name, value in scores})
