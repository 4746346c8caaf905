"""Soft-DTW (Cuturi and Blondel, 2017)."""

from dataclasses import dataclass

from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_number
from lightning_rvsml.core.sequences import Sequences, sum_frames
from lightning_rvsml.measures.compiled import CompiledMeasure
from lightning_rvsml.measures.kernels.solver import Kind, Solver


@dataclass(frozen=True, kw_only=True)
class SoftDTW(CompiledMeasure):
    """DTW over all paths at once, each weighted by exp(-cost / gamma).

    The plan is the expected path and the distance its expected cost. The soft-DTW value itself,
    which can be negative, is `align(x, y).objective`.

    Args:
        gamma: The smoothing, in units of squared distance. Near 0 this is DTW.
    """

    gamma: float = 1.0

    def __post_init__(self) -> None:
        check_number("gamma", self.gamma)

    def _solver(self) -> Solver:
        return Solver(kind=Kind.SOFT_WARP, gamma=self.gamma)

    def regularizer(self, plan: Tensor) -> Tensor:
        raise InputError("Soft-DTW's regulariser needs the costs too. Use align(x, y).objective.")

    def _regularizers(
        self, plans: Sequences, costs: Sequences, columns: Tensor, values: Tensor
    ) -> Tensor:
        return values - sum_frames(plans, (plans.frames * costs.frames).sum(1))
