"""Times subsequence DTW against tslearn and dtaidistance, on one core.

python benchmarks/find.py
"""

import numpy as np
import torch
from dtaidistance.subsequence.dtw import subsequence_alignment
from timing import in_turns, machine
from tslearn.metrics import dtw_subsequence_path

import lightning_rvsml as rv

FRAMES = 1_000_000
SHAPES = ((50, 1), (200, 1), (100, 6))  # of the query


def row(query: np.ndarray, stream: np.ndarray) -> str:
    def ours() -> tuple[int, int]:
        _, [start], [stop] = rv.DTW().find(query, stream)
        return start, stop

    def tslearn() -> tuple[int, int]:
        path, _ = dtw_subsequence_path(query, stream)
        return path[0][1], path[-1][1] + 1

    def dtaidistance() -> tuple[int, int]:
        pair = (query, stream) if query.shape[1] > 1 else (query[:, 0], stream[:, 0])
        start, last = subsequence_alignment(*pair, penalty=0, use_c=True).best_match().segment
        return start, last + 1

    dtw_subsequence_path(query, stream[:500])  # compiles
    (seconds, found), *peers = in_turns(2, ours, tslearn, dtaidistance)
    assert found == peers[0][1], (found, peers)
    cells = [
        f"{time / seconds:.0f}" + " (another match)" * (match != found) for time, match in peers
    ]
    return f"| {len(query)} | {query.shape[1]} | {1000 * seconds:.0f} | {' | '.join(cells)} |"


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(machine())
    print("| Query frames | Features | Milliseconds | Times tslearn | Times dtaidistance |")
    random = np.random.default_rng(0)
    for length, features in SHAPES:
        print(row(random.normal(size=(length, features)), random.normal(size=(FRAMES, features))))
