"""The order-preserving Wasserstein distance (Su and Hua, 2017; Eqs. 7 to 9)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_rvsml.core.errors import check_number
from lightning_rvsml.core.sequences import Sequences, per_frame, positions, sum_frames
from lightning_rvsml.measures.compiled import CompiledMeasure
from lightning_rvsml.measures.kernels.solver import Kind, Solver
from lightning_rvsml.measures.sinkhorn import check_stopping


@dataclass(frozen=True, kw_only=True)
class OPW(CompiledMeasure):
    """Transport that prefers to match frames at similar relative times.

    The plan minimises <T, D> + (lambda2 * KL(T || P) - lambda1 * I(T)) / cost_scale.

    Args:
        lambda1: The weight of the inverse difference moment I, which rewards the diagonal.
        lambda2: The weight of the divergence from P, a Gaussian ridge along the diagonal.
        sigma: The width of that ridge, in frames.
        cost_scale: Multiplies the costs while the plan is found, but not in the distance.
            Choose it so that typical squared frame distances become about 1.
        max_iter: Iterations of Sinkhorn's scaling; without `tol`, exactly this many.
        tol: Stop once the plan's marginals are within this L1 error, and warn if they never are.

    Examples:
        >>> OPW().align([0, 1], [0, 0, 1, 1]).plan.shape
        (2, 4)
    """

    lambda1: float = 50.0
    lambda2: float = 0.1
    sigma: float = 1.0
    cost_scale: float = 1.0
    max_iter: int = 21
    tol: float | None = None

    def __post_init__(self) -> None:
        check_number("lambda1", self.lambda1, allow_zero=True)
        for name in ("lambda2", "sigma", "cost_scale"):
            check_number(name, getattr(self, name))
        check_stopping(self.max_iter, self.tol)

    def _solver(self) -> Solver:
        return Solver(
            kind=Kind.TRANSPORT,
            cost_weight=self.cost_scale / self.lambda2,
            moment_weight=self.lambda1 / self.lambda2,
            prior_weight=1 / (2 * self.sigma**2),
            max_iter=self.max_iter,
            tol=self.tol or 0.0,
        )

    def _objectives(self, values: Tensor) -> Tensor:
        # The log kernel leaves out the constant terms, and a plan's mass is 1.
        constant = self.lambda2 * math.log(self.sigma * math.sqrt(2 * math.pi)) - self.lambda1
        return (self.lambda2 * values + constant) / self.cost_scale

    def _regularizers(
        self, plans: Sequences, costs: Sequences, columns: Tensor, values: Tensor
    ) -> Tensor:
        plan, lengths = plans.frames, plans.lengths
        n = per_frame(lengths, lengths).to(plan.dtype)[:, None]
        m = per_frame(columns, lengths).to(plan.dtype)[:, None]
        gap = ((positions(lengths)[:, None] + 1) / n - torch.arange(1, plan.shape[1] + 1) / m) ** 2
        surprise = gap / (2 * self.sigma**2 * (n**-2 + m**-2))
        surprise += math.log(self.sigma * math.sqrt(2 * math.pi))
        cells = self.lambda2 * (plan.xlogy(plan) + plan * surprise) - self.lambda1 * plan / (
            gap + 1
        )
        return sum_frames(plans, cells.sum(1)) / self.cost_scale
