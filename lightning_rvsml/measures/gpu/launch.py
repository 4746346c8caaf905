"""Starting a kernel, and the sizes of the blocks that it works on."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass
class Blocks:
    """How work is cut up. No result depends on it beyond rounding. benchmarks/gpu.py tunes it."""

    gallery: int = 128  # sequences in a tile of `products`
    queries: int = 8  # likewise
    features: int = 32  # in one step of a matrix product
    product_warps: int = 8
    cost_tile: int = 32  # rows and columns of costs for one program
    warp_cells: int = 128  # of the anti-diagonals that one program advances
    transport_cells: int = 1024  # that one program holds at a time


BLOCKS = Blocks()


def launch(kernel: Any, grid: tuple[int, ...], first: Tensor, *args: Any, **options: Any) -> None:
    """Run a kernel on the device of its first argument. Triton would take the current one."""
    with torch.cuda.device(first.device) if first.is_cuda else nullcontext():
        kernel[grid](first, *args, **{"enable_fp_fusion": True} | options)
