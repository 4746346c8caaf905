"""Linear RVSML (Algorithm 1)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_number, warn
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.encoders.embedder import Embedder
from lightning_rvsml.encoders.linear import LinearMap
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.models.checkpoint.state_dict import Fitted
from lightning_rvsml.models.fronts import Steps
from lightning_rvsml.models.sequence_model import SequenceModel
from lightning_rvsml.retrieval.class_weight import ClassWeight
from lightning_rvsml.retrieval.views import View
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.alternation import Alternation
from lightning_rvsml.training.data import TrainingData
from lightning_rvsml.training.fit_state import FitState
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.objectives.closed_form import Solve, alternate, relative_change
from lightning_rvsml.training.objectives.selection import try_settings
from lightning_rvsml.training.settings import describe, own_virtual
from lightning_rvsml.training.virtual.base import (
    DEFAULT_MEASURE,
    Targets,
    VirtualSequences,
    length_of,
    measure_for,
    with_length,
)
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure

_DEFAULT_SOLVES = 20
_SEQUENCES_PER_FEATURE = 20  # with this many, one sequence hardly moves the projection


class LinearRVSML(SequenceModel):
    """Learns a projection W of the frames. An epoch is one closed-form solve, then a refresh.

    Args:
        measure: How sequences are aligned and compared: DTW, or Sinkhorn for `Semantic`.
        virtual: What the training sequences are pulled towards.
        beta: The weight of the ridge on W.
        tol: Stop once a solve changes W by less than this fraction.
        start: The first plans: "diagonal" (equal segments) or "uniform" (the paper's).
        refresh_every: Epochs between refreshes of the alignments; 0 keeps the first plans.
        normalize: "none", "center", "rescale" (centre, then one scale for all features) or
            "standardize" (centre and scale each feature).
        select: First choose the virtual length and beta on 30% of the training set.
        select_lengths: The lengths that `select` tries.
        select_betas: The betas that `select` tries.
        keep_gallery: Store the training sequences in checkpoints. Without them a loaded model
            predicts by the nearest virtual sequence.
        k: How many neighbours vote on a label.
        class_weight: How much each class counts in a decision: "balanced", or a dict by label. By
            default rare classes count more.
        front: Steps that turn the raw input into frames, such as `[LogMel()]`, which is the default
            for audio files.

    Attributes:
        weight: W, (features, dimension), which applies to normalised frames.
        selection: After a fit with `select`, the length, beta, accuracy and map of every trial.
    """

    virtual: VirtualSequences
    transient = (*SequenceModel.transient, "_solve", "_latest_solve")
    _solve: Solve | None = None  # this epoch's, until it is finished
    _latest_solve: Solve | None = None  # whose sums the next one takes over
    _given: list[Any] | None = None  # the length and beta that `select` replaced

    def __init__(
        self,
        *,
        measure: Measure = DEFAULT_MEASURE,
        virtual: VirtualSequences = TemporalStructure(),
        beta: float = 1e-3,
        tol: float = 1e-3,
        start: Start = "diagonal",
        refresh_every: int = 1,
        normalize: Normalization = "standardize",
        select: bool = False,
        select_lengths: Sequence[int] = (2, 4, 6, 8),
        select_betas: Sequence[float] = (1e-4, 1e-2, 1.0, 100.0),
        keep_gallery: bool = True,
        k: int = 1,
        class_weight: ClassWeight = None,
        front: Steps = None,
    ) -> None:
        super().__init__(
            measure=measure, normalize=normalize, k=k, class_weight=class_weight, front=front
        )
        self.virtual = own_virtual(virtual, start, refresh_every)
        self.measure = measure_for(self.virtual, self.measure)
        self.start, self.refresh_every, self.keep_gallery = start, refresh_every, keep_gallery
        check_number("beta", beta, allow_zero=True)
        check_number("tol", tol, allow_zero=True)
        if not len(select_lengths) or not len(select_betas):
            raise InputError("select_lengths and select_betas each need at least one value.")
        for value in select_betas:
            check_number("each of select_betas", value, allow_zero=True)
        self.beta, self.tol = beta, tol
        self.select, self.select_lengths, self.select_betas = select, select_lengths, select_betas
        self.selection: list[dict[str, Any]] = []
        self.embedder = Embedder(LinearMap(as_parameter=True))
        self.automatic_optimization = False
        self._record_settings()

    @property
    def weight(self) -> Tensor:
        return self.embedder.encoder.get_parameter("weight")

    @weight.setter
    def weight(self, weight: Tensor) -> None:
        self.embedder.encoder.weight = weight

    def configure_targets(self, data: TrainingData) -> Targets:
        if data.split.source.features == 1:
            warn(
                "With one feature, LinearRVSML can only rescale it, so it learns nothing that "
                "changes a neighbour. Use RocketRVSML or TemporalRVSML."
            )
        if self.select and not self._fit.continues:
            self._select(data)
        return self.virtual.generate(data, self.measure)

    def configure_objective(self, data: TrainingData, targets: Targets | None) -> Alternation:
        assert targets is not None
        self._solve = self._latest_solve = None
        alignments = Alignments(data, targets, data.split.lengths, self.start)
        return Alternation(
            alignments, self.measure, self.refresh_every, outdated=self._fit.continues
        )

    def configure_views(self) -> list[View]:
        trained = len(self.gallery.sequences or ()) - (self.gallery.enrolled or 0)
        memorizes = trained < _SEQUENCES_PER_FEATURE * len(self.weight)
        return [View(self.embedder, self.measure, memorizes=memorizes)]

    def preferred_batches(self, train: SequenceSet, planned: bool) -> tuple[int, bool]:
        return 256, False  # the sums depend on neither the size nor the order of the batches

    def default_epochs(self, data: TrainingData) -> int:
        return _DEFAULT_SOLVES * max(1, self.refresh_every)

    def training_step(self, batch: Any, batch_idx: int) -> None:
        data = self._fit.data
        self._solve = self._solve or Solve(self._alternation.alignments, self._latest_solve)
        if data.indexed:  # otherwise the solve reads the training set by itself
            self._solve.add(self._fit.prepared(batch))
        # Validation comes before on_train_epoch_end, and must score the W that gets saved.
        if self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches:
            self._update(self._solve)
        self.optimizers().step()  # type: ignore[union-attr]

    def on_train_epoch_end(self) -> None:
        """Align every training sequence anew, by this epoch's W."""
        if self._solve is not None:  # max_steps or max_time cut the epoch short
            workarounds.sync_logged_values(self.trainer)
            self._update(self._solve)
        if self._alternation.is_due(self.trainer):
            ridge = self.beta * float(self.weight.detach().square().sum())
            logged = self._alternation.refresh(self.trainer, self.embedder, ridge, self.weight)
            workarounds.log_shared(self, logged)

    def start_as_member(self, data: TrainingData, *, fresh: bool) -> FitState:
        fit = super().start_as_member(data, fresh=fresh)
        refreshes = _DEFAULT_SOLVES - 1 if self.refresh_every else 0
        solve, fit.objective = Solve(self._alternation.alignments), None
        with torch.no_grad():
            self.weight.copy_(alternate(solve, self.measure, self.beta, self.tol, refreshes)[0])
        return fit

    @property
    def _alternation(self) -> Alternation:
        assert self._fit.alternation is not None
        return self._fit.alternation

    def _update(self, solve: Solve) -> None:
        weight = solve.weight(self.beta).to(self.weight)
        self._solve, self._latest_solve = None, solve
        change = relative_change(weight, self.weight.detach())
        with torch.no_grad():
            self.weight.copy_(weight)
        workarounds.log_shared(self, {"train/weight_change": change})
        # Between refreshes W stands still without having converged.
        refreshed = self.refresh_every and self.current_epoch % self.refresh_every == 0
        if not self.refresh_every or (refreshed and change <= self.tol):
            self.trainer.should_stop = True

    def _select(self, data: TrainingData) -> None:
        self._given, virtuals = self._selectable(), [self.virtual]
        if length_of(self.virtual) is not None:
            virtuals = [with_length(self.virtual, length) for length in self.select_lengths]
        settings = {"measure": self.measure, "start": self.start, "tol": self.tol, "k": self.k}
        trials = try_settings(data, virtuals, self.select_betas, **settings)  # type: ignore[arg-type]
        self.selection = [
            describe({"length": length_of(v), "beta": b, **scores}) for v, b, scores in trials
        ]
        self._take_best_trial()

    def _take_best_trial(self) -> None:
        best = max(self.selection, key=lambda trial: trial["accuracy"] + trial["map"])
        if best["length"] is not None:
            self.virtual = with_length(self.virtual, best["length"])
        self.beta = best["beta"]
        self._record_settings()

    def _selectable(self) -> list[Any]:
        return describe([length_of(self.virtual), self.beta])

    def _fitted(self) -> Fitted:
        selection = {"given": self._given, "trials": self.selection}
        return replace(super()._fitted(), own={"selection": selection} if self.selection else {})

    def _restore(self, fitted: Fitted, state_dict: dict[str, Any], prefix: str) -> None:
        super()._restore(fitted, state_dict, prefix)
        if saved := fitted.own.get("selection"):
            self._given, self.selection = saved["given"], saved["trials"]
            # Forked and spawned processes send back a state dict, not the attributes they set.
            if self.select and self._selectable() == self._given:
                self._take_best_trial()
