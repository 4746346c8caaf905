"""A GPU's whole check: agreement with the CPU, the tests, tuning, and the times beside peers.

    python benchmarks/gpu.py
    TRITON_INTERPRET=1 python benchmarks/gpu.py --tiny  # only tries this script, without a GPU

It makes its own data, and needs torch, Triton and this package's compiled CPU kernels. The tests
run if pytest is installed, and torchdtw and pysdtw are timed if they are. Each part has a budget of
time, so that all ends within ten minutes. Copy the tuned sizes into measures/gpu/launch.py.
"""

import argparse
import inspect
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import lightning_rvsml as rv
from lightning_rvsml.measures.gpu.launch import BLOCKS
from lightning_rvsml.measures.gpu.switch import SWITCH

SHAPES = {"SAD": (40, 13), "NTU": (80, 150)}  # frames and features
NTU_TEST = 16_560, 40_320  # queries and gallery
TEST_SECONDS, TUNING_SECONDS, SEARCH_SECONDS = 200, 120, 70
PRODUCT_BLOCKS = [
    (128, 8, 32, 8),
    (128, 8, 16, 4),
    (64, 8, 32, 4),
    (128, 16, 16, 8),
    (256, 8, 32, 8),
]
ROOT = Path(__file__).parents[1]

Work = Callable[[], Any]


def timed(work: Work, repeats: int = 3) -> tuple[float, Any]:
    """Give the shortest time of some runs after a first, which compiles; and the result."""
    times = []
    for _ in range(1 + repeats):
        start, result = time.perf_counter(), work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[-max(repeats, 1) :]), result


def made_up(count: int, frames: int, features: int, device: str) -> Tensor:
    """Make random walks of frames of length 1, as an encoder gives, in 60 classes."""
    random = partial(torch.randn, device=device)
    centers = random(60, 1, features, generator=torch.Generator(device).manual_seed(0))
    walks = random(count, frames, features).cumsum(1).div_(frames**0.5)
    return torch.nn.functional.normalize(walks.add_(centers[torch.arange(count) % 60]), dim=2)


def on_cpu(work: Callable[..., Any], *tensors: Tensor) -> Any:
    os.environ[SWITCH] = "0"
    try:
        return work(*(one.detach().cpu().requires_grad_(one.requires_grad) for one in tensors))
    finally:
        os.environ[SWITCH] = "1"


def costs_of(x: Tensor, y: Tensor) -> Tensor:
    norms = x.square().sum(-1)[..., :, None] + y.square().sum(-1)[..., None, :]
    return norms - 2 * x @ y.mT


def by_blocks(solve: Callable[[Tensor], Tensor], xs: Tensor, ys: Tensor) -> Tensor:
    """Give a solver (queries, gallery, frames, frames) costs, 1 GiB at a time."""
    found = []
    for block in xs.split(max(2**28 // (len(ys) * xs.shape[1] ** 2), 1)):
        costs = costs_of(block.flatten(0, 1), ys.flatten(0, 1))
        found.append(solve(costs.view(len(block), -1, *ys.shape[:2]).transpose(1, 2)))
    return torch.cat(found)


def warped(costs: Tensor, gamma: float = 0.0) -> Tensor:
    """Run DTW or soft-DTW in batched torch, by anti-diagonals."""
    size, far = costs.shape[-1], torch.full_like(costs[..., 0, :], 1e30)
    latest, diagonal = far, far.index_fill(-1, torch.tensor(0, device=far.device), 0)
    flipped = costs.flip(-2)
    for step in range(2 * size - 1):
        cost, first = flipped.diagonal(step - size + 1, -2, -1), max(step - size + 1, 0)
        cost = torch.nn.functional.pad(cost, (first, size - first - cost.shape[-1]), value=1e30)
        left = torch.cat([far[..., :1], latest[..., :-1]], -1)
        ways = torch.stack([latest, left, diagonal])
        least = -gamma * (ways / -gamma).logsumexp(0) if gamma else ways.amin(0)
        latest, diagonal = (cost + least).clamp_max(1e30), left
    return latest[..., -1]


def transported(costs: Tensor) -> Tensor:
    """Run OPW with its defaults in batched torch, on logarithms, since its kernel underflows."""
    size, opw = costs.shape[-1], rv.OPW()
    steps = torch.arange(size, device=costs.device) / size
    gap = (steps[:, None] - steps).square()
    logs = -costs / opw.lambda2 - gap * (size**2 / 4 + opw.lambda1 / opw.lambda2 / (gap + 1))
    f = torch.zeros_like(costs[..., :1])
    for _ in range(opw.max_iter):
        g = -math.log(size) - (logs + f).logsumexp(-2, keepdim=True)
        f = -math.log(size) - (logs + g).logsumexp(-1, keepdim=True)
    return ((logs + f + g).exp() * costs).sum((-1, -2))


def by_torchdtw(costs: Tensor) -> Tensor:
    solve = import_module("torchdtw").dtw_batch
    sizes = [torch.full([count], costs.shape[-1], device=costs.device) for count in costs.shape[:2]]
    if "normalize" not in inspect.signature(solve).parameters:
        raise SystemExit(
            "This torchdtw divides by the path's length. Install version 0.5 or later."
        )
    return solve(costs.contiguous(), *sizes, symmetric=False, normalize=False)


def with_gradients(loss: Callable[[Tensor, Tensor], Tensor], x: Tensor, y: Tensor) -> Tensor:
    values = loss(x, y)
    gradients = torch.autograd.grad(values.sum(), (x, y))
    return torch.cat([values.detach(), *(one.flatten() for one in gradients)])


def compare(title: str, target: str, ours: Work, peers: dict[str, Work]) -> bool:
    """Print a row for each peer, and tell whether all give our values."""
    (seconds, found), agrees = timed(ours), True
    for name, work in peers.items():
        theirs, expected = timed(work, 1)
        error = float(((found.cpu() - expected.cpu()).abs() / (expected.cpu().abs() + 0.1)).max())
        agrees &= error < 5e-3
        times = f"{1000 * seconds:.3g} | {1000 * theirs:.3g} | {theirs / seconds:.1f}"
        print(f"| {title} | {name} | {times} | {target} | {error:.0e} |", flush=True)
    return agrees


class Problems:
    """The searches and the losses that are tuned and timed."""

    def __init__(self, device: str, tiny: bool) -> None:
        self.device, self.tiny = device, tiny
        pairs, frames = (2, 5) if tiny else (32, 100)
        self.sides = [made_up(pairs, frames, 128, device).requires_grad_() for _ in range(2)]

    def sets(self, shape: str, queries: int, gallery: int) -> list[Tensor]:
        frames, features = SHAPES[shape]
        counts, frames = ((2, 3), 5) if self.tiny else ((queries, gallery), frames)
        return [made_up(count, frames, features, self.device) for count in counts]

    def loss(self, measure: rv.Measure) -> Callable[[Tensor, Tensor], Tensor]:
        return partial(with_gradients, rv.AlignmentLoss(measure, reduction="none"))

    def tune(self) -> None:
        """Try each group of block sizes in turn, and keep the quickest."""
        dtw = partial(rv.DTW().pairwise, *self.sets("NTU", 512, 4096))
        opw = partial(rv.OPW().pairwise, *self.sets("NTU", 32, 1024))
        groups: list[tuple[str, list[tuple[int, ...]], Work]] = [
            ("gallery queries features product_warps", PRODUCT_BLOCKS, dtw),
            ("transport_cells", [(512,), (1024,), (2048,), (4096,)], opw),
            ("cost_tile", [(16,), (32,), (64,)], opw),
            ("warp_cells", [(32,), (128,), (512,)], partial(self.loss(rv.SoftDTW()), *self.sides)),
        ]
        for names, choices, work in groups:
            times, end = {}, time.monotonic() + TUNING_SECONDS / len(groups)
            for sizes in choices[: 1 if self.tiny else None]:
                vars(BLOCKS).update(zip(names.split(), sizes, strict=True))
                try:
                    times[sizes] = timed(work, 2)[0]
                except import_module("triton").runtime.OutOfResources:
                    continue
                if time.monotonic() > end:
                    break
            print(f"{names}: { ({sizes: round(1000 * t, 2) for sizes, t in times.items()}) } ms")
            vars(BLOCKS).update(zip(names.split(), min(times, key=times.__getitem__), strict=True))
        print("Tuned:", asdict(BLOCKS))

    def compare(self) -> bool:
        print("| Problem | Peer | Ours, ms | Peer, ms | Ratio | Target | Largest difference |")
        print("|---" * 7 + "|")
        results, has = [], {name: bool(find_spec(name)) for name in ("torchdtw", "pysdtw")}
        for shape in SHAPES:
            for measure, solve, counts, target in (
                (rv.DTW(), warped, (256, 2048), "3 times torchdtw"),
                (rv.OPW(), transported, (64, 1024), "10 times torch"),
            ):
                sets = self.sets(shape, *counts)
                peers: dict[str, Work] = {
                    "our CPU kernels": partial(on_cpu, measure.pairwise, *sets)
                }
                peers["batched torch"] = partial(by_blocks, solve, *sets)
                if solve is warped and has["torchdtw"]:
                    peers["torchdtw"] = partial(by_blocks, by_torchdtw, *sets)
                title = f"All pairs, {type(measure).__name__}, {shape}"
                results.append(compare(title, target, partial(measure.pairwise, *sets), peers))
        for measure in (rv.SoftDTW(), rv.Sinkhorn()):
            loss, losses = self.loss(measure), {}
            if isinstance(measure, rv.SoftDTW):
                losses["batched torch"] = lambda x, y: warped(costs_of(x, y), 1.0)
                if has["pysdtw"]:
                    losses["pysdtw"] = import_module("pysdtw").SoftDTW(use_cuda=not self.tiny)
                if has["torchdtw"]:
                    soft = partial(import_module("torchdtw").soft_dtw, gamma=1.0)
                    losses["torchdtw"] = lambda x, y, soft=soft: soft(costs_of(x, y))
            peers = {
                name: partial(with_gradients, one, *self.sides) for name, one in losses.items()
            }
            peers["our CPU kernels"] = partial(on_cpu, loss, *self.sides)
            title, target = f"{type(measure).__name__} with gradients", "2 times any" * bool(losses)
            results.append(compare(title, target, partial(loss, *self.sides), peers))
        print("Not installed:", ", ".join(name for name in has if not has[name]) or "nothing")
        return all(results)

    def search_ntu(self) -> None:
        queries, gallery = self.sets("NTU", *NTU_TEST)
        start, done = time.perf_counter(), 0
        index = rv.DTW().index(rv.Sequences(gallery), as_rows=True)
        for block in queries.split(1024):
            done += len(index.search(rv.Sequences(block), 1).indices)
            if (seconds := time.perf_counter() - start) > SEARCH_SECONDS:
                break
        print(f"NTU's search: {done:,} of {len(queries):,} queries in {seconds:.1f} s (target: 60)")


def run_tests() -> bool:
    """Run what the installed packages allow, the kernels' own tests first."""
    if not find_spec("pytest"):
        print("The tests did not run, since pytest is not installed.")
        return True
    files = ["tests/gpu/test_triton_kernels.py"]
    if find_spec("lightning") and find_spec("sklearn"):
        files += ["tests/gpu/test_triton_training.py", "tests/modules/test_devices.py"]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-k", "not like", *files]
    command += ["-n", "8"] * bool(find_spec("xdist"))
    try:
        return not subprocess.run(command, cwd=ROOT, timeout=TEST_SECONDS, check=False).returncode
    except subprocess.TimeoutExpired:
        print(f"The tests did not end within {TEST_SECONDS} s.")
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="tiny problems, and no tests")
    tiny, has_gpu = parser.parse_args().tiny, torch.cuda.is_available()
    if not has_gpu and not tiny:
        raise SystemExit("There is no GPU.")
    print(torch.cuda.get_device_name() if has_gpu else "No GPU", f"torch {torch.__version__}")
    os.environ.pop(SWITCH, None)  # the tests set it where they need it
    passed, os.environ[SWITCH] = tiny or run_tests(), "1"
    torch.manual_seed(0)
    problems = Problems("cuda" if has_gpu else "cpu", tiny)
    problems.tune()
    agrees = problems.compare()
    problems.search_ntu()
    if not (passed and agrees):
        raise SystemExit("A test failed." if agrees else "The values differ.")


if __name__ == "__main__":
    main()
