"""A model's part in a Trainer's validation, test and prediction loops."""

import math
import warnings
from dataclasses import replace
from typing import Any

from torch import Tensor

from lightning_rvsml.data.base import BaseDataModule
from lightning_rvsml.data.split import Batch, Split
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer
from lightning_rvsml.errors import InputError
from lightning_rvsml.evaluation import NEIGHBORS_REPORTED, Evaluator, Report
from lightning_rvsml.labels import class_indices
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.modules.fitted import FittedModel
from lightning_rvsml.modules.memory import Memory


class SequenceModel(FittedModel):
    """The base of every model. Logs `val/` and `test/` `accuracy` and `map`, as fractions."""

    _batch_size = 32  # unless the data sets one
    _encodes_scores = False  # one frame with a score for each class, in place of a sequence

    def __init__(self, *, measure: Measure, normalize: Normalization, k: int) -> None:
        super().__init__(measure=measure, normalize=normalize, k=k)
        self._evaluator: Evaluator | None = None
        self._report: Report | None = None  # of the latest validation or test

    def on_fit_start(self) -> None:
        if not self.training:  # as `load` leaves it; Lightning would train it in eval mode
            self.train()
        self._searched = None
        if not self.automatic_optimization and getattr(
            self.trainer.precision_plugin, "scaler", None
        ):
            # A gradient scaler refuses a step that follows no backward pass.
            self.trainer.precision_plugin.scaler = None  # type: ignore[attr-defined]

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        self._searched = None

    def on_validation_epoch_start(self) -> None:
        self._start_scoring("val", "val_gallery")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._score(batch)

    def on_validation_epoch_end(self) -> None:
        self._finish_scoring("val")

    def on_test_epoch_start(self) -> None:
        if self._data()._tested() == "test":
            self._start_scoring("test", "gallery")
        elif not any(hasattr(c, "_scores_unseen") for c in getattr(self.trainer, "callbacks", [])):
            raise InputError(
                "There is no test data but that of the unseen classes. To score those, train with "
                "virtual=Semantic() and give the Trainer the callback ZeroShotEvaluation()."
            )

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        if self._data()._tested() == "test":
            self._score(batch)

    def on_test_epoch_end(self) -> None:
        if self._data()._tested() == "test":
            self._finish_scoring("test")

    def on_predict_epoch_start(self) -> None:
        self._check_split(self._data().predict_split(), "predict")

    def predict_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        """Each sequence's position, predicted label, and nearest training sequences."""
        search = self._search_or_default(None)
        if search == "virtual":
            labels, distances = self._nearest_virtual(batch.sequences)
            return {"indices": batch.indices, "labels": labels, "distances": distances}
        reported = min(NEIGHBORS_REPORTED, len(self._stored_gallery()))
        distances, neighbors = self._nearest(batch.sequences, max(self.k, reported), search)
        return {
            "indices": batch.indices,
            "labels": self._vote(neighbors[:, : self.k]),
            "distances": distances,
            "neighbors": neighbors,
        }

    def _default_epochs(self) -> int:
        """How long to train on the Trainer's data, where the user has not said."""
        return 1

    def _title(self) -> str:
        """What tables of scores call the model."""
        return f"{type(self).__name__}, {type(self.measure).__name__}"

    def _steps_per_epoch(self) -> int:
        data = self._data()
        return math.ceil(len(data.split("train")) / (data.batch_size or self._batch_size))

    def _check_split(self, split: Split, name: str) -> None:
        self._check_features(split.source, name)
        given, fitted = self._data().feature_names, self.feature_names
        if given and fitted and [n.casefold() for n in given] != [n.casefold() for n in fitted]:
            raise InputError(
                f"The data has the features {given}, but the model was fitted on {fitted}. Read "
                "the data with features=model.feature_names."
            )

    def _data(self) -> BaseDataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, BaseDataModule):
            raise InputError(
                f"{type(self).__name__} needs the whole training set, not only loaders. Pass "
                "SequenceDataModule(train=(sequences, labels)) or another "
                "DataModule of this package."
            )
        return data

    def _survey(self) -> tuple[Memory, Split, Normalizer]:
        """A memory of the Trainer's data, the split to learn from, and its normalisation.

        A model that is already fitted goes on with the normalisation that its weights expect.
        """
        data = self._data()
        gallery, train = data.split("gallery"), data.split("train")
        if self.k > len(gallery):
            raise InputError(f"k is {self.k}, but there are {len(gallery)} sequences. Lower k.")
        classes = [data.classes[i] for i in gallery.labels.unique().tolist()]
        relabel = class_indices(data.classes, classes)
        features, dtype = gallery.source.features, gallery.source.frames.dtype
        if self._memory is None:
            normalizer = Normalizer(self._incoming_features(features), dtype)
            batches, length = train.batches(own_share=True), int(train.lengths.median())
            chunks = (self._incoming(batch.sequences).frames for batch in batches)
            normalizer.fit(self.normalize, chunks, self._incoming(train[0].sequences).frames[0])
        else:
            self._check_split(gallery, "train")
            normalizer, dtype, length = (
                self.normalizer,
                self._memory.dtype,
                self._memory.typical_length,
            )
        gallery = replace(gallery, labels=relabel[gallery.labels])
        memory = Memory(classes, features, data.feature_names, dtype, length, gallery, bank=None)
        return memory, replace(train, labels=relabel[train.labels]), normalizer

    def _survey_to_learn(self) -> tuple[Memory, Split, Normalizer]:
        """As `_survey`, for a model that learns from the labels."""
        memory, train, normalizer = self._survey()
        if self._memory is not None and memory.classes != self.classes:
            raise InputError(
                f"This model was fitted on the classes {self.classes}, but the data has "
                f"{memory.classes}. Create a new model for them."
            )
        if len(memory.classes) < 2:
            raise InputError(
                f"Every training sequence has the label {memory.classes[0]!r}. Learning takes at "
                "least two classes."
            )
        return memory, train, normalizer

    def _searched_split(self, name: str) -> Split:
        """The data's own training set if it has one, else the stored one in the data's classes."""
        data = self._data()
        if name in data.splits:
            return data.splits[name]
        gallery = self._stored_gallery()
        return replace(gallery, labels=self._classes_in_data()[gallery.labels])

    def _classes_in_data(self) -> Tensor:
        """The data's index of each of `classes`. Those that it lacks come after its own."""
        # By spelling, since a file that holds only the labels 1 and 2 reads them as numbers.
        known = list(map(str, self._data().classes))
        known += [str(label) for label in self.classes if str(label) not in known]
        return class_indices(map(str, self.classes), known)

    def _start_scoring(self, queries: str, gallery: str) -> None:
        self._check_split(self._data().split(queries), queries)
        data, searched = self._data(), self._searched_split(gallery)
        absent = set(data.split(queries).labels.tolist()) - set(searched.labels.tolist())
        if absent:
            warnings.warn(
                f"The training set has none of {[data.classes[i] for i in sorted(absent)]}. Those "
                f"{queries} sequences count as wrong, and are left out of MAP.",
                stacklevel=1,
            )
        self._evaluator, self._scored_against = None, searched

    def _score(self, batch: Batch) -> None:
        # Made in the first step, so that the gallery gets the queries' autocast, and the
        # buffers that DDP broadcasts there.
        if self._evaluator is None:
            scored = self._classes_in_data() if self._encodes_scores else None
            self._evaluator = Evaluator(
                self._searchable(), self.measure, self._scored_against, self.k, scored
            )
        self._evaluator.update(batch)

    def _finish_scoring(self, stage: str) -> None:
        assert self._evaluator is not None
        self._report, self._evaluator = self._evaluator.report(), None
        del self._scored_against
        for name, value in self._report.scores().items():
            self._log_epoch(f"{stage}/{name}", value)

    def _log_epoch(self, name: str, value: float) -> None:
        """Every rank holds the same value; syncing it only spares Lightning's warning."""
        self.log(
            name,
            value,
            prog_bar=not name.endswith("_change"),
            on_step=False,
            on_epoch=True,
            batch_size=1,
            sync_dist=True,
        )
