"""Exact optimal transport (Eq. 5)."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, require
from lightning_rvsml.measures.base import Measure

_MAX_PIVOTS = 1_000_000_000


@dataclass(frozen=True, kw_only=True)
class ExactOT(Measure):
    """Transport between the frames as unordered sets, solved pair by pair with POT (extra `ot`)."""

    def plan(self, costs: Tensor) -> Tensor:
        matrix = np.ascontiguousarray(costs.detach().cpu().numpy(), dtype=np.float64)
        rows, columns = (np.full(size, 1 / size) for size in matrix.shape)
        # The solver's tolerances are absolute, so it needs costs near 1.
        scaled = matrix / (matrix.max() or 1.0)
        plan, log = require("ot", extra="ot").emd(rows, columns, scaled, _MAX_PIVOTS, log=True)
        if log["warning"]:
            raise InputError(f"Exact transport failed: {log['warning']}. Use Sinkhorn instead.")
        return torch.from_numpy(plan).to(costs)
