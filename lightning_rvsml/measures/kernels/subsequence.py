"""The stretches of a stream that match a query best by DTW."""

import heapq

import numpy as np

from lightning_rvsml.measures.kernels import threads, variants

Match = tuple[float, int, int]  # the distance, the start and the exclusive stop


def best_matches(query: np.ndarray, stream: np.ndarray, count: int) -> list[Match]:
    """Find up to `count` matches, the best first. None overlaps an earlier one."""
    ends, matches = _ends(query, stream), list[Match]()
    # A heap of the unmatched stretches, by their best end. Before `exact`, no path in `ends` starts
    # outside its stretch.
    pieces: list[tuple[float, int, int, int, int]] = []

    def add(first: int, stop: int, exact: int) -> None:
        if first < stop:
            last = first + int(ends[first:stop].argmin())
            heapq.heappush(pieces, (float(ends[last]), last, first, stop, exact))

    add(0, len(stream), len(stream))
    while pieces and len(matches) < count:
        estimate, last, first, stop, exact = heapq.heappop(pieces)
        distance, length, met = _back_from_end(query, stream[first : last + 1], estimate)
        if met or last < exact:
            matches.append((distance, last + 1 - length, last + 1))
            add(first, last + 1 - length, exact)
            add(last + 1, stop, last + 1)
        else:
            exact = min(stop, 2 * (last + len(query)) - first)
            ends[first:exact] = _ends(query, stream[first:exact])
            add(first, stop, exact)
    return matches


def _ends(query: np.ndarray, stream: np.ndarray) -> np.ndarray:
    """Compute the distance of the best match that ends at each frame."""
    ends = np.full(len(stream), np.inf, stream.dtype)
    _run("subsequence_ends", query, stream, ends)
    return ends


def _back_from_end(query: np.ndarray, stream: np.ndarray, goal: float) -> tuple[float, int, bool]:
    """Match back from the stream's end: the distance, the length, and whether `goal` is met."""
    reach, tolerance = 2 * len(query), 1 + 100 * float(np.finfo(stream.dtype).eps)
    while True:
        row = np.empty(min(reach, len(stream)), stream.dtype)
        _run("last_row", query[::-1].copy(), stream[::-1][:reach].copy(), row)
        best = int(row.argmin())
        if (met := row[best] <= goal * tolerance) or reach >= len(stream):
            return float(row[best]), best + 1, bool(met)
        reach *= 4


def _run(kernel: str, query: np.ndarray, stream: np.ndarray, out: np.ndarray) -> None:
    function = getattr(variants.load(variants.widest(), stream.dtype), kernel)

    def compute(_: int, cancelled: np.ndarray) -> float:
        function(query, stream, out, cancelled)
        return 0.0

    threads.run(compute, [0], len(query) * stream.size)
