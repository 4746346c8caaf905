"""RVSML as a scikit-learn classifier (extra `sklearn`)."""

import copy
import os
from numbers import Integral
from typing import Any, Literal, Self, get_args

import numpy as np
from torch import Tensor

from lightning_rvsml.core.axes import in_our_layout
from lightning_rvsml.core.errors import InputError, check_choice, check_count, require
from lightning_rvsml.core.labels import as_labels, class_indices, label_array, match_classes
from lightning_rvsml.core.padding import has_lengths
from lightning_rvsml.data.arrays import SequenceDataModule
from lightning_rvsml.data.queries import read_examples, read_queries
from lightning_rvsml.data.readers.dataframes import has_names, unpacked
from lightning_rvsml.data.readers.formats import are_audio_paths
from lightning_rvsml.data.readers.parted_rows import REMEDY, check_not_parted, row_ids
from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.models.by_name import OPTIONS, model_by_name
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.pickling import from_plain_state, plain_state
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.retrieval.predictor import Search
from lightning_rvsml.retrieval.ranking import vote
from lightning_rvsml.training.fit import fit_alone
from lightning_rvsml.training.virtual.base import VirtualSequences

require("sklearn", extra="sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

__all__ = ["RVSMLClassifier"]

Probabilities = Literal["votes", "calibrated"]


class RVSMLClassifier(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Fits one of this package's models to labelled sequences, and classifies by it.

    `X` is a list or object array of (frames, features) arrays, a padded 3-D array, or audio files.
    DataFrames are read as files are: one for each sequence, or one in all with an `id` column.
    Results are NumPy arrays. An option left at None takes the model's own default, and one that
    the model cannot use is refused.

    Args:
        encoder: "rocket" (accurate in seconds), "ensemble" (the most accurate), "linear", "mlp",
            "temporal", or an `Encoder`, which is copied and trained from the start. The ensemble
            hands `measure`, `virtual`, `length`, `lr` and `normalize` to its network.
        measure: "dtw", "opw", "soft_dtw", "sinkhorn", "exact_ot" or a `Measure`. Not for "rocket".
        n_neighbors: How many neighbours vote on a label. With 1, "rocket" takes the class with
            the highest score instead, unless `search` is set.
        search: How `predict` searches: "exact", "shortlist", or "virtual", which takes the class of
            the nearest virtual sequence.
        virtual: What the training sequences are pulled towards, such as `Barycenter()`. Not for
            "rocket".
        length: The length of the virtual sequences, in place of the one that `virtual` has.
        beta: The ridge of "linear" and "rocket".
        lr: The learning rate of a network.
        normalize: "none", "center", "rescale" or "standardize".
        max_epochs: Passes over the data. "linear" stops once it converges. Not for "rocket".
        batch_size: Sequences in a training batch. Not for "rocket".
        accelerator: Where to train, as in `Trainer`. The fitted model is on the CPU.
        verbose: Show a progress bar.
        random_state: An integer or a `RandomState` gives the same model every time, on the CPU.
        channels_first: Whether arrays are (features, frames), as in aeon. By default not, and
            arrays that look so are refused.
        probabilities: What `predict_proba` gives: the model's own, "calibrated", or "votes".
        zero_padding: Whether frames of zeros at one end are padding. By default `X` decides.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.

    Attributes:
        model_: The fitted LightningModule.
        classes_: The labels, in the order of the columns of `predict_proba`.
        n_features_in_: Features in each frame.
        n_iter_: Epochs that the fit took.

    Examples:
        >>> up, down = [[0, 0], [1, 1], [2, 0]], [[5, 1], [4, 0]]
        >>> classifier = RVSMLClassifier("linear").fit([up, down, up[1:]], ["up", "down", "up"])
        >>> classifier.predict([[[0, 0], [2, 0]], [[5, 1], [4, 1], [4, 0]]]).tolist()
        ['up', 'down']
    """

    front: Steps = None  # for a pickle from before this option
    _is_clone = False
    _row_ids: Any = None  # of the training table, if it was a long one

    def __init__(
        self,
        encoder: str | Encoder = "rocket",
        *,
        measure: str | Measure = "dtw",
        n_neighbors: int = 1,
        search: Search | None = None,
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
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        self.encoder, self.measure, self.n_neighbors = encoder, measure, n_neighbors
        self.search = search
        self.virtual, self.length, self.beta, self.lr = virtual, length, beta, lr
        self.normalize, self.max_epochs, self.batch_size = normalize, max_epochs, batch_size
        self.accelerator, self.verbose, self.random_state = accelerator, verbose, random_state
        self.channels_first, self.probabilities = channels_first, probabilities
        self.zero_padding, self.class_weight, self.front = zero_padding, class_weight, front

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learn from all of `X`.

        `groups` has the speaker or subject of each sequence; by default a DataFrame's column
        `group`. Probabilities, rejection and an ensemble's weights then suit new groups.
        """
        check_choice("probabilities", self.probabilities, (None, *get_args(Probabilities)))
        check_choice("search", self.search, (None, *get_args(Search)))
        if self.max_epochs is not None:
            check_count("max_epochs", self.max_epochs)
        X, seed = unpacked(X), _seed(self.random_state)
        if not has_names(X):
            if not are_audio_paths(X):  # so that a mistake is named as in this call
                in_our_layout(X, self.channels_first, "X")
            if y is None:
                raise InputError(
                    "RVSMLClassifier requires y to be passed, but the target y is None."
                )
        data = SequenceDataModule(
            train=(X, y),
            groups=groups,
            val_fraction=0,
            batch_size=self.batch_size,
            seed=seed,
            channels_first=self.channels_first,
            zero_padding=self.zero_padding,
        )
        check_count("n_neighbors", self.n_neighbors)
        options = {name: getattr(self, name) for name in OPTIONS}
        model = model_by_name(
            self.encoder, self.n_neighbors, self.class_weight, options, self.front
        )
        data.expect_sound(model.front is not None and model.front.takes_sound)
        data.setup()
        count, is_table = len(data.split("train")), hasattr(X, "columns")
        if self._is_clone and is_table and count < len(X) and (y is None or len(y) == len(X)):
            raise InputError(f"scikit-learn's searches and folds split X by rows. {REMEDY}")
        _check_neighbors(self.n_neighbors, count)
        trainer = fit_alone(
            model,
            data,
            seed=seed,
            accelerator=self.accelerator,
            max_epochs=self.max_epochs and int(self.max_epochs),
            enable_progress_bar=bool(self.verbose),
        )
        self.model_, self.n_iter_ = model, trainer.current_epoch
        self.n_features_in_ = model.fitted_schema().input_features
        self._row_ids = row_ids(X, data.columns) if is_table else None
        self._model()
        return self

    @property
    def classes_(self) -> np.ndarray:
        return label_array(self.model_.classes)

    def predict(self, X: Any, *, reject: float | None = None, unknown: Any = "?") -> np.ndarray:
        """Label the sequences. With `reject`, strange ones get the label `unknown`."""
        queries = self._queries(X)
        return _as_array(self._model().predict(queries, reject=reject, unknown=unknown))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Give (len(X), len(classes_)) probabilities, of which the prediction's is the largest."""
        queries, model = self._queries(X), self._model()
        if self.probabilities != "votes":
            return _as_array(model.predict_proba(queries))
        predictor = model.as_predictor()
        found = predictor.decide(read_queries(predictor.schema, queries), model.k, model.search)
        voters = found.winners[:, None]
        if found.neighbors is not None:
            gallery = predictor.gallery.stored()
            voters = class_indices(gallery.classes, found.classes)[gallery.labels[found.neighbors]]
            overruled = vote(voters) != found.winners  # by a rare or a weighted class
            voters = found.winners[:, None].where(overruled[:, None], voters)
        return _vote_shares(voters.numpy(), found.winners.numpy(), len(model.classes))

    def novelty(self, X: Any) -> np.ndarray:
        """Measure how strange each sequence is, as `SequenceModel.novelty` does."""
        queries = self._queries(X)
        return _as_array(self.model_.novelty(queries))

    def enroll(self, X: Any, y: Any = None, ids: Any = None, *, negative: bool = False) -> Self:
        """Add sequences of new or known classes or of none, without training. `fit` undoes it."""
        queries = self._queries(X)
        self.model_.enroll(queries, y, ids, negative=negative)
        return self

    def forget(self, ids: Any = None, labels: Any = None) -> Self:
        """Take sequences out of the gallery. Their ids are a table's, or count from 0."""
        self._model().forget(ids, labels)
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `model_` as a checkpoint, for `load` and the command line."""
        self._model().save(path)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        xs: Any = None,
        prototypes: int | None = None,
        recordings: bool = False,
    ) -> dict[str, float]:
        """Write an ONNX file, as `SequenceModel.export` does. Its input is (frames, features)."""
        queries = None if xs is None else self._queries(xs)
        return self._model().export(path, xs=queries, prototypes=prototypes, recordings=recordings)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the accuracy. The labels of DataFrames are taken as in `fit`."""
        queries, model = self._queries(X), self._model()
        if self._row_ids is not None and hasattr(X, "columns"):
            check_not_parted(self._row_ids, row_ids(X, {self._row_ids.name: "id"}))
        sequences, labels, _ = read_examples(model.fitted_schema(), queries, y)
        predicted = model.as_predictor().decide(sequences, model.k, model.search).labels.tolist()
        truth, known = match_classes(as_labels(labels, len(predicted)), model.classes)
        right = (truth == class_indices(predicted, known)).numpy()
        return float(np.average(right, weights=sample_weight))

    def kneighbors(
        self, X: Any, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training sequences: distances and indices, each (len(X), count)."""
        queries, count = self._queries(X), self.n_neighbors if n_neighbors is None else n_neighbors
        _check_neighbors(count, len(self.model_.gallery.stored()))
        search: Search = "shortlist" if self.search == "shortlist" else "exact"
        distances, indices = map(_as_array, self.model_.nearest(queries, count, search=search))
        return (distances, indices) if return_distance else indices

    def transform(self, X: Any) -> list[np.ndarray]:
        """Bring each sequence into the learned space, as (frames, dimension)."""
        queries = self._queries(X)
        return [_as_array(encoded) for encoded in self.model_.encode(queries)]

    def __sklearn_clone__(self) -> Self:
        """Mark the copies that cross-validation fits, which would get parts of a table's rows."""
        clone = super().__sklearn_clone__()
        vars(clone)["_is_clone"] = True
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return plain_state(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(from_plain_state(state))

    def _model(self) -> SequenceModel:
        """Give the fitted model, with the options that `set_params` may change after a fit."""
        check_is_fitted(self)
        check_count("n_neighbors", self.n_neighbors)
        self.model_.k = self.n_neighbors
        self.model_.search = self.search or ("exact" if self.n_neighbors > 1 else None)
        return self.model_

    def _queries(self, X: Any) -> Any:
        """Bring arrays into the model's layout."""
        check_is_fitted(self)
        X = unpacked(X)
        if not self.channels_first or has_names(X) or are_audio_paths(X):
            return X
        turned = in_our_layout(X, True, "X")
        return turned if has_lengths(X) else self.model_.fitted_schema().unpadded(turned)


def _as_array(result: Tensor | np.ndarray) -> np.ndarray:
    return result.numpy(force=True) if isinstance(result, Tensor) else result


def _vote_shares(voters: np.ndarray, winners: np.ndarray, classes: int) -> np.ndarray:
    """Count (queries, voters) class indices into shares. The winner of a tie gets a trifle more."""
    rows, shares = np.arange(len(voters)), np.zeros((len(voters), classes))
    np.add.at(shares, (rows[:, None], voters), 1)
    shares /= voters.shape[1]
    tied = (shares == shares.max(1, keepdims=True)).sum(1) > 1
    shares[rows, winners] += tied * np.spacing(shares[rows, winners])
    return shares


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
