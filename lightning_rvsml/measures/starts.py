"""Plans to start from, before there is anything to align."""

from typing import Literal

import torch
from torch import Tensor

from lightning_rvsml.core.sequences import Sequences, per_frame, positions

Start = Literal["diagonal", "uniform"]


def start_plans(start: Start, lengths: Tensor, columns: Tensor, width: int) -> Sequences:
    """Make stacked float64 plans of mass 1, each `lengths` by `columns`, padded to `width`.

    "uniform" spreads each frame over all columns. "diagonal" cuts the longer side into equal
    segments, one for each frame of the shorter.
    """
    n, m = per_frame(lengths, lengths)[:, None], per_frame(columns, lengths)[:, None]
    i, j = positions(lengths)[:, None], torch.arange(width)
    if start == "uniform":
        return Sequences.from_frames((j < m) / (n * m).double(), lengths)
    on_diagonal = torch.where(n >= m, i * m // n == j, j * n // m == i)
    return Sequences.from_frames(on_diagonal / torch.maximum(n, m).double(), lengths)
