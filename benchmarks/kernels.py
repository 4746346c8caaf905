"""All-pairs speed on SAD against peers that get the same pairs and cores, and must agree.

python benchmarks/kernels.py --data DIR
"""

import argparse
from collections.abc import Callable
from typing import Any

import aeon.distances
import numpy as np
import ot
import torch
import tslearn.metrics
from dtaidistance import dtw_ndim
from timing import best_of
from torch.nn.utils.rnn import pad_sequence
from tslearn.utils import to_time_series_dataset

import lightning_rvsml as rv
from lightning_rvsml._kernels import variants
from lightning_rvsml.data import SpokenArabicDigit

Arrays = list[np.ndarray]
THREADS = torch.get_num_threads()
OPW = rv.OPW(cost_scale=0.01)
SOFT = rv.SoftDTW(gamma=1.0)


def wide(xs: Arrays) -> Arrays:
    return [x.astype(np.float64) for x in xs]


def channels_first(xs: Arrays) -> Arrays:
    return [np.ascontiguousarray(x.T) for x in wide(xs)]


def dtaidistance_dtw(xs: Arrays, ys: Arrays) -> np.ndarray:
    block = ((0, len(xs)), (len(xs), len(xs) + len(ys)))
    roots = dtw_ndim.distance_matrix_fast(wide(xs + ys), block=block, compact=True, parallel=True)
    return np.reshape(roots, (len(xs), len(ys))) ** 2


def aeon_dtw(xs: Arrays, ys: Arrays) -> np.ndarray:
    return aeon.distances.dtw_pairwise_distance(
        channels_first(xs), channels_first(ys), n_jobs=THREADS
    )


def tslearn_dtw(xs: Arrays, ys: Arrays) -> np.ndarray:
    padded = to_time_series_dataset(xs), to_time_series_dataset(ys)
    return tslearn.metrics.cdist_dtw(*padded, n_jobs=THREADS) ** 2


def aeon_soft(xs: Arrays, ys: Arrays) -> np.ndarray:
    sides = channels_first(xs), channels_first(ys)
    return aeon.distances.soft_dtw_pairwise_distance(*sides, gamma=SOFT.gamma, n_jobs=THREADS)


def tslearn_soft(xs: Arrays, ys: Arrays) -> np.ndarray:
    padded = to_time_series_dataset(xs), to_time_series_dataset(ys)
    return tslearn.metrics.cdist_soft_dtw(*padded, gamma=SOFT.gamma)


def log_kernel(costs: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    _, n, width = costs.shape
    m = columns[:, None, None].to(costs.dtype)
    gap = (torch.arange(1, n + 1)[:, None] / n - torch.arange(1, width + 1) / m) ** 2
    prior = gap / (2 * OPW.sigma**2 * (n**-2 + m**-2))
    return -(OPW.lambda1 * gap / (gap + 1) + OPW.cost_scale * costs) / OPW.lambda2 - prior


def torch_opw(xs: Arrays, ys: Arrays) -> np.ndarray:
    """As quick as we could make it: batches of like lengths, one exp, then matrix products."""
    out = torch.empty(len(xs), len(ys))
    torch.set_flush_denormal(True)
    for members in torch.tensor([len(y) for y in ys]).argsort().split(256):
        block = pad_sequence([torch.from_numpy(ys[i]) for i in members], batch_first=True)
        columns = torch.tensor([len(ys[i]) for i in members])
        mass = ((torch.arange(block.shape[1]) < columns[:, None]) / columns[:, None])[:, None]
        for row, x in zip(out, xs, strict=True):
            costs = torch.cdist(torch.from_numpy(x)[None], block).square()
            exponents = log_kernel(costs, columns)
            kernel = (exponents - exponents.amax(1, keepdim=True)).clamp_min(-60).exp()
            u = torch.ones(len(members), 1, len(x))
            for _ in range(OPW.max_iter):
                v = mass / (u @ kernel)
                u = 1 / (len(x) * (v @ kernel.mT))
            row[members] = ((u @ (kernel * costs)) * v).sum((1, 2))
    torch.set_flush_denormal(False)
    return out.numpy()


def pot_opw(xs: Arrays, ys: Arrays) -> np.ndarray:
    def one(x: np.ndarray, y: np.ndarray) -> float:
        costs = ot.dist(x, y)
        exponents = log_kernel(torch.from_numpy(costs)[None], torch.tensor([len(y)]))[0].numpy()
        marginals = ot.unif(len(x)), ot.unif(len(y))
        plan = ot.sinkhorn(
            *marginals, -exponents, 1, numItermax=OPW.max_iter, stopThr=0, warn=False
        )
        return (plan * costs).sum()

    return np.array([[one(x, y) for y in wide(ys)] for x in wide(xs)])


def compare(
    title: str, measure: rv.Measure, peer: Callable[[Arrays, Arrays], Any], xs: Arrays, ys: Arrays
) -> None:
    peer(xs[:3], ys[:3])  # lets it compile
    theirs, expected = best_of(2, lambda: peer(xs, ys))
    ours, found = best_of(7, lambda: measure.pairwise(xs, ys))
    if measure is SOFT:  # the peers return the objective; check the distance through their plan
        for i in range(len(xs)):
            plan = tslearn.metrics.soft_dtw_alignment(*wide([xs[i], ys[i]]), gamma=SOFT.gamma)[0]
            np.testing.assert_allclose(found[i, i], (plan * ot.dist(xs[i], ys[i])).sum(), rtol=1e-3)
        found = np.array([measure.align(x, y).objective for x, y in zip(xs, ys, strict=False)])
        expected = expected.diagonal()
    np.testing.assert_allclose(found, expected, rtol=1e-3)
    scale, error = 1e6 / (len(xs) * len(ys)), np.abs(found / expected - 1).max()
    print(
        f"| {title} | {len(xs)} x {len(ys)} | {theirs * scale:.1f} | {ours * scale:.2f} "
        f"| {theirs / ours:.1f} | {error:.0e} |",
        flush=True,
    )


def report_rates(xs: Arrays, ys: Arrays) -> None:
    def seconds(measure: rv.Measure, queries: Arrays = xs) -> float:
        return best_of(3, lambda: measure.pairwise(queries, ys))[0]

    square = torch.randn(2048, 2048)
    matmul = 2 * 2048**3 / best_of(5, lambda: square @ square)[0]
    together = seconds(rv.DTW())
    rate = 2 * xs[0].shape[1] * sum(map(len, xs)) * sum(map(len, ys)) / together
    print(f"DTW: {rate / 1e9:.0f} GFLOP/s in its costs, {rate / matmul:.0%} of matrix multiply")
    sinkhorn = seconds(rv.Sinkhorn(), xs[:40])
    print(f"Sinkhorn over OPW, both at their defaults: {sinkhorn / seconds(rv.OPW(), xs[:40]):.2f}")
    alike = seconds(rv.Sinkhorn(reg=OPW.lambda2 / OPW.cost_scale), xs[:40]) / seconds(OPW, xs[:40])
    print(f"Sinkhorn over OPW, both with costs scaled by 0.01: {alike:.2f}")
    torch.set_num_threads(1)
    print(f"DTW on {THREADS} threads against one: {seconds(rv.DTW()) / together:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder that holds SAD")
    data = SpokenArabicDigit(root=parser.parse_args().data)
    data.setup()
    test, train = (
        [x.numpy() for x in data.splits[name].sequences()] for name in ("test", "gallery")
    )
    print(f"{variants.widest()}, {THREADS} threads, float32; times are microseconds a pair")
    print("| Against | Pairs | Peer | Ours | Times faster | Largest relative difference |")
    compare("DTW, dtaidistance", rv.DTW(), dtaidistance_dtw, test[::10], train)
    compare("DTW, aeon", rv.DTW(), aeon_dtw, test[::44], train[::8])
    compare("DTW, tslearn", rv.DTW(), tslearn_dtw, test[::220], train[::8])
    compare("OPW, batched torch", OPW, torch_opw, test[::110], train[::2])
    compare("OPW, POT", OPW, pot_opw, test[::220], train[::20])
    compare("Soft-DTW, aeon", SOFT, aeon_soft, test[::110], train[::8])
    compare("Soft-DTW, tslearn", SOFT, tslearn_soft, test[::220], train[::8])
    report_rates(test[::10], train)
