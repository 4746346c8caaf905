"""Likely neighbours, found by comparing summaries of a fixed size instead of aligning."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.sequences import Sequences, blocks, per_frame, positions

_LANDMARKS = 8
_SEGMENTS = 4
_FRAMES_AT_ONCE = 65_536


class Shortlister:
    """Landmarks find the closest sequences; segment means keep the likeliest class among them."""

    def __init__(self, gallery: Sequences) -> None:
        self._by_path = _Summaries(_landmarks, gallery)
        self._by_time = _Summaries(_segment_means, gallery)

    def candidates(self, queries: Sequences, count: int) -> Tensor:
        """Find (queries, count) distinct positions in the gallery, ascending."""
        chosen = _least(self._by_path.distances(queries), count - count // 3)
        others = self._by_time.distances(queries)
        np.put_along_axis(others, chosen, np.inf, 1)
        return torch.from_numpy(np.sort(np.hstack([chosen, _least(others, count // 3)])))


class _Summaries:
    def __init__(self, summarize: Callable[[Sequences], Tensor], gallery: Sequences) -> None:
        rows = torch.cat([summarize(gallery[b]) for b in blocks(gallery.lengths, _FRAMES_AT_ONCE)])
        self._center = rows.median(0).values  # so that neither an offset nor an outlier cancels
        self._summarize, self._rows = summarize, rows.sub_(self._center)
        self._norms = rows.square().sum(1)

    def distances(self, queries: Sequences) -> np.ndarray:
        """Compute finite squared distances, less a constant in each row."""
        with torch.autocast("cpu", enabled=False):
            rows = self._summarize(queries) - self._center
            return torch.addmm(self._norms, rows, self._rows.T, alpha=-2).nan_to_num_().numpy()


def _least(values: np.ndarray, count: int) -> np.ndarray:
    return np.argpartition(values, max(count - 1, 0))[:, :count]


def _landmarks(sequences: Sequences) -> Tensor:
    """Pick frames at equal steps along each sequence's path, so that its pace does not matter."""
    frames, first, last = sequences.frames, sequences.offsets[:-1], sequences.offsets[1:] - 1
    steps = frames.diff(dim=0, prepend=frames[:1]).norm(dim=1).double().nan_to_num(posinf=0)
    travelled = steps.index_fill_(0, first, 0).cumsum(0)
    shares = torch.linspace(0, 1, _LANDMARKS, dtype=torch.float64)
    marks = torch.lerp(travelled[first, None], travelled[last, None], shares)
    nearest = torch.searchsorted((travelled[:-1] + travelled[1:]) / 2, marks)
    rows = nearest.clamp(first[:, None], last[:, None])
    return frames.index_select(0, rows.flatten()).view(len(sequences), -1)


def _segment_means(sequences: Sequences) -> Tensor:
    """Average equal stretches of time. A very short sequence repeats its frames."""
    lengths, count = sequences.lengths, len(sequences) * _SEGMENTS
    segments = positions(lengths) * _SEGMENTS // per_frame(lengths, lengths)
    segments += per_frame(torch.arange(0, count, _SEGMENTS), lengths)
    sums = sequences.frames.new_zeros(count, sequences.features)
    sums.index_add_(0, segments, sequences.frames)
    sizes = segments.bincount(minlength=count)
    filled = torch.arange(count).where(sizes > 0, 0).cummax(0).values
    return (sums[filled] / sizes[filled, None]).view(len(sequences), -1)
