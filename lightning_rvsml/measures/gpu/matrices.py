"""What every solver on the GPU works on: the costs of many pairs, stacked by rows."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl
from torch import Tensor

from lightning_rvsml.core.devices import sent
from lightning_rvsml.measures.gpu.launch import BLOCKS, launch


@dataclass(frozen=True)
class Matrices:
    """Pair p has the costs `costs[start : start + rows, :columns]`, by `layout[p]`."""

    costs: Tensor  # (all rows, width), contiguous
    layout: Tensor  # (pairs, 3) int64: start, rows and columns

    @classmethod
    def of(cls, costs: Tensor, starts: Tensor, rows: Tensor, columns: Tensor) -> "Matrices":
        """Describe stacked costs by three (pairs,) tensors, each on any device."""
        parts = [sent(one, costs.device).long() for one in (starts, rows, columns)]
        return cls(costs.detach().contiguous(), torch.stack(parts, 1))

    @property
    def width(self) -> int:
        return self.costs.shape[1]

    @property
    def lanes(self) -> int:
        return max(triton.next_power_of_2(self.width), 2)

    def numbers(self, *values: float) -> Tensor:
        """Give settings to a kernel. As arguments they would be rounded to float32."""
        limit = torch.finfo(self.costs.dtype).max
        numbers = torch.tensor([min(value, limit) for value in values], dtype=self.costs.dtype)
        return sent(numbers, self.costs.device)

    def __len__(self) -> int:
        return len(self.layout)


def paired_costs(xs: Tensor, ys: Tensor, spans: Tensor, height: int, width: int) -> Matrices:
    """Compute squared distances from differences, which no offset or outlier makes cancel.

    Args:
        xs: The contiguous (frames, features) of the rows.
        ys: Those of the columns.
        spans: (pairs, 4): the first frame and the length in `xs`, and then in `ys`.
        height: The most rows of a pair.
        width: The most columns.
    """
    costs, tile = xs.new_zeros(len(spans) * height, width), BLOCKS.cost_tile
    grid = (len(spans) * triton.cdiv(height, tile), triton.cdiv(width, tile))
    launch(_costs, grid, xs, ys, spans, costs, height, width, xs.shape[1], TILE=tile)
    starts = torch.arange(len(spans), device=xs.device) * height
    return Matrices.of(costs, starts, spans[:, 1], spans[:, 3])


@triton.jit(do_not_specialize=["height", "width"])
def _costs(
    xs: tl.tensor,
    ys: tl.tensor,
    spans: tl.tensor,
    costs: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    features: tl.tensor,
    TILE: tl.constexpr,
) -> None:
    tiles = tl.cdiv(height, TILE)
    pair = (tl.program_id(0) // tiles).to(tl.int64)
    top, left = tl.program_id(0) % tiles * TILE, tl.program_id(1) * TILE
    n, m = tl.load(spans + 4 * pair + 1), tl.load(spans + 4 * pair + 3)
    if (top < n) & (left < m):
        i, j = top + tl.arange(0, TILE)[:, None], left + tl.arange(0, TILE)[None, :]
        x = xs + (tl.load(spans + 4 * pair) + tl.minimum(i, n - 1)) * features
        y = ys + (tl.load(spans + 4 * pair + 2) + tl.minimum(j, m - 1)) * features
        total = tl.zeros([TILE, TILE], xs.dtype.element_ty)
        for k in range(features):
            difference = tl.load(x + k) - tl.load(y + k)
            total += difference * difference
        tl.store(costs + (pair * height + i) * width + j, total, (i < n) & (j < m))
