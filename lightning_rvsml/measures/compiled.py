"""What the measures that run on the kernels share."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.sequences import Sequences, as_sequence, sum_frames
from lightning_rvsml.measures.base import Measure, Plans, align_batch, check_no_overflow
from lightning_rvsml.measures.gpu.switch import kernels_solve
from lightning_rvsml.measures.index import Index
from lightning_rvsml.measures.kernels.candidates import distances_among
from lightning_rvsml.measures.kernels.gallery import PackedGallery
from lightning_rvsml.measures.kernels.pair import solve_pair
from lightning_rvsml.measures.kernels.plans import solve_plans
from lightning_rvsml.measures.kernels.smooth import SmoothPlans
from lightning_rvsml.measures.kernels.solver import Kind, Solver
from lightning_rvsml.measures.plain_input import float_arrays


class CompiledMeasure(Measure):
    """A measure that the compiled kernels solve. A subclass supplies their settings."""

    @abstractmethod
    def _solver(self) -> Solver: ...

    def _regularizers(
        self, plans: Sequences, costs: Sequences, columns: Tensor, values: Tensor
    ) -> Tensor:
        """Compute R(T) of each plan, given the values that the kernel returned."""
        return torch.zeros_like(values)

    def _check_feasible(self, rows: np.ndarray, columns: np.ndarray) -> None:
        """Refuse paired lengths that have no plan."""

    def _check_solved(self, values: Tensor) -> None:
        check_no_overflow(values)

    def _direct_pair(self, x: Any, y: Any, *, with_plan: bool) -> tuple[Any, Any] | None:
        solver, pair = self._solver(), float_arrays(x, y)
        found = pair and solve_pair(solver, *pair, with_plan)
        if not found or not math.isfinite(found[0]):
            return None
        distance, plan, error = found
        if solver.tol:
            self.warn_if_unconverged(error)
        if type(x) is not Tensor and type(y) is not Tensor:
            return distance, plan
        return torch.from_numpy(np.array(distance)), torch.from_numpy(plan) if with_plan else None

    def plan(self, costs: Tensor) -> Tensor:
        matrix = as_sequence(costs, name="costs")
        found = align_batch(self, matrix, torch.tensor([matrix.features]))
        if self.solves_in_place(matrix.frames):
            check_no_overflow(found.regularizers)
        return found.weights

    def regularizer(self, plan: Tensor) -> Tensor:
        given = as_sequence(plan, name="plan")
        plans, columns = given.to("cpu"), torch.tensor([given.features])
        unused = plans.frames.new_zeros(1)
        return self._regularizers(plans, plans, columns, unused)[0].to(given.frames.device)

    def solves_in_place(self, costs: Tensor) -> bool:
        return kernels_solve(self._solver(), costs.device, costs.shape[-1])

    def plan_batch(self, costs: Sequences, columns: Tensor) -> Plans:
        if self.solves_in_place(costs.frames):
            from lightning_rvsml.measures.gpu.plans import stacked_plans

            found, sums = stacked_plans(self._solver(), costs.frames, costs.offsets, columns)
            distances = sum_frames(costs, (found * costs.frames).sum(1))
            return Plans(found, self._objectives(sums) - distances)
        self._check_feasible(costs.lengths.numpy(), columns.numpy())
        weights, values, error = solve_plans(
            self._solver(), *_arrays(costs), np.ascontiguousarray(columns.numpy())
        )
        self._check_solved(torch.from_numpy(values))
        plans = costs.with_frames(torch.from_numpy(weights))
        regularizers = self._regularizers(plans, costs, columns, torch.from_numpy(values))
        return Plans(plans.frames, regularizers, error)

    def solve(self, costs: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, float]:
        solver = self._solver()
        if self.solves_in_place(costs):
            from lightning_rvsml.measures.gpu.plans import PaddedPlans

            plans, values = PaddedPlans.apply(costs, rows, columns, solver)
            return plans, self._objectives(values), 0.0
        if solver.kind == Kind.WARP:  # its plans are constant wherever it has a gradient
            return super().solve(costs, rows, columns)
        local, columns = costs.cpu(), columns.cpu()
        check_no_overflow(local.detach())
        if solver.kind == Kind.TRANSPORT:
            local = _log_kernels(solver, local, rows, columns)
        plans, values, error = SmoothPlans.apply(local, rows, columns, solver)
        self._check_solved(values.detach())
        return plans.to(costs.device), self._objectives(values).to(costs.device), error

    def _objectives(self, values: Tensor) -> Tensor:
        """Turn the values of `SmoothPlans` into <T, D> + R(T)."""
        return values

    def index(
        self,
        sequences: Sequences,
        *,
        as_rows: bool = False,
        labels: Tensor | None = None,
        device: torch.device | None = None,
    ) -> Index:
        on_cpu = partial(self._kernel_index, sequences, as_rows, labels)
        solver, device = replace(self._solver(), swapped=as_rows), device or sequences.frames.device
        if not kernels_solve(solver, device):
            return on_cpu()
        from lightning_rvsml.measures.gpu.index import GPUIndex

        return GPUIndex(self, sequences.to(device), solver, on_cpu)

    def warn_if_unconverged(self, error: float) -> bool:
        tol = self._solver().tol
        if not tol or error <= tol * (1 + 1e-6):  # the kernels round tol to their precision
            return False
        warnings.warn(
            f"{type(self).__name__} did not reach tol={tol:g}: the marginals are still off by "
            f"{error:.1e}. Raise max_iter, tol or the regularisation; float32 ends near 1e-6.",
            RuntimeWarning,
            stacklevel=4,
        )
        return True

    def _all_pairs(self, xs: Sequences, ys: Sequences) -> tuple[Tensor, float]:
        mirror = xs is ys and self._solver().kind == Kind.WARP
        if kernels_solve(self._solver(), ys.frames.device):
            found = self.index(ys).distances(xs)
            return found.minimum(found.T) if mirror else found, 0.0
        return self._kernel_index(ys, False, None).scan(xs, mirror=mirror)

    def _kernel_index(
        self, sequences: Sequences, as_rows: bool, labels: Tensor | None
    ) -> "_KernelIndex":
        solver = replace(self._solver(), swapped=as_rows)
        return _KernelIndex(
            self, sequences, solver, labels, self._check_feasible, self._check_solved
        )


class _KernelIndex(Index):
    def __init__(
        self,
        measure: Measure,
        sequences: Sequences,
        solver: Solver,
        labels: Tensor | None,
        check_feasible: Callable[[np.ndarray, np.ndarray], None],
        check_solved: Callable[[Tensor], None],
    ) -> None:
        super().__init__(measure, sequences.to("cpu"), solver.swapped)
        self._solver, self._labels = solver, None if labels is None else labels.numpy()
        self._check_feasible, self._check_solved = check_feasible, check_solved
        self._arrays, self._extremes = _arrays(self.sequences), _length_range(sequences)[::-1]
        self.prunes = solver.kind == Kind.WARP and not solver.max_run

    def scan(
        self, queries: Sequences, bounds: Tensor | None = None, mirror: bool = False
    ) -> tuple[Tensor, float]:
        self._check_feasible(_length_range(queries), self._extremes)
        limits = None if bounds is None else bounds.numpy()
        found = self._packed.distances(self._solver, *_arrays(queries), limits, mirror)
        return self._solved(*found)

    def scan_among(self, queries: Sequences, candidates: Tensor) -> tuple[Tensor, float]:
        self._check_feasible(_length_range(queries), self._extremes)
        found = distances_among(self._solver, _arrays(queries), self._arrays, candidates.numpy())
        return self._solved(*found)

    @cached_property
    def _packed(self) -> PackedGallery:
        solver = self._solver
        return PackedGallery(*self._arrays, solver.kind, self._labels, solver.is_plain_warp)

    def _solved(self, values: np.ndarray, error: float) -> tuple[Tensor, float]:
        distances = torch.from_numpy(values)
        self._check_solved(distances)
        return distances, error


def _log_kernels(solver: Solver, costs: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Compute the log K that `Solver` states for padded costs, with -inf as padding."""
    n, m = rows.to(costs)[:, None, None], columns.to(costs)[:, None, None]
    i, j = (torch.arange(1, size + 1, dtype=costs.dtype) for size in costs.shape[1:])
    limit = torch.finfo(costs.dtype).max
    logs = costs * -min(solver.cost_weight, limit)
    if logs.min() < -limit / 4:
        logs = logs.clamp_min(-limit / 4)
    if solver.prior_weight:
        gap = (i[:, None] / n - j / m).square_()
        logs = logs - gap * (
            solver.prior_weight / (n**-2 + m**-2) + solver.moment_weight / (gap + 1)
        )
    if (rows < len(i)).any() or (columns < len(j)).any():
        logs = logs.masked_fill((i[:, None] > n) | (j > m), -math.inf)
    return logs


def _arrays(sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
    return sequences.frames.detach().cpu().contiguous().numpy(), sequences.offsets.numpy()


def _length_range(sequences: Sequences) -> np.ndarray:
    lengths = sequences.lengths.numpy()
    return np.array([lengths.min(), lengths.max()])
