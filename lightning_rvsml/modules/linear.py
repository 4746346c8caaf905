"""Linear RVSML (Algorithm 1)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rvsml.data.split import Batch, Split
from lightning_rvsml.encoders.normalizer import Normalization, Normalizer
from lightning_rvsml.errors import InputError, check_number
from lightning_rvsml.evaluation import Encode, evaluate
from lightning_rvsml.labels import Label
from lightning_rvsml.measures.base import Measure
from lightning_rvsml.measures.starts import Start
from lightning_rvsml.modules.alignments import Alignments
from lightning_rvsml.modules.closed_form import Solve, relative_change
from lightning_rvsml.modules.memory import Memory
from lightning_rvsml.modules.rvsml import AlternatingModel
from lightning_rvsml.modules.selection import fit_betas, split_for_selection, with_lengths
from lightning_rvsml.regression import compact, project
from lightning_rvsml.sequences import Sequences
from lightning_rvsml.virtual.base import VirtualSequences
from lightning_rvsml.virtual.semantic import DEFAULT_MEASURE
from lightning_rvsml.virtual.temporal_structure import TemporalStructure


class LinearRVSML(AlternatingModel):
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

    # The sums depend on neither the size nor the order of the batches.
    _batch_size = 256
    _shuffles = False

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
        super().__init__(
            measure=measure,
            virtual=virtual,
            start=start,
            refresh_every=refresh_every,
            normalize=normalize,
            keep_gallery=keep_gallery,
            k=k,
        )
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
        self._solve: Solve | None = None
        self._record_settings()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Never changes W, which has no gradient; without steps Lightning saves no checkpoint."""
        return torch.optim.SGD([self.weight])

    def on_train_start(self) -> None:
        super().on_train_start()
        self._solve = None

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        self._solve = self._solve or Solve(self._aligned(), self.normalizer)
        self._solve.add(batch)
        # Validation comes before on_train_epoch_end, and must score the W that gets saved.
        if self.trainer.is_last_batch or batch_idx + 1 == self.trainer.num_training_batches:
            self._update(self._solve.weight(self.beta).to(self.weight))
        self.optimizers().step()  # type: ignore[union-attr]

    def on_train_epoch_end(self) -> None:
        if self._solve is not None:  # max_steps or max_time cut the epoch short
            _ = self.trainer.callback_metrics  # for the reason that the base class gives
            self._update(self._solve.weight(self.beta).to(self.weight))
        super().on_train_epoch_end()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_solve": None}

    def _default_epochs(self) -> int:
        return 20 * max(1, self.refresh_every)

    def _update(self, weight: Tensor) -> None:
        change, self._solve = relative_change(weight, self.weight.detach()), None
        with torch.no_grad():
            self.weight.copy_(weight)
        self._log_epoch("train/weight_change", change)
        # Between refreshes W stands still without having converged.
        refreshed = self.refresh_every and self.current_epoch % self.refresh_every == 0
        if not self.refresh_every or (refreshed and change <= self.tol):
            self.trainer.should_stop = True

    def _tune(self, classes: list[Label], train: Split, normalizer: Normalizer) -> None:
        if not self.select:
            return
        fit, held = split_for_selection(train, self._data().seed)
        self.selection, best = [], -1.0
        for virtual in with_lengths(self.virtual, self.select_lengths):
            targets = self._targets(virtual, classes, fit, normalizer)
            alignments = Alignments(fit, targets, fit.lengths, self.start)
            trials = fit_betas(alignments, normalizer, self.measure, self.select_betas, self.tol)
            for beta, encode in trials:
                scores = evaluate(encode, self.measure, fit, held, self.k).scores()
                length = getattr(virtual, "length", None)
                self.selection.append({"length": length, "beta": beta, **scores})
                if sum(scores.values()) > best:
                    self.virtual, self.beta, best = virtual, beta, sum(scores.values())
        self._record_settings()

    def _create_layers(self, memory: Memory) -> None:
        assert memory.bank is not None
        self.weight = nn.Parameter(
            torch.zeros(memory.features, memory.bank.dimension, dtype=memory.dtype)
        )

    def _embed(self, normalized: Sequences) -> Sequences:
        return project(normalized, self.weight)

    def _searchable(self) -> Encode:
        factor = compact(self.weight.detach())
        return lambda sequences: project(self._prepare(sequences), factor)

    def _penalty(self) -> float:
        return self.beta * float(self.weight.detach().square().sum())
