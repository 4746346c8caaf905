"""The base of the models that label whole sequences. It adds a gallery and its predictor."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.devices import widest
from lightning_rvsml.core.errors import InputError, check_choice, check_count, warn
from lightning_rvsml.core.labels import Label, check_discrete, label_array
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, holds_tensors
from lightning_rvsml.data.queries import read_queries
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.checkpoint.state_dict import Fitted
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.model import Model
from lightning_rvsml.plots.run import run_figures
from lightning_rvsml.retrieval.balance import class_sizes
from lightning_rvsml.retrieval.bank import UnitBank
from lightning_rvsml.retrieval.calibration import Calibration, ConfidenceScale
from lightning_rvsml.retrieval.class_weight import (
    ClassWeight,
    check_weighted_labels,
    checked_class_weight,
)
from lightning_rvsml.retrieval.editing import (
    Edit,
    enrolled,
    forgotten,
    negatives_of,
    with_descriptions,
    with_negatives,
)
from lightning_rvsml.retrieval.evaluation import NEIGHBORS_REPORTED, Evaluation
from lightning_rvsml.retrieval.gallery import Gallery
from lightning_rvsml.retrieval.novelty import Solved, StandIn
from lightning_rvsml.retrieval.onnx.file import export
from lightning_rvsml.retrieval.phrases import choose_phrases
from lightning_rvsml.retrieval.predictor import Predictor, Reject, Search
from lightning_rvsml.retrieval.sketches import Sketches
from lightning_rvsml.retrieval.views import View
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.fit_state import FitState
from lightning_rvsml.training.loaders import own_data
from lightning_rvsml.training.predicting import PredictionBatches
from lightning_rvsml.training.scoring import GalleryScoring, Scoring
from lightning_rvsml.training.settings import restore
from lightning_rvsml.training.virtual.base import VirtualSequences, described

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class SequenceModel(Model):
    """A model that labels a sequence by its training set, which `measure` compares it with.

    Validation and tests log `accuracy` and `map`, as fractions.
    """

    keep_gallery = True
    virtual: VirtualSequences | None = None
    learns = True  # whether it learns, and so needs two classes
    can_hold_out = True  # whether an ensemble can keep some training sequences from it
    fits_quickly = False  # whether a report may fit it several times more
    assesses = False  # whether `Trainer.predict` also gives confidence and novelty
    gallery = Gallery([])
    calibration = Calibration()
    last_evaluation: Evaluation | None
    transient = (*Model.transient, "_predictor", "_batches")
    _predictor: Predictor | None = None

    def __init__(
        self,
        *,
        measure: Measure,
        normalize: Normalization,
        k: int,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(normalize=normalize, front=front)
        check_count("k", k)
        self.measure, self.k = restore(measure, Measure, name="measure", example="DTW()"), k
        self.class_weight = checked_class_weight(class_weight)
        self.search: Search | None = None  # how `predict` and `Trainer.predict` search by default

    @property
    def classes(self) -> list[Label]:
        """The labels that it predicts: those of training, as `enroll` and `forget` left them."""
        return self.gallery.all_classes if self.schema else []

    @property
    def descriptions(self) -> dict[Label, str]:
        """The description of each class that was enrolled with one."""
        return self.gallery.descriptions

    @property
    def train_labels(self) -> np.ndarray:
        """The label of each training sequence, by the indices that `nearest` returns."""
        gallery = self.as_predictor().gallery.stored()
        return label_array(gallery.classes)[gallery.labels.numpy()]

    @property
    def train_ids(self) -> np.ndarray:
        """The id of each training sequence, by the indices that `nearest` returns."""
        return label_array(self.as_predictor().gallery.stored().ids)

    @property
    def negative_ids(self) -> np.ndarray:
        """The id of each example of no class."""
        negatives = self.as_predictor().gallery.negatives
        return label_array(list(dict.fromkeys(negatives.ids if negatives else [])))

    def nearest(
        self, xs: Any, k: int = 1, *, search: Search = "exact", shortlist: int | None = None
    ) -> tuple[Any, Any]:
        """Find the nearest training sequences: their distances and indices, each (len(xs), k).

        `search="shortlist"` aligns only the candidates whose summaries are nearest, which is
        much faster and may miss a neighbour. Giving `shortlist` does so with that many candidates.
        """
        predictor, sequences = self._read(xs)
        distances, indices = predictor.nearest(sequences, k, search, shortlist)
        return _like_input(distances, xs, sequences), _like_input(indices, xs, sequences)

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
        """Give the label that most of the k nearest training sequences have; the nearest wins ties.

        Rare classes are favoured where the distances set them apart, or as `class_weight` says.

        `search` is "exact", "shortlist" (see `nearest`) or "virtual", which takes the class of the
        nearest virtual sequence at a cost that does not depend on the training set.

        With `reject`, sequences of high `novelty` get the label `unknown`. It is the share of
        sequences of known classes that may be turned away too, such as 0.05.

        A model trained on `Semantic` targets can instead choose the nearest of `phrases`: a list,
        a dict by label, or a file. `word_vectors` are by default those that it was trained with.
        With `reject` too, only the sequences that are turned away get a phrase, so that seen and
        unseen classes may be mixed. With `reject="gate"`, they compete as if they were enrolled.

        The result is an array, or a tensor if the sequences are tensors and the labels numbers.
        """
        predictor, sequences = self._read(xs)
        k, search = self.k if k is None else k, search or self.search
        if phrases is not None:
            choices = described(self.virtual).describe(phrases, word_vectors, predictor)
            labels = choose_phrases(predictor, choices, sequences, k, search, reject).labels
        elif reject is not None:
            labels, _ = predictor.labels_unless_novel(sequences, k, search, reject, [unknown])
        else:
            labels = predictor.decide(sequences, k, search).labels
        return _like_input(labels, xs, sequences)

    def predict_proba(self, xs: Any, *, k: int | None = None, search: Search | None = None) -> Any:
        """Give (len(xs), len(classes)) probabilities, assuming that each is of a known class.

        The highest belongs to the label that `predict` gives with the same options.
        """
        predictor, sequences = self._read(xs)
        found = predictor.probabilities(
            sequences, self.k if k is None else k, search or self.search
        )
        return _like_input(found, xs, sequences)

    def novelty(self, xs: Any) -> Any:
        """Measure how strange each sequence is: far from every class, or unlike all data."""
        predictor, sequences = self._read(xs)
        return _like_input(predictor.novelty(sequences), xs, sequences)

    def enroll(
        self,
        xs: Any = None,
        labels: Any = None,
        ids: Any = None,
        *,
        negative: bool = False,
        descriptions: Any = None,
        word_vectors: Any = None,
    ) -> Self:
        """Add sequences of new or known classes to the gallery, in place and without training.

        `labels` has one for each sequence, or is one for all; DataFrames may bring their own.
        `ids` name them for `forget`. By default they are a table's if those are free, or else
        numbered on from the gallery's.

        With `negative`, they belong to no class, and `reject` turns away what is like them.

        A model trained on `Semantic` targets also takes `descriptions` of new classes, in place of
        sequences: a dict by label, a list or a file. `word_vectors` is as in `predict`.
        """
        schema = self.fitted_schema()
        check_choice("negative", negative, (False, True))
        if descriptions is not None:
            if negative or any(one is not None for one in (xs, labels, ids)):
                raise InputError("Enroll descriptions and sequences in separate calls.")
            virtual, predictor = described(self.virtual), self.as_predictor()
            added = virtual.describe(descriptions, word_vectors, predictor, lasting=True)
            return self._edit(lambda gallery: with_descriptions(gallery, added))
        if xs is None:
            raise InputError("Say what to enroll: sequences, or descriptions=.")
        if not negative:
            return self._edit(lambda gallery: enrolled(gallery, schema, xs, labels, ids))
        if labels is not None:
            raise InputError("Negatives belong to no class. Give them no labels.")
        return self._edit(lambda gallery: with_negatives(gallery, schema, xs, ids))

    def forget(self, ids: Any = None, labels: Any = None) -> Self:
        """Take the sequences with these ids, and all with these labels, out of the gallery.

        A label's description goes too. The weights keep what they have learned.
        """
        return self._edit(lambda gallery: forgotten(gallery, ids, labels))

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
            path: The file. Its input is "frames" and its outputs are "scores" (highest best),
                "probabilities" and "novelty". All are float32, or float64 if rounding would blur
                the data.
            xs: Sequences on which it is checked; by default, disturbed copies of the gallery's.
            prototypes: The most prototypes of a class. By default there are about 1,000 in all.
            recordings: Let single training sequences be prototypes. Whoever has the file may then
                read them back. By default each prototype is an average of several.

        Returns:
            The share of `agreement` with `predict`, the number of `sequences` checked, the number
            of `prototypes`, the size in `bytes`, and the median `milliseconds` for one sequence.
            If the model can reject, `rejection_agreement` is the share of equal rejections.
        """
        predictor = self.as_predictor()
        recorded = self.virtual is not None and self.virtual.from_recordings
        options = {
            "recordings": recordings,
            "virtual_recordings": recorded and not isinstance(self.bank, UnitBank),
        }
        return export(predictor, path, xs, prototypes, self.k, self.search, **options)

    def configure_views(self) -> list[View]:
        """List the ways in which sequences are compared. The first also encodes."""
        return [View(self.embedder, self.measure)]

    def configure_sketches(self) -> dict[int, Sketches]:
        """Give the latest fit's sketches, by the place of each closed form among the views."""
        return {}

    def as_predictor(self) -> Predictor:
        """Give the predictor, which searches and decides with this model's weights."""
        schema, views = super().fitted_schema(), self.configure_views()
        fitted = schema, views, self.gallery, self.calibration, self.bank
        parts = *fitted, self.keep_gallery, self.class_weight
        predictor = self._predictor
        if predictor is None or predictor.parts != parts:
            predictor = self._predictor = Predictor(*parts, StandIn(_stand_in))
        predictor.set_ranges()
        return predictor

    def fitted_schema(self) -> Schema:
        return self.as_predictor().schema

    def display_name(self) -> str:
        return f"{type(self).__name__}, {type(self.measure).__name__}"

    def figures(self, examples: SequenceSet | None, *, ids: bool = True) -> dict[str, "Figure"]:
        return run_figures(self.as_predictor(), self.last_evaluation, examples)

    # Lightning's hooks

    def start_fit(self, data: TrainingData, *, fresh: bool) -> FitState:
        fit = super().start_fit(data, fresh=fresh)
        self._start_gallery(data)
        return fit

    def start_as_member(self, data: TrainingData, *, fresh: bool) -> FitState:
        """Start a fit within an ensemble, which keeps the gallery and takes any gradient steps."""
        fit = self.start_fit(data, fresh=fresh)
        self.gallery = self.gallery.without_sequences()
        return fit

    def on_train_start(self) -> None:
        super().on_train_start()
        # A checkpoint may have brought another gallery, and the sketches that suit its weights.
        restored, gallery = self.gallery, self._gallery_of(self._fit.data)
        same = restored.sequences is not None and restored.stored().ids == gallery.stored().ids
        self.gallery = replace(gallery, sketches=restored.sketches) if same else gallery

    def configure_scoring(self, stage: str, loader: int) -> Scoring:
        # Validation calibrates the model, unless it holds out its own, as an ensemble does.
        fitting = self.trainer.state.fn == "fit" and self.fit_state is not None
        calibrates = fitting and not self.trainer.sanity_checking and not self.calibration.transfer
        return GalleryScoring(
            self.trainer,
            stage,
            loader,
            self.as_predictor(),
            self._scoring_views(),
            self.k,
            self._calibrate if calibrates and not loader else None,
            self._fit.known_distances if fitting and not loader else None,
        )

    def on_test_epoch_start(self) -> None:
        data, self._scorings = own_data(self.trainer, "test"), None
        if data is None or data.tested() == "test":
            super().on_test_epoch_start()

    def on_test_epoch_end(self) -> None:
        if self._scorings is None and not self.trainer.callback_metrics:
            raise InputError(
                "There is no test data but that of the unseen classes. To score those, train with "
                "virtual=Semantic() and give the Trainer the callback ZeroShotEvaluation()."
            )
        super().on_test_epoch_end()

    def on_predict_epoch_start(self) -> None:
        count = len(self.trainer.num_predict_batches)
        self._batches = [PredictionBatches(self.trainer, self.as_predictor()) for _ in range(count)]

    def on_predict_epoch_end(self) -> None:
        for batches in self._batches:
            batches.lengths.finish(workarounds.ranks_of(self.trainer))

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Any]:
        """Give each sequence's position, predicted label, and nearest training sequences."""
        predictor = self.as_predictor()
        sequences, indices = self._batches[dataloader_idx].read(batch)
        decide = predictor.assess if self.assesses else predictor.decide
        found = decide(sequences, self.k, self.search, NEIGHBORS_REPORTED)
        return {"indices": indices, **found.as_dict()}

    def _scoring_views(self) -> list[View]:
        return self.configure_views()

    def _read(self, xs: Any) -> tuple[Predictor, Sequences]:
        predictor = self.as_predictor()
        return predictor, read_queries(predictor.schema, xs)

    def _start_gallery(self, data: TrainingData) -> None:
        # A resumed fit gets its calibration back from the checkpoint.
        self.gallery = self._gallery_of(data)
        self.calibration = Calibration(sizes=class_sizes(data.gallery).tolist())

    def _gallery_of(self, data: TrainingData) -> Gallery:
        assert self.schema is not None
        gallery = Gallery(data.classes, data.gallery, None, data.held_out())
        if (given := (data.raw or data).datamodule.splits.get("negatives")) is not None:
            ids: list[Label] = [f"negative {one}" for one in given.ids]
            gallery = replace(gallery, negatives=negatives_of(given.sequences(), ids, self.schema))
        return replace(gallery, sketches=self.configure_sketches())

    def _calibrate(self, scale: ConfidenceScale) -> None:
        self.calibration = replace(self.calibration, trained=scale)

    def _edit(self, change: Callable[[Gallery], Edit]) -> Self:
        """Change the gallery, but only once nothing can fail."""
        with self._lock:
            predictor = self.as_predictor()
            if not self.keep_gallery:
                raise InputError(
                    "This model does not keep its gallery, so a change to it could not be saved. "
                    "Fit one with keep_gallery=True."
                )
            self._predictor = predictor.edited(*change(predictor.gallery))
            self.gallery, self.last_evaluation = self._predictor.gallery, None
        return self

    def _inspect(self, data: TrainingData, previous: Schema | None) -> Schema:
        classes, count = data.classes, len(data.gallery)
        if self.k > count:
            raise InputError(f"k is {self.k}, but there are {count} sequences. Lower k.")
        check_weighted_labels(self.class_weight, classes)
        if previous is not None:
            previous.check_classes(classes)
        elif self.learns and len(classes) < 2:
            raise InputError(
                f"Every training sequence has the label {classes[0]!r}. That is one class, and "
                "learning takes at least two classes."
            )
        elif self.learns:
            check_discrete(classes, count)
        schema = data.schema(previous)
        if previous is not None and self.gallery.is_edited:
            warn(
                "A fit makes its training set the gallery, which undoes enroll and forget. "
                "Call them again afterwards."
            )
        return schema

    def _fitted(self) -> Fitted:
        assert self.schema is not None
        kept = self._saves_gallery and self.keep_gallery
        gallery = self.gallery if kept else self.gallery.without_sequences()
        return Fitted(self.schema, self.bank, gallery, self.calibration, self.search)

    def _restore(self, fitted: Fitted, state_dict: dict[str, Any], prefix: str) -> None:
        same = self.gallery.trained_classes == fitted.schema.classes
        if fitted.gallery.sequences is not None or not same:
            self.gallery = fitted.gallery
        self.calibration, self.search = fitted.calibration, self.search or fitted.search
        super()._restore(fitted, state_dict, prefix)


def _stand_in(gallery: SequenceSet) -> Solved:
    from lightning_rvsml.models.rocket import stand_in_for  # which derives from this module's class

    return stand_in_for(gallery)


def _like_input(result: Tensor | np.ndarray, xs: Any, sequences: Sequences) -> Any:
    """Give a tensor on the input's device for tensors, unless it holds text; else an array."""
    values = np.asarray(result)
    if holds_tensors(xs) and values.dtype.kind in "bif":
        tensor, device = torch.from_numpy(values), sequences.frames.device
        return tensor.to(device, widest(tensor.dtype, device))
    return values
