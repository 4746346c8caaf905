"""Plans to start from, before there is anything to align."""

from typing import Literal

import torch
from torch import Tensor

from lightning_rvsml.core.devices import sent, widest
from lightning_rvsml.core.sequences import Sequences, per_frame, positions

Start = Literal["diagonal", "uniform"]


def start_plans(start: Start, lengths: Tensor, columns: Tensor, width: int) -> Sequences:
    """Make stacked float64 plans of mass 1, each `lengths` by `columns`, padded to `width`.

    "uniform" spreads each frame over all columns. "diagonal" cuts the longer side into equal
    segments, one for each frame of the shorter. The plans are on the device of `columns`.
    """
    device, dtype = columns.device, widest(torch.float64, columns.device)
    n, m = sent(per_frame(lengths, lengths), device)[:, None], per_frame(columns, lengths)[:, None]
    i, j = sent(positions(lengths), device)[:, None], torch.arange(width, device=device)
    if start == "uniform":
        return Sequences.from_frames((j < m) / (n * m).to(dtype), lengths)
    on_diagonal = torch.where(n >= m, i * m // n == j, j * n // m == i)
    return Sequences.from_frames(on_diagonal / torch.maximum(n, m).to(dtype), lengths)
