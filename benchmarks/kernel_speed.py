"""Speed against peers that get the same pairs, cores and repeats, and must agree.

python benchmarks/kernel_speed.py --data DIR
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
from timing import in_turns, machine
from torch.nn.utils.rnn import pad_sequence
from tslearn.utils import to_time_series_dataset

import lightning_rvsml as rv
from lightning_rvsml.data import SpokenArabicDigit

Arrays = list[np.ndarray]
THREADS = torch.get_num_threads()
OPW = rv.OPW(cost_scale=0.01)
REPEATS = 5
SOFT = rv.SoftDTW(gamma=1.0)


def wide(xs: Arrays) -> Arrays:
    return [x.astype(np.float64, copy=False) for x in xs]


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
    (theirs, expected), (ours, found) = in_turns(
        REPEATS, lambda: peer(xs, ys), lambda: measure.pairwise(xs, ys)
    )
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


def compare_one_pair(x: np.ndarray, y: np.ndarray, calls: int) -> None:
    """dtaidistance takes only float64, and is not timed while converting to it."""
    narrow, both, measure = (np.float32(x), np.float32(y)), wide([x, y]), rv.DTW()
    works = {
        "dtaidistance": lambda: dtw_ndim.distance_fast(*both) ** 2,
        "distance, float64": lambda: measure.distance(*both),
        "distance, float32": lambda: measure.distance(*narrow),
    }
    if calls > 1:  # the plan of a long pair is another matter: it fills the memory
        works["align, float64"] = lambda: measure.align(*both).cost
    repeated = [lambda work=work: [work() for _ in range(calls)][-1] for work in works.values()]
    timed = in_turns(REPEATS, *repeated)
    theirs, expected = timed[0]
    print(f"One pair of {len(x):,} x {len(y):,} frames of {x.shape[1]} features")
    for title, (seconds, found) in zip(works, timed, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-4)
        print(f"  {title}: {seconds / calls * 1e6:,.1f} microseconds, {theirs / seconds:.1f} times")


def compare_with_matmul(frames: int, features: int) -> None:
    """Counts two operations for each feature of a cell, as in a matrix product."""
    xs, ys = (rv.Sequences(torch.randn(count, frames, features)) for count in (300, 2000))
    square = torch.randn(2048, 2048)
    (theirs, _), (ours, _) = in_turns(
        REPEATS, lambda: square @ square, lambda: rv.DTW().pairwise(xs, ys)
    )
    matmul, rate = 2 * 2048**3 / theirs, 2 * features * len(xs.frames) * len(ys.frames) / ours
    print(
        f"DTW on {frames} frames of {features} features: {rate / 1e9:.0f} GFLOP/s, "
        f"{rate / matmul:.0%} of torch.matmul's {matmul / 1e9:.0f}"
    )


def compare_own(xs: Arrays, ys: Arrays) -> None:
    def on_threads(count: int) -> None:
        torch.set_num_threads(count)
        rv.DTW().pairwise(xs, ys)

    (one, _), (several, _) = in_turns(REPEATS, lambda: on_threads(1), lambda: on_threads(THREADS))
    print(f"DTW on {THREADS} threads against one: {one / several:.2f}")
    (unscaled, _), (scaled, _) = in_turns(
        REPEATS, lambda: rv.OPW().pairwise(xs[:40], ys), lambda: OPW.pairwise(xs[:40], ys)
    )
    print(f"OPW's time with unscaled costs, over that with scaled ones: {unscaled / scaled:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a folder that holds SAD")
    data = SpokenArabicDigit(root=parser.parse_args().data)
    data.setup()
    test, train = (
        [x.numpy() for x in data.splits[name].sequences()] for name in ("test", "gallery")
    )
    print(f"{machine()}; float32 unless stated; times are microseconds a pair")
    print("| Against | Pairs | Peer | Ours | Times faster | Largest relative difference |")
    compare("DTW, dtaidistance", rv.DTW(), dtaidistance_dtw, test[::10], train)
    compare(
        "DTW in float64, dtaidistance", rv.DTW(), dtaidistance_dtw, wide(test[::10]), wide(train)
    )
    compare("DTW, aeon", rv.DTW(), aeon_dtw, test[::44], train[::8])
    compare("DTW, tslearn", rv.DTW(), tslearn_dtw, test[::220], train[::8])
    compare("OPW, batched torch", OPW, torch_opw, test[::110], train[::2])
    compare("OPW, POT", OPW, pot_opw, test[::220], train[::20])
    compare("Soft-DTW, aeon", SOFT, aeon_soft, test[::110], train[::8])
    compare("Soft-DTW, tslearn", SOFT, tslearn_soft, test[::220], train[::8])
    compare_one_pair(*(next(x for x in xs if len(x) == 40) for xs in (test, train)), calls=1000)
    for features in (1, 13):
        compare_one_pair(*np.random.default_rng(0).normal(size=(2, 10_000, features)), calls=1)
    for features in (128, 380):
        compare_with_matmul(20, features)
    compare_own(test[::10], train)
