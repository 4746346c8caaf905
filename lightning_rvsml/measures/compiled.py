"""What the measures that run on the kernels share."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml._kernels.gallery import PackedGallery
from lightning_rvsml._kernels.plans import solve_plans
from lightning_rvsml._kernels.solver import Kind, Solver
from lightning_rvsml.measures.base import Measure, Plans, Scan, align_batch, check_no_overflow
from lightning_rvsml.sequences import Sequences, as_sequence


class _CompiledMeasure(Measure):
    @abstractmethod
    def _solver(self) -> Solver: ...

    def _regularizers(
        self, plans: Sequences, costs: Sequences, columns: Tensor, values: Tensor
    ) -> Tensor:
        """R(T) of each plan, given the values that the kernel returned for them."""
        return torch.zeros_like(values)

    def _check_feasible(self, rows: np.ndarray, columns: np.ndarray) -> None:
        """Refuse paired lengths that have no plan."""

    def _check_solved(self, values: Tensor) -> None:
        check_no_overflow(values)

    def plan(self, costs: Tensor) -> Tensor:
        matrix = as_sequence(costs, name="costs")
        return align_batch(self, matrix, torch.tensor([matrix.features])).weights

    def _plans(self, costs: Sequences, columns: Tensor) -> Plans:
        self._check_feasible(costs.lengths.numpy(), columns.numpy())
        weights, values, error = solve_plans(
            self._solver(), *_arrays(costs), np.ascontiguousarray(columns.numpy())
        )
        self._check_solved(torch.from_numpy(values))
        plans = costs.with_frames(torch.from_numpy(weights))
        regularizers = self._regularizers(plans, costs, columns, torch.from_numpy(values))
        return Plans(plans.frames, regularizers, error)

    def _scan(self, gallery: Sequences, *, mirror: bool = False) -> Scan:
        solver = self._solver()
        packed = PackedGallery(*_arrays(gallery), solver.kind)
        extremes = _length_range(gallery)

        def scan(queries: Sequences, gallery_first: bool) -> tuple[Tensor, float]:
            self._check_feasible(_length_range(queries), extremes[::-1])
            oriented = replace(solver, swapped=gallery_first)
            values, error = packed.distances(oriented, *_arrays(queries), mirror=mirror)
            self._check_solved(torch.from_numpy(values))
            return torch.from_numpy(values), error

        return scan

    def _all_pairs(self, xs: Sequences, ys: Sequences) -> tuple[Tensor, float]:
        return self._scan(ys, mirror=xs is ys and self._solver().kind == Kind.WARP)(xs, False)


def _arrays(sequences: Sequences) -> tuple[np.ndarray, np.ndarray]:
    return sequences.frames.detach().cpu().contiguous().numpy(), sequences.offsets.numpy()


def _length_range(sequences: Sequences) -> np.ndarray:
    lengths = sequences.lengths.numpy()
    return np.array([lengths.min(), lengths.max()])
