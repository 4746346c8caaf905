"""What the classifiers share: the RVSML model in front, and deciding by class scores."""

from abc import abstractmethod
from copy import copy
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.nn import functional

from lightning_rvsml.core.errors import InputError, check_count
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.workarounds import hide_validation
from lightning_rvsml.encoders.base import evaluating
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.loading import own_model
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.fit_state import Fit
from lightning_rvsml.training.objectives.base import Objective, TrainingData
from lightning_rvsml.training.source import TrainingSource


class Classifier(SequenceModel):
    """Encodes a sequence as one frame of class scores.

    Each class has a unit vector for its virtual sequence, so the nearest is the highest score.
    MAP ranks the training sequences by the distance between scores.
    """

    encodes_scores = True

    def __init__(
        self,
        *,
        rvsml: SequenceModel | None,
        rvsml_epochs: int | None,
        l2_normalize: bool,
        normalize: Normalization,
        keep_gallery: bool,
    ) -> None:
        super().__init__(measure=DTW(), normalize=normalize, k=1)
        if rvsml_epochs is not None:
            check_count("rvsml_epochs", rvsml_epochs)
        if rvsml is not None:
            rvsml = own_model(rvsml, name="rvsml", example="LinearRVSML()")
        self.rvsml, self.rvsml_epochs, self.l2_normalize = rvsml, rvsml_epochs, l2_normalize
        self.keep_gallery, self.can_hold_out = keep_gallery, rvsml is None

    def display_name(self) -> str:
        front = "" if self.rvsml is None else f" on {self.rvsml.display_name()}"
        return type(self).__name__ + front

    def expect_range(self, usual: Tensor | None) -> None:
        if self.rvsml is None and not self.l2_normalize:  # else it normalises other values
            super().expect_range(usual)

    @abstractmethod
    def _scores(self, normalized: Sequences) -> Tensor:
        """(sequences, classes)."""

    @abstractmethod
    def _start_learning(self, data: TrainingData) -> Objective | None:
        """Once the layers exist: learn in one go, or say what gradient steps minimise."""

    def _start_fit(self, source: TrainingSource) -> Fit:
        if self.rvsml is not None:
            self._fit_and_freeze(self.rvsml, source)
        state, data = self._inspect_training_data(source)
        self._set_state(replace(state, bank=UnitBank(len(state.classes), 1)), data.normalizer)
        objective = self._start_learning(data)
        # Only to spare Lightning's warning: `_incoming` always runs `rvsml` in eval mode.
        for part in self.modules():
            part.training = True
        return Fit(state, data, objective)

    def _fit_and_freeze(self, rvsml: SequenceModel, source: TrainingSource) -> None:
        """It then keeps no second copy of the training set."""
        if rvsml.fitted_state is None:
            self._fit_alone(rvsml, source)
        state = rvsml.as_predictor().state
        state.check_features(source.train.source, "train", source.data.feature_names)
        rvsml.fitted_state, rvsml.keep_gallery = state.without_gallery(), False
        rvsml.freeze()
        self._record_settings()

    def _fit_alone(self, rvsml: SequenceModel, source: TrainingSource) -> None:
        trainer, data = self.trainer, copy(source.data)
        if trainer.world_size > 1:
            raise InputError(
                "An unfitted rvsml model is fitted on one device. Use one (--trainer.devices 1), "
                "or fit that model first and pass rvsml=lightning_rvsml.load(...)."
            )
        data.batch_size = None  # that one is the classifier's
        hide_validation(data, False)
        Trainer(
            accelerator=trainer.accelerator,  # type: ignore[arg-type]
            devices=1 if trainer.strategy.root_device.type == "cpu" else trainer.device_ids,
            max_epochs=self.rvsml_epochs or 1,
            callbacks=[] if self.rvsml_epochs else [workarounds.DefaultEpochs()],
            limit_val_batches=0,
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=trainer.progress_bar_callback is not None,
        ).fit(rvsml, data)
        rvsml.trainer = trainer

    def _incoming(self, sequences: Sequences) -> Sequences:
        if self.rvsml is not None:
            with evaluating(self.rvsml):
                sequences = (
                    self.rvsml.as_predictor()
                    .embedder(sequences)
                    .to(sequences.frames.device)
                    .to(sequences.frames.dtype)
                )
        if self.l2_normalize:
            return sequences.with_frames(functional.normalize(sequences.frames))
        return sequences

    def _incoming_features(self, features: int) -> int:
        if self.rvsml is None:
            return features
        length = self.rvsml.as_predictor().state.typical_length
        return self._incoming(
            Sequences.from_frames(torch.zeros(length, features), [length])
        ).features

    def _embed(self, normalized: Sequences) -> Sequences:
        return Sequences.from_frames(self._scores(normalized), [1] * len(normalized))

    def _build_from_state_dict(self, state_dict: dict[str, Any], prefix: str) -> None:
        inner = f"{prefix}rvsml."
        state = {
            key.removeprefix(inner): t for key, t in state_dict.items() if key.startswith(inner)
        }
        if self.rvsml is not None and state:  # first, since our layers take their size from it
            self.rvsml.load_state_dict(state)
        super()._build_from_state_dict(state_dict, prefix)
