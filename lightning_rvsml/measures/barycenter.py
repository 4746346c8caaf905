"""The sequence that lies closest to a set of sequences (Eq. 19)."""

from typing import Any

import torch
from torch import Tensor

from lightning_rvsml.core.errors import check_count
from lightning_rvsml.core.sequences import Sequences, as_sequences, holds_tensors
from lightning_rvsml.data.readers.matching import matched_collections
from lightning_rvsml.measures.base import Measure, align_batch
from lightning_rvsml.measures.costs import squared_distances
from lightning_rvsml.measures.dtw import DTW
from lightning_rvsml.measures.starts import start_plans

_SETTLED = 1e-4  # the change in the plans, relative to their mass, at which to stop


def barycenter(xs: Any, *, length: int, measure: Measure = DTW(), max_iter: int = 20) -> Any:
    """Average `xs` into a (length, features) sequence at a locally least mean distance.

    It starts from the means of equal segments, then alternates aligning and averaging.

    Examples:
        >>> barycenter([[0, 0, 0, 4], [2, 6]], length=2).tolist()
        [[0.5], [5.0]]
    """
    check_count("length", length)
    check_count("max_iter", max_iter, minimum=0)
    sequences = as_sequences(*matched_collections(xs=xs))
    sequences = sequences.with_frames(sequences.frames.detach())
    columns = torch.full([len(sequences)], length)
    plans = start_plans("diagonal", sequences.lengths, columns, length).frames.to(sequences.frames)
    center = _average(sequences, plans)
    for _ in range(max_iter):
        costs = sequences.with_frames(squared_distances(sequences.frames, center))
        previous, plans = plans, align_batch(measure, costs, columns).weights
        center = _average(sequences, plans)
        if (plans - previous).abs().sum() <= _SETTLED * plans.sum():
            break
    return center if holds_tensors(xs) else center.numpy()


def _average(sequences: Sequences, plans: Tensor) -> Tensor:
    mean = sequences.frames.mean(0)
    mass = plans.sum(0).clamp_min(torch.finfo(plans.dtype).tiny)
    return mean + plans.T @ (sequences.frames - mean) / mass[:, None]
