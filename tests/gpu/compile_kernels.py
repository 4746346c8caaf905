"""Compiles the kernels for an architecture such as 90, with no GPU, and prints what each needs."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import KernelInterface

from lightning_rvsml import Sequences
from lightning_rvsml.measures.gpu import matrices, plans, products
from lightning_rvsml.measures.gpu.switch import MAX_COLUMNS
from lightning_rvsml.measures.kernels.solver import Kind, Solver


class Driver:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", int(sys.argv[1]), 32)


def compiling(kernel, grid):
    def run(*args, **options):
        compiled = kernel.warmup(*args, grid=grid, **options)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "kernel.cubin")).write_bytes(compiled.asm["cubin"])
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", path]
            usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
        needs = {"registers": int(usage["REG"]), "spilled": int(usage["STACK"])}
        needs["shared"] = compiled.metadata.shared
        print(json.dumps({"kernel": kernel.__name__, **needs, **options}), flush=True)

    return run


def solve(kind, width, dtype, **settings):
    costs, sizes = torch.zeros(2, 3, width, dtype=dtype, requires_grad=True), torch.tensor([3, 3])
    solver = Solver(kind=kind, **settings)
    found, values = plans.PaddedPlans.apply(costs, sizes, sizes, solver)
    (found.sum() + values.sum()).backward()


def main():
    triton.runtime.driver.set_active(Driver())
    KernelInterface.__getitem__ = compiling
    for features in (13, 150):
        centered = products.Centered.of(Sequences(torch.ones(2, 3, features)), torch.ones(features))
        products.product_distances(centered, centered)
    for dtype in (torch.float32, torch.float64):
        frames, spans = torch.ones(3, 150, dtype=dtype), torch.tensor([[0, 3, 0, 3]])
        paired = matrices.paired_costs(frames, frames, spans, 80, 80)
        for kind in (Kind.WARP, Kind.TRANSPORT):
            plans.distances_of(Solver(kind=kind), paired)
        for width in (8, MAX_COLUMNS):
            solve(Kind.WARP, width, dtype, window=np.int64(2), strict=np.True_)
            solve(Kind.SOFT_WARP, width, dtype)
            solve(Kind.TRANSPORT, width, dtype, max_iter=np.int64(3))


if __name__ == "__main__":
    main()
