"""Linear RVSML (Algorithm 1)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from lightning_rvsml.core.errors import InputError, check_number, warn
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.compact import compact
from lightning_rvsml.encoders.normalizer import Normalization
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.models.base import SequenceModel
from lightning_rvsml.models.checkpoint.settings import describe
from lightning_rvsml.retrieval.embedder import Encode
from lightning_rvsml.retrieval.onnx.graph import Value
from lightning_rvsml.retrieval.state import FittedState
from lightning_rvsml.training import workarounds
from lightning_rvsml.training.alternation import Alternation, checked_virtual, with_targets
from lightning_rvsml.training.fit_state import Fit
from lightning_rvsml.training.objectives.alignments import Alignments
from lightning_rvsml.training.objectives.base import TrainingData
from lightning_rvsml.training.objectives.closed_form import Solve, alternate, relative_change
from lightning_rvsml.training.objectives.regression import project
from lightning_rvsml.training.objectives.selection import try_settings
from lightning_rvsml.training.source import TrainingSource, training_batch
from lightning_rvsml.training.virtual.base import (
    DEFAULT_MEASURE,
    VirtualSequences,
    length_of,
    measure_for,
    with_length,
)
from lightning_rvsml.training.virtual.temporal_structure import TemporalStructure

_DEFAULT_SOLVES = 20
_SEQUENCES_PER_FEATURE = 20  # from which one sequence hardly moves the projection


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

    Attributes:
        weight: W, (features, dimension), which applies to normalised frames.
        selection: After a fit with `select`, the length, beta, accuracy and map of every trial.
    """

    virtual: VirtualSequences
    _solve: Solve | None = None  # that of this epoch, until it is finished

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
    ) -> None:
        super().__init__(measure=measure, normalize=normalize, k=k)
        self.virtual = checked_virtual(virtual, start, refresh_every)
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
        self.automatic_optimization = False
        self._record_settings()

    def training_step(self, batch: Any, batch_idx: int) -> None:
        fit = self._current_fit()
        self._solve = self._solve or Solve(fit.plans().alignments, fit.latest_solve)
        if fit.data.indexed:  # otherwise the solve reads the training set by itself
            self._solve.add(training_batch(batch, fit.data))
        # Validation comes before on_train_epoch_end, and must score the W that gets saved.
        if self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches:
            self._update(self._solve)
        self.optimizers().step()  # type: ignore[union-attr]

    def on_train_epoch_end(self) -> None:
        """Align every training sequence anew, by this epoch's W."""
        if self._solve is not None:  # max_steps or max_time cut the epoch short
            workarounds.sync_logged_values(self.trainer)
            self._update(self._solve)
        if (plans := self._current_fit().plans()).is_due(self.trainer):
            ridge = self.beta * float(self.weight.detach().square().sum())
            workarounds.log_shared(
                self, plans.refresh(self.trainer, self.as_predictor(), ridge, self.weight)
            )

    def start_as_member(self, source: TrainingSource, *, untrained: bool) -> Fit:
        fit = super().start_as_member(source, untrained=untrained)
        refreshes = _DEFAULT_SOLVES - 1 if self.refresh_every else 0
        solve = Solve(fit.plans().alignments)
        with torch.no_grad():
            self.weight.copy_(alternate(solve, self.measure, self.beta, self.tol, refreshes)[0])
        return Fit(fit.state, fit.data)

    def _start_fit(self, source: TrainingSource) -> Fit:
        state, data = self._inspect_training_data(source)
        if state.features == 1:
            warn(
                "With one feature, LinearRVSML can only rescale it, so it learns nothing that "
                "changes a neighbour. Use TemporalRVSML, or encoder='temporal' in the classifier."
            )
        if self.select and self._untrained:
            given = self._selectable()
            self._select(data, source.data.seed)
            state = replace(state, selection={"given": given, "trials": self.selection})
        targets, self._solve = data.targets(self.virtual, self.measure), None
        self._set_state(with_targets(state, targets), data.normalizer)
        alignments = Alignments(data, targets, data.split.lengths, self.start)
        plans = Alternation(alignments, self.refresh_every, outdated=not self._untrained)
        return Fit(state, data, alternation=plans)

    def _update(self, solve: Solve) -> None:
        weight, self._solve = solve.weight(self.beta).to(self.weight), None
        self._current_fit().latest_solve = solve
        change = relative_change(weight, self.weight.detach())
        with torch.no_grad():
            self.weight.copy_(weight)
        workarounds.log_shared(self, {"train/weight_change": change})
        # Between refreshes W stands still without having converged.
        refreshed = self.refresh_every and self.current_epoch % self.refresh_every == 0
        if not self.refresh_every or (refreshed and change <= self.tol):
            self.trainer.should_stop = True

    def _select(self, data: TrainingData, seed: int) -> None:
        virtuals = [self.virtual]
        if length_of(self.virtual) is not None:
            virtuals = [with_length(self.virtual, length) for length in self.select_lengths]
        settings = {"measure": self.measure, "start": self.start, "tol": self.tol, "k": self.k}
        trials = try_settings(data, virtuals, self.select_betas, seed=seed, **settings)  # type: ignore[arg-type]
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

    def _build_from_state_dict(self, state_dict: dict[str, Any], prefix: str) -> None:
        super()._build_from_state_dict(state_dict, prefix)
        if self.fitted_state and (saved := self.fitted_state.selection):
            self.selection = saved["trials"]
            # Forked and spawned processes send back a state dict, not the attributes they set.
            if self.select and self._selectable() == saved["given"]:
                self._take_best_trial()

    def _selectable(self) -> list[Any]:
        return describe([length_of(self.virtual), self.beta])

    def _create_layers(self, state: FittedState) -> None:
        assert state.bank is not None
        self.weight = nn.Parameter(
            torch.zeros(state.features, state.bank.dimension, dtype=state.dtype)
        )

    def _embed(self, normalized: Sequences) -> Sequences:
        return project(normalized, self.weight)

    def _embed_for_search(self) -> Encode:
        return partial(project, weight=compact(self.weight.detach()))

    def _embed_in_graph(self, normalized: Value, for_search: bool) -> Value:
        return normalized @ (compact(self.weight.detach()) if for_search else self.weight)

    def _memorizes(self, state: FittedState) -> bool:
        trained = len(state.gallery or ()) - (state.enrolled or 0)
        return trained < _SEQUENCES_PER_FEATURE * state.features

    def _preferred_batches(self, sequences: int) -> tuple[int, bool]:
        return 256, False  # the sums depend on neither the size nor the order of the batches

    def _default_epochs(self, source: TrainingSource) -> int:
        return _DEFAULT_SOLVES * max(1, self.refresh_every)
