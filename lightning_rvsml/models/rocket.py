"""The fastest model: a closed form on fixed random convolutions. Not in the paper."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_rvsml.core.errors import InputError, check_count, check_number
from lightning_rvsml.core.ranks import ALONE
from lightning_rvsml.core.schema import Schema
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, blocks, concatenate
from lightning_rvsml.core.workers import Workers, workers_for
from lightning_rvsml.data.in_memory import SetDataModule
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.encoders.rocket import RocketEncoder
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.models.checkpoint.state_dict import Fitted
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.balance import ScoreBalances, class_sizes, rarity_of
from lightning_rvsml.retrieval.calibration import ConfidenceScale
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.retrieval.sketches import Sketches
from lightning_rvsml.retrieval.views import FittedView, View
from lightning_rvsml.retrieval.virtual_search import VirtualSearch
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.fit_state import FitState
from lightning_rvsml.training.objectives.emphasis import MOST_COMPARED
from lightning_rvsml.training.objectives.ridge import LANDMARKS, solve_ridge
from lightning_rvsml.training.virtual.base import Targets, unit_targets

_SAMPLED, _SAMPLED_FRAMES = 64, 2**18  # the most sequences and frames that thresholds are drawn on
_MOST_VALUES = 2**30  # in the weights, and in the landmarks' descriptors
_STAND_IN_KERNELS, _STAND_IN_SEQUENCES = 896, 1000


class RocketRVSML(SequenceModel):
    """Regresses the classes on random convolutions, shapes and quantiles of a sequence.

    Some of these say when things happen. Left-out sequences decide how much those count.

    A sequence is encoded as one frame of class scores, and the highest decides. `nearest` and MAP
    rank the training sequences by the distance between scores. The fit takes no epochs.

    Args:
        kernels: How many convolutions there are, rounded up to a multiple of 224. The shapes and
            the quantiles grow with them.
        stages: The equal parts of a sequence that are pooled, besides the whole.
        beta: The weight of the ridge. By default leave-one-out chooses it, from 1e-4 to 10.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        keep_gallery: Store the training sequences in checkpoints. Predicting does not need them.
        k: How many neighbours vote on a label with `search="exact"`.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.
    """

    refits = fits_quickly = True
    transient = (*SequenceModel.transient, "_solved", "_workers", "_sketches")
    _workers = Workers()
    _solved: FittedView | None = None  # spares a score the pass over the training set
    _balances: ScoreBalances | None = None  # from the latest solve
    _sketches: Sketches | None = None
    _scale: ConfidenceScale | None = None

    def __init__(
        self,
        *,
        kernels: int = 1792,
        stages: int = 4,
        beta: float | None = None,
        normalize: Normalization = "standardize",
        keep_gallery: bool = True,
        k: int = 1,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            measure=DTW(), normalize=normalize, k=k, class_weight=class_weight, front=front
        )
        check_count("kernels", kernels)
        check_count("stages", stages)
        if beta is not None:
            check_number("beta", beta)
        self.kernels, self.stages, self.beta = kernels, stages, beta
        self.embedder, self.keep_gallery = Embedder(RocketEncoder(kernels, stages)), keep_gallery
        self._without_gradients()
        self._record_settings()

    def display_name(self) -> str:
        return type(self).__name__

    def start_fit(self, data: TrainingData, *, fresh: bool) -> FitState:
        # A large set's time goes to large matrices, which torch's own threads divide better.
        large = len(data.split) > MOST_COMPARED
        with nullcontext(Workers()) if large else workers_for(self.device) as self._workers:
            return super().start_fit(data, fresh=fresh)

    def configure_targets(self, data: TrainingData) -> Targets:
        return unit_targets(data)

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> None:
        random, train = torch.Generator().manual_seed(self._seed(data)), data.split
        order = torch.randperm(len(train), generator=random)[:_SAMPLED]
        sample = train.take(order[next(blocks(train.lengths[order], _SAMPLED_FRAMES))])
        encoder, normalize = self.embedder.encoder, self.embedder.normalize
        assert isinstance(encoder, RocketEncoder)
        with torch.no_grad():
            encoder.draw(normalize(sample.sequences), random)
            ridge = solve_ridge(
                lambda sequences: encoder.describe(normalize(sequences)),
                data,
                self.beta,
                random,
                self._workers,
            )
        for name in ("center", "weight", "bias"):
            encoder.get_buffer(name).copy_(getattr(ridge, name))
        members = ridge.landmarks.members
        landmarks = train.subset(np.isin(np.arange(len(train)), members))
        scores = ridge.landmarks.scores[members.argsort()].to(train.source.frames.dtype)
        self._solved = FittedView(self.embedder, self.measure, members=landmarks, scores=scores)
        favours = self.class_weight is not None or rarity_of(class_sizes(train)).any()
        self._balances = ridge.landmarks.balances(train) if favours else None
        places = torch.full([len(train.source)], -1)
        places[data.gallery.rows] = torch.arange(len(data.gallery))
        members = places[train.rows[ridge.sketches.members]]
        self._sketches, self._scale = replace(ridge.sketches, members=members), ridge.scale

    def configure_sketches(self) -> dict[int, Sketches]:
        return {} if self._sketches is None else {0: self._sketches}

    def _seed(self, data: TrainingData) -> int:
        return data.ranks.gather([int(torch.randint(2**62, ()))])[0]

    def _start_gallery(self, data: TrainingData) -> None:
        super()._start_gallery(data)
        self.calibration = replace(self.calibration, balances=self._balances, scores=self._scale)

    def _scoring_views(self) -> list[View]:
        if self._solved is None:
            return self.configure_views()
        return [replace(self._solved, embedder=self.embedder, measure=self.measure)]

    def _restore(self, fitted: Fitted, state_dict: dict[str, Any], prefix: str) -> None:
        super()._restore(fitted, state_dict, prefix)
        self._solved = self._sketches = None

    def _build_embedder(self, schema: Schema, dimension: int) -> None:
        size = RocketEncoder(self.kernels, self.stages).size
        most = _MOST_VALUES // max(dimension, LANDMARKS)
        if size > most:
            raise InputError(
                f"kernels={self.kernels} and stages={self.stages} give {size:,} descriptors, but "
                f"the limit for {dimension:,} classes is {most:,}. Lower either."
            )
        super()._build_embedder(schema, dimension)


class _StandIn(RocketRVSML):
    def _seed(self, data: TrainingData) -> int:
        return 0


def stand_in_for(gallery: SequenceSet) -> tuple[VirtualSearch, ConfidenceScale | None]:
    """Fit a closed form that measures novelty for a model that has held no sequences out."""
    train = gallery.thinned(_STAND_IN_SEQUENCES, 0)
    if alone := len(train.classes) == 1:  # it needs something to tell the class from
        backwards = Sequences([frames.flip(0) for frames in train.sequences()])
        both = concatenate([train.sequences(), backwards])
        pairs = SequenceSet.of(both, [0] * len(train) + [1] * len(train))
        train = replace(pairs, groups=np.tile(train.units(), 2))
    model, data = _StandIn(kernels=_STAND_IN_KERNELS), SetDataModule(train=train, val_fraction=0)
    with warnings.catch_warnings(action="ignore"), torch.inference_mode(False):
        data.setup()  # whose warnings the model's own fit has given
        model.start_fit(TrainingData.of(data, True, ALONE), fresh=True)
    predictor = (model.forget(labels=1) if alone else model).as_predictor()
    return predictor.encodings().virtual, model.calibration.scores
