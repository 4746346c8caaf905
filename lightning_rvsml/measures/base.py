"""The interface of every measure."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lightning_rvsml.core.construction import RemembersArguments
from lightning_rvsml.core.devices import sent, widest
from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import (
    Sequences,
    all_finite,
    as_sequence,
    as_sequences,
    check_features,
    holds_tensors,
    per_frame,
    positions,
    sum_frames,
)
from lightning_rvsml.data.readers.matching import matched_collections, matched_sequences
from lightning_rvsml.measures.costs import squared_distances
from lightning_rvsml.measures.index import Index


@dataclass(frozen=True)
class Alignment:
    """Two sequences aligned: NumPy values for NumPy input, tensors for tensors.

    Attributes:
        plan: T, (frames of x, frames of y).
        cost: <T, D>, which is the distance.
        objective: What T minimises: the cost plus the measure's regulariser.
    """

    plan: Any
    cost: Any
    objective: Any


@dataclass(frozen=True)
class Plans:
    """A batch of plans, stacked by rows like their costs and zero beyond their own columns."""

    weights: Tensor
    regularizers: Tensor
    error: float = 0.0


class Measure(RemembersArguments, ABC):
    """A way to align two sequences. A new measure needs only `plan`.

    Sequences are (frames, features). NumPy input gives NumPy results and tensors give tensors,
    in float64 if any input is and else in float32. The gradients of this package's measures are
    exact. Those of a subclass hold its plan fixed, which is exact for `Alignment.objective`.

    A DataFrame's time, id, label, group and clocks are no features. Its time orders the frames,
    and its features are matched by name to those of the other side.
    """

    @abstractmethod
    def plan(self, costs: Tensor) -> Tensor:
        """Find the plan T for a (rows, columns) matrix of squared distances D, in its shape."""

    def regularizer(self, plan: Tensor) -> Tensor | float:
        """Compute R(T), if `plan` minimises <T, D> + R(T). Only objectives use it."""
        return 0.0

    def distance(self, x: Any, y: Any) -> Any:
        """Compute <T, D> for two (frames, features) sequences."""
        if found := self._direct_pair(x, y, with_plan=False):
            return found[0]
        return _like(self._pairwise(*_pair(x, y))[0, 0], x, y)

    def align(self, x: Any, y: Any) -> Alignment:
        """Find the plan between two sequences, with its cost and objective."""
        first, second = _pair(x, y)
        plan, cost, objective, error = _against(self, first, second.frames)
        self.warn_if_unconverged(error)
        values = plan, cost[0], objective[0]
        return Alignment(*(_like(value, x, y) for value in values))

    def pairwise(self, xs: Any, ys: Any = None) -> Any:
        """Compute the (len(xs), len(ys)) matrix of distances; without `ys`, of xs against xs."""
        return _like(self._pairwise(*_collections(xs, ys)), xs, ys)

    def nearest(self, xs: Any, ys: Any = None, k: int = 1) -> tuple[Any, Any]:
        """Find the distances and indices, each (len(xs), k), of the `ys` nearest to each of `xs`.

        Equal distances come in the order of `ys`. Without `ys`, each of `xs` searches the others.
        The whole distance matrix is never held.
        """
        queries, gallery = _collections(xs, ys)
        distances, indices = self.index(gallery).search(queries, k, skip_self=ys is None)
        if _need_gradients(queries, gallery):
            rows = [
                self._pairwise(queries[i : i + 1], gallery[row]) for i, row in enumerate(indices)
            ]
            distances = torch.cat(rows)
        device = queries.frames.device
        return _like(distances.to(device), xs, ys), _like(indices.to(device), xs, ys)

    def solves_in_place(self, costs: Tensor) -> bool:
        """Tell whether `plan_batch` and `solve` take these costs on their GPU, and unchecked."""
        return False

    def plan_batch(self, costs: Sequences, columns: Tensor) -> Plans:
        """Align each `costs[n][:, :columns[n]]`. The costs are finite and on the CPU."""
        weights, regularizers = torch.zeros_like(costs.frames), []
        stacked = zip(costs, costs.with_frames(weights), columns.tolist(), strict=True)
        for matrix, out, width in stacked:
            plan = torch.as_tensor(self.plan(matrix[:, :width]), dtype=matrix.dtype)
            if plan.shape != (len(matrix), width) or not plan.isfinite().all():
                raise InputError(
                    f"{type(self).__name__}.plan must return finite values in the shape of the "
                    f"costs, {(len(matrix), width)}; it returned the shape {tuple(plan.shape)}."
                )
            out[:, :width] = plan
            regularizers.append(float(self.regularizer(plan)))
        return Plans(weights, weights.new_tensor(regularizers))

    def solve(self, costs: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor, float]:
        """Align each `costs[n, :rows[n], :columns[n]]`, differentiably. The padding is finite.

        Returns:
            The plans, padded with zeros; the (pairs,) objectives; and the plans' largest error.
        """
        real = _real_rows(rows, costs)
        found = align_batch(self, Sequences.from_frames(costs.detach()[real], rows), columns)
        plans = torch.zeros_like(costs).index_put_(real, found.weights)
        return plans, (plans * costs).sum((1, 2)) + found.regularizers, found.error

    def index(
        self,
        sequences: Sequences,
        *,
        as_rows: bool = False,
        labels: Tensor | None = None,
        device: torch.device | None = None,
    ) -> Index:
        """Prepare sequences, once, for any number of searches.

        Args:
            sequences: What is searched.
            as_rows: Make them the first argument of the measure.
            labels: They change no result, but alike sequences may be packed together.
            device: Where the queries are encoded; by default where the sequences are.
        """
        return _PlanIndex(self, sequences.to("cpu"), as_rows)

    def warn_if_unconverged(self, error: float) -> bool:
        """Warn of plans whose error misses a tolerance, and say whether they do."""
        return False

    def _direct_pair(self, x: Any, y: Any, *, with_plan: bool) -> tuple[Any, Any] | None:
        """Compute the distance and the plan by a fast path, or return None if there is none.

        Bad input gives None too, because the general path has the checks and the messages.
        """
        return None

    def _all_pairs(self, xs: Sequences, ys: Sequences) -> tuple[Tensor, float]:
        return _by_plans(self, xs, ys)

    def _pairwise(self, xs: Sequences, ys: Sequences) -> Tensor:
        differentiable = _need_gradients(xs, ys)
        distances, error = _by_plans(self, xs, ys) if differentiable else self._all_pairs(xs, ys)
        self.warn_if_unconverged(error)
        return distances.to(xs.frames.device)


def _by_plans(measure: Measure, xs: Sequences, ys: Sequences) -> tuple[Tensor, float]:
    columns, worst = [], 0.0
    for y in ys:
        _, distances, _, error = _against(measure, xs, y)
        columns.append(distances)
        worst = max(worst, error)
    return torch.stack(columns, 1), worst


def _against(measure: Measure, xs: Sequences, y: Tensor) -> tuple[Tensor, Tensor, Tensor, float]:
    """Give the stacked plans of `xs` with y, their costs and objectives, and the largest error."""
    costs, columns = squared_distances(xs.frames, y), torch.full([len(xs)], len(y))
    if measure.solves_in_place(costs):  # where nothing else looks
        check_no_overflow(sum_frames(xs, costs.detach().amax(1)))
    if costs.requires_grad:
        plans, objectives, error = solve_stacked(measure, xs.with_frames(costs), columns)
        return plans, sum_frames(xs, (plans * costs).sum(1)), objectives, error
    found = align_batch(measure, xs.with_frames(costs), columns)
    distances = sum_frames(xs, (found.weights * costs).sum(1))
    return found.weights, distances, distances + found.regularizers, found.error


def solve_stacked(
    measure: Measure, costs: Sequences, columns: Tensor
) -> tuple[Tensor, Tensor, float]:
    """Give what `Measure.solve` does, for costs and plans that are stacked by rows."""
    rows = costs.lengths
    blank = costs.frames.new_zeros(len(costs), int(rows.max()), costs.features)
    real = _real_rows(rows, blank)
    plans, objectives, error = measure.solve(blank.index_put(real, costs.frames), rows, columns)
    return plans[real], objectives, error


def _real_rows(rows: Tensor, padded: Tensor) -> tuple[Tensor, Tensor]:
    """Index the rows that are no padding. A mask would have to be counted on its device."""
    pairs = per_frame(torch.arange(len(rows)), rows)
    return sent(pairs, padded.device), sent(positions(rows), padded.device)


def align_batch(measure: Measure, costs: Sequences, columns: Tensor) -> Plans:
    """Align stacked (frames, width) costs, of which sequence n uses `columns[n]` columns.

    The plans have no gradient, and are on the device of the costs wherever they were solved.
    """
    frames = costs.frames.detach().to(torch.promote_types(costs.frames.dtype, torch.float32))
    if measure.solves_in_place(frames):
        return measure.plan_batch(costs.with_frames(frames), columns)
    local = frames.cpu().contiguous()
    check_no_overflow(local)
    plans = measure.plan_batch(costs.with_frames(local), columns.cpu())
    return Plans(plans.weights.to(frames.device), plans.regularizers.to(frames.device), plans.error)


def check_no_overflow(values: Tensor) -> None:
    if not all_finite(values):
        raise InputError(
            f"Squared distances overflow {values.dtype}. Scale the sequences down, or use float64."
        )


class _PlanIndex(Index):
    """The index of a measure that only implements `plan`."""

    def scan(self, queries: Sequences, bounds: Tensor | None = None) -> tuple[Tensor, float]:
        return self._scan(queries, self.sequences)

    def scan_among(self, queries: Sequences, candidates: Tensor) -> tuple[Tensor, float]:
        rows = [
            self._scan(queries[i : i + 1], self.sequences[row]) for i, row in enumerate(candidates)
        ]
        return torch.cat([row for row, _ in rows]), max(error for _, error in rows)

    def _scan(self, queries: Sequences, others: Sequences) -> tuple[Tensor, float]:
        rows, columns = (others, queries) if self.as_rows else (queries, others)
        distances, error = _by_plans(self.measure, rows, columns)
        return distances.T if self.as_rows else distances, error


def _pair(x: Any, y: Any) -> tuple[Sequences, Sequences]:
    x, y = matched_sequences(x=x, y=y)
    return _alike(as_sequence(x, name="x"), as_sequence(y, name="y"), "x", "y")


def _collections(xs: Any, ys: Any) -> tuple[Sequences, Sequences]:
    xs, ys = matched_collections(xs=xs, ys=ys)
    first = as_sequences(xs, name="xs")
    if ys is None:
        return first, first
    return _alike(first, as_sequences(ys, name="ys"), "xs[0]", "ys[0]")


def _alike(xs: Sequences, ys: Sequences, x_name: str, y_name: str) -> tuple[Sequences, Sequences]:
    reference = f"{y_name} has shape {tuple(ys[0].shape)}"
    check_features(xs, ys.features, name=x_name, reference=reference, frames=len(ys[0]))
    dtype = widest(torch.promote_types(xs.frames.dtype, ys.frames.dtype), xs.frames.device)
    return xs.to(dtype), ys.to(xs.frames.device, dtype)


def _need_gradients(xs: Sequences, ys: Sequences) -> bool:
    return torch.is_grad_enabled() and (xs.frames.requires_grad or ys.frames.requires_grad)


def _like(result: Tensor, *inputs: Any) -> Any:
    return result if any(map(holds_tensors, inputs)) else result.numpy()[()]
