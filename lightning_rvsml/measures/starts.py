"""Plans to start from, before there is anything to align."""

from typing import Literal

import torch
from torch import Tensor

from lightning_rvsml.sequences import Sequences, per_frame, positions

Start = Literal["diagonal", "uniform"]


def start_plans(start: Start, layout: Sequences, columns: Tensor, width: int) -> Tensor:
    """Stacked float64 plans of mass 1 for the lengths of `layout` against `columns`.

    "uniform" spreads each frame over all columns. "diagonal" cuts the longer side into equal
    segments, one for each frame of the shorter.
    """
    n = per_frame(layout.lengths, layout.lengths)[:, None]
    m = per_frame(columns, layout.lengths)[:, None]
    i, j = positions(layout)[:, None], torch.arange(width)
    if start == "uniform":
        return (j < m) / (n * m).double()
    return torch.where(n >= m, i * m // n == j, j * n // m == i) / torch.maximum(n, m).double()
