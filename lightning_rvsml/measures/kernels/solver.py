"""The settings that the kernels take."""

from dataclasses import dataclass
from enum import IntEnum


class Kind(IntEnum):
    WARP = 0
    SOFT_WARP = 1
    TRANSPORT = 2


@dataclass(frozen=True, kw_only=True)
class Solver:
    """Mirrors the struct in kernels/problem.pxi, which Cython fills from `vars(solver)`."""

    kind: Kind
    window: int = -1  # negative for no band
    max_run: int = 0  # 0 for no limit
    strict: bool = False
    gamma: float = 1.0
    # log K = -cost_weight * D - moment_weight * d^2 / (d^2 + 1) - prior_weight * l^2
    cost_weight: float = 1.0
    moment_weight: float = 0.0
    prior_weight: float = 0.0
    max_iter: int = 1
    tol: float = 0.0  # 0 to run every iteration
    swapped: bool = False  # the gallery gives the plan's rows, not the query

    @property
    def is_plain_warp(self) -> bool:
        """DTW without a constraint, which has faster kernels of its own."""
        return self.window < 0 and self.kind == Kind.WARP and not (self.max_run or self.strict)

    @property
    def cell_work(self) -> int:
        """Roughly the operations per cell besides its cost; only chunk sizes depend on it."""
        if self.kind == Kind.TRANSPORT:
            return 40 + 3 * min(self.max_iter, 100 if self.tol else self.max_iter)
        return 80 if self.kind == Kind.SOFT_WARP else 4 + 6 * min(self.max_run, 1000)
