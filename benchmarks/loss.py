"""Times the forward and backward pass of AlignmentLoss beside its peers, with the same values.

pip install pysdtw
python benchmarks/loss.py [--threads 1]
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable

import numba
import pysdtw
import torch
from timing import machine
from torch import Tensor
from tslearn.metrics import SoftDTWLossPyTorch

import lightning_rvsml as rv

PAIRS, FRAMES, FEATURES, REG, ITERATIONS = 32, 100, 128, 0.1, 21

Loss = Callable[[Tensor, Tensor], Tensor]


def costs_of(x: Tensor, y: Tensor) -> Tensor:
    return torch.baddbmm(
        x.square().sum(2)[:, :, None] + y.square().sum(2)[:, None], x, y.mT, alpha=-2
    )


def in_logs(x: Tensor, y: Tensor) -> Tensor:
    logs, f = -costs_of(x, y) / REG, x.new_zeros(PAIRS, FRAMES, 1)
    for _ in range(ITERATIONS):
        g = -math.log(FRAMES) - (logs + f).logsumexp(1, keepdim=True)
        f = -math.log(FRAMES) - (logs + g).logsumexp(2, keepdim=True)
    return REG * ((logs + f + g).exp() * (f + g)).sum((1, 2))


def by_scaling(x: Tensor, y: Tensor) -> Tensor:
    """Faster, but the kernel underflows where costs exceed about 87 times the regularisation."""
    kernel, u = (-costs_of(x, y) / REG).exp(), x.new_ones(PAIRS, FRAMES, 1)
    for _ in range(ITERATIONS):
        v = 1 / FRAMES / (kernel.mT @ u)
        u = 1 / FRAMES / (kernel @ v)
    return REG * (u * kernel * v.mT * (u.log() + v.mT.log())).sum((1, 2))


def measured(losses: dict[str, Loss]) -> None:
    """Take turns, so that all meet the same machine. The first is the reference."""
    x, y = (
        torch.nn.functional.normalize(one, dim=2).requires_grad_()
        for one in torch.randn(2, PAIRS, FRAMES, FEATURES)
    )
    seconds, results = {name: [] for name in losses}, {}
    for _ in range(12):
        for name, loss in losses.items():
            start = time.perf_counter()
            values = loss(x, y)
            gradients = torch.autograd.grad(values.sum(), (x, y))
            seconds[name].append(time.perf_counter() - start)
            results[name] = values, *gradients
    ours = statistics.median(next(iter(seconds.values()))[2:])
    for name, own in seconds.items():
        torch.testing.assert_close(
            results[name], next(iter(results.values())), rtol=1e-2, atol=2e-3
        )
        median = statistics.median(own[2:])
        print(f"| {name} | {1000 * median:.1f} | {median / ours:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    numba.set_num_threads(threads)
    torch.set_num_threads(threads)  # last, since numba's start resets it
    torch.manual_seed(0)
    print(machine())
    measured(
        {
            "Soft-DTW": rv.AlignmentLoss(rv.SoftDTW(), reduction="none"),
            "tslearn": SoftDTWLossPyTorch(gamma=1.0),
            "tslearn, with costs by a matrix product": SoftDTWLossPyTorch(1.0, dist_func=costs_of),
            "pysdtw": pysdtw.SoftDTW(gamma=1.0, use_cuda=False),
        }
    )
    sinkhorn = rv.AlignmentLoss(rv.Sinkhorn(reg=REG, max_iter=ITERATIONS), reduction="none")
    measured({"Sinkhorn": sinkhorn, "torch, in logs": in_logs, "torch, by scaling": by_scaling})


if __name__ == "__main__":
    main()
