"""RVSML as a scikit-learn classifier (extra `sklearn`)."""

import copy
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, Self, get_args

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from lightning_rvsml.core.axes import in_our_layout
from lightning_rvsml.core.errors import InputError, check_choice, check_count, require
from lightning_rvsml.core.labels import as_labels, class_indices, label_array, match_classes
from lightning_rvsml.core.padding import has_lengths, without_padding
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.data.arrays import SequenceDataModule
from lightning_rvsml.data.readers.dataframes import has_names, labelled_frames, unpacked
from lightning_rvsml.data.readers.options import Options
from lightning_rvsml.data.readers.parted_rows import REMEDY, check_not_parted, row_ids
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.encoders.pyramid import PyramidEncoder
from lightning_rvsml.encoders.skeleton import SkeletonEncoder
from lightning_rvsml.encoders.temporal import TemporalEncoder
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.exact_ot import ExactOT
from lightning_rvsml.measures.opw import OPW
from lightning_rvsml.measures.sinkhorn import Sinkhorn
from lightning_rvsml.measures.soft_dtw import SoftDTW
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.deep import DeepRVSML
from lightning_rvsml.models.ensemble import EnsembleRVSML
from lightning_rvsml.models.linear import LinearRVSML
from lightning_rvsml.models.members import default_members
from lightning_rvsml.models.rocket import RocketRVSML
from lightning_rvsml.models.temporal import TemporalRVSML
from lightning_rvsml.retrieval.predictor import Search
from lightning_rvsml.retrieval.ranking import vote
from lightning_rvsml.training.virtual.base import VirtualSequences, with_length
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure
from lightning_rvsml.training.workarounds import DefaultEpochs, lightning_contained

require("sklearn", extra="sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

__all__ = ["RVSMLClassifier"]

Probabilities = Literal["votes", "calibrated"]

_ENCODERS: dict[str, Callable[[], Encoder | str]] = {
    "linear": lambda: "linear",  # this and the last two are whole models
    "mlp": MLPEncoder,
    "temporal": TemporalEncoder,
    "rocket": lambda: "rocket",
    "ensemble": lambda: "ensemble",
}
_MEASURES: dict[str, Callable[[], Measure]] = {
    "dtw": DTW,
    "opw": OPW,
    "soft_dtw": SoftDTW,
    "sinkhorn": Sinkhorn,
    "exact_ot": ExactOT,
}

# A fit borrows the process's random state, so fits in several threads take turns.
_FITTING = threading.RLock()


class RVSMLClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Learns a distance between sequences, and classifies by the nearest training sequences.

    `X` is a list or object array of (frames, features) arrays, or a 3-D array padded with NaN.
    DataFrames are read as files are: one for each sequence, or one in all with an `id` column.
    Results are NumPy arrays. An option left at None takes the model's own default.

    Args:
        encoder: "ensemble" (the most accurate), "rocket" (accurate in seconds), "linear", "mlp",
            "temporal", or an `Encoder`, which is copied and trained from the start. The ensemble
            hands `measure`, `virtual`, `length`, `lr` and `normalize` to its network. "rocket"
            has no use for the first four.
        measure: "dtw", "opw", "soft_dtw", "sinkhorn", "exact_ot" or a `Measure`.
        n_neighbors: How many neighbours vote on a label. With 1, "rocket" takes the class with
            the highest score instead.
        search: How `predict` searches: "exact", "shortlist", or "virtual", which takes the class of
            the nearest virtual sequence.
        virtual: What the training sequences are pulled towards, such as `Barycenter()`.
        length: The length of the virtual sequences, in place of the one that `virtual` has.
        beta: The ridge of "linear" and "rocket". The others ignore it.
        lr: The learning rate of a network. The linear encoder ignores it.
        normalize: "none", "center", "rescale" or "standardize".
        max_epochs: Passes over the data. The linear encoder stops sooner once it converges.
        batch_size: Sequences in a training batch.
        accelerator: Where to train, as in `Trainer`. The fitted model is on the CPU.
        verbose: Show a progress bar.
        random_state: An integer or a `RandomState` gives the same model every time, on the CPU.
        channels_first: Whether arrays are (features, frames), as in aeon. By default not, and
            arrays that look so are refused.
        probabilities: What `predict_proba` gives: "votes" or "calibrated". By default the second
            for "ensemble" and "rocket", and the first for the others.
        zero_padding: Whether frames of zeros at one end are padding. By default `X` decides.

    Attributes:
        model_: The fitted LightningModule.
        classes_: The labels, in the order of the columns of `predict_proba`.
        n_features_in_: Features in each frame.
        n_iter_: Epochs that the fit took.

    Examples:
        >>> up, down = [[0, 0], [1, 1], [2, 0]], [[5, 1], [4, 0]]
        >>> classifier = RVSMLClassifier().fit([up, down, up[1:]], ["up", "down", "up"])
        >>> classifier.predict([[[0, 0], [2, 0]], [[5, 1], [4, 1], [4, 0]]]).tolist()
        ['up', 'down']
    """

    channels_first: bool | None = None  # these two are for pickles of version 0.1.0
    probabilities: Probabilities | None = None
    zero_padding: bool | None = None
    _is_clone = False
    _row_ids: Any = None  # of the training table, if it was a long one

    def __init__(
        self,
        encoder: str | Encoder = "linear",
        *,
        measure: str | Measure = "dtw",
        n_neighbors: int = 1,
        search: Search = "exact",
        virtual: VirtualSequences | None = None,
        length: int | None = None,
        beta: float | None = None,
        lr: float | None = None,
        normalize: Normalization | None = None,
        max_epochs: int | None = None,
        batch_size: int | None = None,
        accelerator: str = "cpu",
        verbose: bool = False,
        random_state: int | np.random.RandomState | None = None,
        channels_first: bool | None = None,
        probabilities: Probabilities | None = None,
        zero_padding: bool | None = None,
    ) -> None:
        self.encoder, self.measure, self.n_neighbors = encoder, measure, n_neighbors
        self.search = search
        self.virtual, self.length, self.beta, self.lr = virtual, length, beta, lr
        self.normalize, self.max_epochs, self.batch_size = normalize, max_epochs, batch_size
        self.accelerator, self.verbose, self.random_state = accelerator, verbose, random_state
        self.channels_first, self.probabilities = channels_first, probabilities
        self.zero_padding = zero_padding

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from all of `X`."""
        check_choice("probabilities", self.probabilities, (None, *get_args(Probabilities)))
        X, names, layout, reading = unpacked(X), None, self.channels_first, None
        rows = None
        if has_names(X):
            found = labelled_frames(X, y, Options(wants_groups=False), "X")
            rows = row_ids(X, found.columns)
            by_rows = len(found.ids) < len(X) and (y is None or len(y) == len(X))
            if self._is_clone and by_rows:
                raise InputError(f"scikit-learn's searches and folds split X by rows. {REMEDY}")
            X, y, names, layout = (
                list(found.source),
                found.member_labels(),
                found.feature_names,
                False,
            )
            reading = found.reading
        sequences = _on_cpu(in_our_layout(X, layout, "X"))
        check_choice("search", self.search, get_args(Search))
        if y is None:
            raise InputError("RVSMLClassifier requires y to be passed, but the target y is None.")
        labels = as_labels(y, len(sequences), name="labels")
        if not has_lengths(X) and self.zero_padding is not False:
            parts, sure = {"train": sequences}, bool(self.zero_padding)
            sequences = without_padding(parts, ["train"], labels, sure=sure)["train"]
        _check_neighbors(self.n_neighbors, len(sequences))
        if self.max_epochs is not None:
            check_count("max_epochs", self.max_epochs)
        seed = _seed(self.random_state)
        data = SequenceDataModule(
            train=(sequences, labels),
            val_fraction=0,
            batch_size=self.batch_size,
            seed=seed,
            feature_names=names,
            zero_padding=self.zero_padding,
        )
        with _FITTING, seeded(seed, gpu=self.accelerator != "cpu"), lightning_contained():
            model = self._new_model()
            trainer = Trainer(
                accelerator=self.accelerator,
                devices=1,
                plugins=[LightningEnvironment()],  # one process, also inside a cluster's job
                max_epochs=int(self.max_epochs or 1),
                callbacks=[] if self.max_epochs else [DefaultEpochs()],
                limit_val_batches=0,
                logger=False,
                enable_checkpointing=False,
                enable_model_summary=False,
                enable_progress_bar=bool(self.verbose),
            )
            trainer.fit(model, data)
        model.trainer, model.fitted_state = (
            None,
            replace(model.as_predictor().state, reading=reading),
        )
        self.model_, self.n_iter_ = model.eval(), trainer.current_epoch
        self.n_features_in_, self._row_ids = sequences.features, rows
        return self

    @property
    def classes_(self) -> np.ndarray:
        return label_array(self.model_.classes)

    def predict(self, X: Any, *, reject: float | None = None, unknown: Any = "?") -> np.ndarray:
        """The label that most neighbours have; a tie goes to the class with the nearest one.

        With `reject`, strange sequences get the label `unknown`, as in `SequenceModel.predict`.
        """
        queries, options = self._queries(X), self._decision()
        return self.model_.as_predictor().labels(queries, *options, reject, unknown)

    def predict_proba(self, X: Any) -> np.ndarray:
        """(len(X), len(classes_)) probabilities, or each class's share of the neighbours' votes.

        The winner of a tie gets a trifle more, so that the largest is the prediction.
        """
        queries, (k, search) = self._queries(X), self._decision()
        predictor = self.model_.as_predictor()
        by_default = isinstance(self.model_, EnsembleRVSML | RocketRVSML)
        if self.probabilities == "calibrated" or (by_default and self.probabilities is None):
            return predictor.probabilities(queries, k, search).numpy()
        if search == "virtual":
            labels = predictor.decide(queries, k, search)["labels"]
            return (labels[:, None] == self.classes_).astype(float)
        neighbors = predictor.nearest(queries, k, search)[1]
        voters = predictor.state.stored_gallery().labels[neighbors]
        rows, winners = np.arange(len(voters)), vote(voters).numpy()
        shares = np.zeros((len(voters), len(self.classes_)))
        np.add.at(shares, (rows[:, None], voters.numpy()), 1)
        shares /= voters.shape[1]
        tied = (shares == shares.max(1, keepdims=True)).sum(1) > 1
        shares[rows, winners] += tied * np.spacing(shares[rows, winners])
        return shares

    def novelty(self, X: Any) -> np.ndarray:
        """How far each sequence is from the nearest class. Higher is stranger."""
        queries = self._queries(X)
        return self.model_.as_predictor().judge().novelty(queries).numpy()

    def enroll(self, X: Any, y: Any = None, ids: Any = None) -> Self:
        """Add sequences of new or known classes, without training. `fit` starts afresh."""
        check_is_fitted(self)
        self.model_.enroll(self._laid_out(X), y, ids)
        return self

    def forget(self, ids: Any = None, labels: Any = None) -> Self:
        """Take sequences out of the gallery. By default their ids count from 0."""
        check_is_fitted(self)
        self.model_.forget(ids, labels)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `model_` as a checkpoint, for `load` and the command line."""
        check_is_fitted(self)
        self.model_.save(path)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. The labels of DataFrames are taken as in `fit`."""
        check_is_fitted(self)
        if found := self.model_.as_predictor().state.labelled_tables(X := unpacked(X), y, "X"):
            check_not_parted(self._row_ids, row_ids(X, found.columns))
            X, y = (
                self.model_.as_predictor().state.unpadded(found.source),
                found.member_labels(),
            )
        predicted = self.predict(X).tolist()
        truth, known = match_classes(as_labels(y, len(predicted)), self.model_.classes)
        return float(
            np.average((truth == class_indices(predicted, known)).numpy(), weights=sample_weight)
        )

    def kneighbors(
        self, X: Any, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Distances and indices, each (len(X), n_neighbors), of the nearest training sequences."""
        check_is_fitted(self)
        count = self.n_neighbors if n_neighbors is None else n_neighbors
        _check_neighbors(count, len(self.model_.as_predictor().state.stored_gallery()))
        search: Search = "exact" if self.search == "virtual" else self.search
        distances, indices = self.model_.as_predictor().nearest(self._queries(X), count, search)
        return (distances.numpy(), indices.numpy()) if return_distance else indices.numpy()

    def transform(self, X: Any) -> list[np.ndarray]:
        """Each sequence in the learned space, as (frames, dimension)."""
        check_is_fitted(self)
        return [encoded.numpy() for encoded in self.model_.encode(self._queries(X))]

    def __sklearn_clone__(self) -> Self:
        """Mark the copies that cross-validation fits, which would get parts of a table's rows."""
        clone = super().__sklearn_clone__()
        vars(clone)["_is_clone"] = True
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _decision(self) -> tuple[int, Search]:
        state = self.model_.as_predictor().state
        by_scores = self.model_.encodes_scores and self.n_neighbors == 1 and state.enrolled is None
        if self.search == "virtual" or by_scores:
            return 1, "virtual"
        _check_neighbors(self.n_neighbors, len(state.searched_gallery()))
        return self.n_neighbors, self.search

    def _queries(self, X: Any) -> Sequences:
        check_is_fitted(self)
        return _on_cpu(self.model_.as_predictor().state.checked(self._laid_out(X), "X"))

    def _laid_out(self, X: Any) -> Any:
        if not self.channels_first or has_names(X := unpacked(X)):
            return X
        turned = in_our_layout(X, True, "X")
        return turned if has_lengths(X) else self.model_.as_predictor().state.unpadded(turned)

    def _new_model(self) -> SequenceModel:
        encoder = _part("encoder", self.encoder, _ENCODERS, Encoder)
        measure, k = _part("measure", self.measure, _MEASURES, Measure), self.n_neighbors
        if encoder == "rocket":
            return RocketRVSML(k=k, **_given(beta=self.beta, normalize=self.normalize))
        options = _given(measure=measure, virtual=self._virtual(), normalize=self.normalize)
        if encoder == "linear":
            return LinearRVSML(k=k, **options, **_given(beta=self.beta))
        options |= _given(lr=self.lr)
        if encoder == "ensemble":
            return EnsembleRVSML(k=k, members=default_members(**options))
        augmented = isinstance(encoder, TemporalEncoder | PyramidEncoder | SkeletonEncoder)
        model = TemporalRVSML if augmented else DeepRVSML
        return model(k=k, encoder=encoder, **options)

    def _virtual(self) -> Any:
        virtual: Any = copy.deepcopy(self.virtual)
        if self.length is None:
            return virtual
        return with_length(virtual or TemporalStructure(), self.length)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _part(name: str, value: Any, named: dict[str, Any], base: type) -> Any:
    """A new part by its name, or a copy of the user's, which fitting must leave untouched."""
    if isinstance(value, base):
        return copy.deepcopy(value)
    if not isinstance(value, str) or value.lower() not in named:
        raise InputError(
            f"{name} must be {', '.join(map(repr, named))} or an instance of {base.__name__}, "
            f"not {value!r}."
        )
    return named[value.lower()]()


def _on_cpu(sequences: Sequences) -> Sequences:
    return sequences.with_frames(sequences.frames.detach().cpu())


def _check_neighbors(count: int, available: int) -> None:
    check_count("n_neighbors", count)
    if count > available:
        raise InputError(
            f"n_neighbors is {count}, but there are only {available} training sequences. Lower it."
        )


def _seed(random_state: Any) -> int:
    """Drawn without advancing NumPy's global generator or the caller's."""
    if isinstance(random_state, np.random.RandomState):
        return int(copy.deepcopy(random_state).randint(2**31 - 1))
    if random_state is None:
        return int(np.random.default_rng().integers(2**32))
    if not isinstance(random_state, Integral) or not 0 <= int(random_state) < 2**32:
        raise InputError(
            "random_state must be None, a RandomState or a whole number from 0 to 2**32 - 1, "
            f"not {random_state!r}."
        )
    return int(random_state)
