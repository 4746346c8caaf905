"""Runs chunks of GIL-free work on threads. OpenMP would hang in forked loader workers."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from itertools import pairwise
from threading import Lock
from typing import TypeVar

import numpy as np
import torch

Chunk = TypeVar("Chunk")

# Work is counted in vector operations, of which a core does a few billion a second.
SMALLEST_CHUNK = 2_000_000
LARGEST_CHUNK = 60_000_000


def chunk_work(total: float) -> float:
    """Choose the work per chunk. It ignores the thread count, so that the results do too."""
    return min(max(total / 8, SMALLEST_CHUNK), LARGEST_CHUNK)


def cut(work: np.ndarray, budget: float) -> list[slice]:
    """Cut `work` into consecutive, non-empty slices of about `budget` each."""
    if work.sum() <= budget:
        return [slice(0, len(work))]
    before = np.cumsum(work, dtype=np.float64) - work
    edges = [0, *(np.flatnonzero(np.diff(before // budget)) + 1).tolist(), len(work)]
    return [slice(*pair) for pair in pairwise(edges)]


def run(
    compute: Callable[[Chunk, np.ndarray], float], chunks: Iterable[Chunk], total: float
) -> float:
    """Run `compute` on each chunk, and give the largest result. `cancelled[0]` stops a kernel."""
    cancelled = np.zeros(1, dtype=np.intc)
    threads = torch.get_num_threads()
    if total <= (2 * SMALLEST_CHUNK if threads > 1 else LARGEST_CHUNK):
        return max((compute(chunk, cancelled) for chunk in chunks), default=0.0)

    queue, lock = iter(chunks), Lock()

    def work() -> float:
        largest = 0.0
        while not cancelled[0]:
            with lock:
                chunk = next(queue, None)
            if chunk is None:
                break
            largest = max(largest, compute(chunk, cancelled))
        return largest

    # The calling thread only waits, so that Ctrl-C reaches it even during one huge pair.
    with ThreadPoolExecutor(min(threads, int(total // SMALLEST_CHUNK))) as pool:
        try:
            workers = [pool.submit(work) for _ in range(threads)]
            while wait(workers, 0.1, FIRST_EXCEPTION).not_done:
                if any(worker.done() and worker.exception() for worker in workers):
                    break
        finally:
            cancelled[0] = 1
    return max(worker.result() for worker in workers)
