"""Entropic optimal transport (Eq. 6)."""

from dataclasses import dataclass

from torch import Tensor

from lightning_rvsml.core.errors import check_count, check_number
from lightning_rvsml.core.sequences import Sequences, sum_frames
from lightning_rvsml.measures.compiled import CompiledMeasure
from lightning_rvsml.measures.kernels.solver import Kind, Solver


@dataclass(frozen=True, kw_only=True)
class Sinkhorn(CompiledMeasure):
    """Transport between the frames as unordered sets, minimising <T, D> + reg * sum(T log T).

    Args:
        reg: The smoothing, in units of squared distance.
        max_iter: Iterations of Sinkhorn's scaling; without `tol`, exactly this many.
        tol: Stop once the plan's marginals are within this L1 error, and warn if they never are.
    """

    reg: float = 0.1
    max_iter: int = 21
    tol: float | None = None

    def __post_init__(self) -> None:
        check_number("reg", self.reg)
        check_stopping(self.max_iter, self.tol)

    def _solver(self) -> Solver:
        return Solver(
            kind=Kind.TRANSPORT,
            cost_weight=1 / self.reg,
            max_iter=self.max_iter,
            tol=self.tol or 0.0,
        )

    def _objectives(self, values: Tensor) -> Tensor:
        return self.reg * values

    def _regularizers(
        self, plans: Sequences, costs: Sequences, columns: Tensor, values: Tensor
    ) -> Tensor:
        return self.reg * sum_frames(plans, plans.frames.xlogy(plans.frames).sum(1))


def check_stopping(max_iter: int, tol: float | None) -> None:
    check_count("max_iter", max_iter)
    if tol is not None:
        check_number("tol", tol)
