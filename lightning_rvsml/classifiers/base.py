"""What the classifiers share: the RVSML model in front, and deciding by class scores."""

from abc import abstractmethod
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor
from torch.nn import functional

from lightning_rvsml.data.split import Split
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.errors import InputError, check_count
from lightning_rvsml.evaluation import evaluating
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.modules.base import SequenceModel
from lightning_rvsml.modules.epochs import DefaultEpochs
from lightning_rvsml.modules.search import Search
from lightning_rvsml.sequences import Sequences
from lightning_rvsml.settings import find_class, restore
from lightning_rvsml.virtual.bank import UnitBank


class Classifier(SequenceModel):
    """Encodes a sequence as one frame of class scores.

    Each class has a unit vector for its virtual sequence, so the nearest is the highest score.
    MAP ranks the training sequences by the distance between scores.
    """

    _encodes_scores = True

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
        if isinstance(rvsml, dict):  # from a checkpoint; a model restores its own parts
            rvsml = find_class(rvsml["class_path"], SequenceModel)(**rvsml["init_args"])
        if rvsml is not None:
            rvsml = deepcopy(restore(rvsml, SequenceModel, name="rvsml", example="LinearRVSML()"))
        self.rvsml, self.rvsml_epochs, self.l2_normalize = rvsml, rvsml_epochs, l2_normalize
        self.keep_gallery = keep_gallery

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        if self.rvsml is not None:
            self._settle(self.rvsml)
        memory, train, normalizer = self._survey_to_learn()
        self._remember(replace(memory, bank=UnitBank(len(memory.classes), 1)))
        self.normalizer = normalizer
        self._start_learning(train)

    def on_fit_start(self) -> None:
        super().on_fit_start()
        # Only to spare Lightning's warning: `_incoming` always runs `rvsml` in eval mode.
        for part in self.modules():
            part.training = True

    @abstractmethod
    def _scores(self, normalized: Sequences) -> Tensor:
        """(sequences, classes)."""

    def _start_learning(self, train: Split) -> None:
        """Called once the layers exist. The labels are positions in `classes`."""

    def _settle(self, rvsml: SequenceModel) -> None:
        """Leave it fitted and frozen, without a second copy of the training set."""
        if rvsml._memory is None:
            self._fit_alone(rvsml)
        rvsml._check_split(self._data().split("train"), "train")
        rvsml._memory, rvsml.keep_gallery = replace(rvsml._fitted(), gallery=None), False
        rvsml.freeze()
        self._record_settings()

    def _fit_alone(self, rvsml: SequenceModel) -> None:
        trainer, data = self.trainer, copy(self._data())
        if trainer.world_size > 1:
            raise InputError(
                "An unfitted rvsml model is fitted on one device. Use one (--trainer.devices 1), "
                "or fit that model first and pass rvsml=lightning_rvsml.load(...)."
            )
        data.batch_size = None  # that one is the classifier's
        Trainer(
            accelerator=trainer.accelerator,  # type: ignore[arg-type]
            devices=1 if trainer.strategy.root_device.type == "cpu" else trainer.device_ids,
            max_epochs=self.rvsml_epochs or 1,
            callbacks=[] if self.rvsml_epochs else [DefaultEpochs()],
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
                sequences = self.rvsml._encode(sequences).to(sequences.frames)
        if self.l2_normalize:
            return sequences.with_frames(functional.normalize(sequences.frames))
        return sequences

    def _incoming_features(self, features: int) -> int:
        if self.rvsml is None:
            return features
        length = self.rvsml._fitted().typical_length
        return self._incoming(
            Sequences.from_frames(torch.zeros(length, features), [length])
        ).features

    def _embed(self, normalized: Sequences) -> Sequences:
        return Sequences.from_frames(self._scores(normalized), [1] * len(normalized))

    def _search_or_default(self, search: Search | None) -> Search:
        return super()._search_or_default(search or self.search or "virtual")

    def _title(self) -> str:
        return type(self).__name__ + ("" if self.rvsml is None else f" on {self.rvsml._title()}")

    def _make_room(self, state_dict: dict[str, Any], prefix: str) -> None:
        inner = f"{prefix}rvsml."
        state = {
            key.removeprefix(inner): t for key, t in state_dict.items() if key.startswith(inner)
        }
        if self.rvsml is not None and state:  # first, since our layers take their size from it
            self.rvsml.load_state_dict(state)
        super()._make_room(state_dict, prefix)
