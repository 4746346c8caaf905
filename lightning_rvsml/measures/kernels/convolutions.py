"""Dilated convolutions, pooled over the stages of each sequence in one pass."""

import numpy as np
import torch

from lightning_rvsml.measures.kernels import threads, variants

RIVALS = 8  # kernels that compete for each frame; as in kernels/convolutions.pxi
POOLINGS = 3


def pooled_convolutions(
    frames: np.ndarray,
    lengths: np.ndarray,
    *,
    dilations: list[int],
    mixes: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    steepness: float,
    stages: int,
    floor: float = 0.0,
) -> np.ndarray:
    """Convolve stacked sequences with groups of kernels of nine taps. Edge frames repeat.

    Args:
        frames: (total frames, features), in the precision of the result.
        lengths: (sequences,).
        dilations: One for each of the equal runs into which the groups fall.
        mixes: (groups, features, channels), which make a group's channels. Most entries are 0.
        weights: (groups, taps x channels, kernels).
        offsets: (groups, kernels). A frame's share is `offset + steepness * response`, in [0, 1].
        steepness: See `offsets`.
        floor: If above 0, a response is divided by `hypot(floor, norm)`, where `norm` is that of
            the window under the kernel, with each channel centred. The kernels must be centred too.
        stages: Into how many equal parts a sequence is cut.

    Returns:
        (sequences, stages, poolings, groups, kernels): the mean share, the mean size of the
        responses that beat their rivals, and the highest response.
    """
    kernel = variants.load(variants.widest(), frames.dtype)
    groups, taps, width = weights.shape
    run, contests = groups // len(dilations), width // RIVALS
    # The contests of one dilation fill the lanes of some blocks. Spare lanes repeat the last.
    blocks = -(-run * contests // kernel.lanes)
    within = np.arange(blocks * kernel.lanes).clip(max=run * contests - 1)
    laned = (np.arange(len(dilations))[:, None] * run * contests + within).reshape(-1, kernel.lanes)
    group, contest = np.divmod(laned, contests)

    def by_lane(values: np.ndarray) -> np.ndarray:
        picked = values.reshape(groups, -1, contests)[group, :, contest]
        return _aligned(picked.swapaxes(1, 2), frames.dtype)

    by_channel = weights.reshape(groups, -1, mixes.shape[2], width).swapaxes(1, 2)
    sources, factors = _terms(mixes, group)
    filters = {
        "dilations": np.repeat(np.array(dilations, np.int64), blocks),
        "sources": sources,
        "factors": _aligned(factors, frames.dtype),
        "weights": by_lane(by_channel),
        "offsets": by_lane(offsets),
        "places": (group * width + contest).astype(np.int64),
    }
    out = np.empty((len(lengths), stages, POOLINGS, groups, width), frames.dtype)
    starts = lengths.cumsum() - lengths

    def compute(part: slice, cancelled: np.ndarray) -> float:
        kernel.convolve(
            frames,
            starts[part],
            lengths[part],
            **filters,
            steepness=steepness,
            floor=floor,
            out=out[part],
            cancelled=cancelled,
        )
        return 0.0

    work = (lengths + stages * kernel.lanes / 4) * len(laned) * RIVALS * (taps + 8)
    threads.run(compute, threads.cut(work, threads.chunk_work(work.sum())), work.sum())
    return out


def _terms(mixes: np.ndarray, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """List what each block's channels add up, given the (blocks, lanes) groups.

    Returns the (blocks, channels, terms) features, and their (blocks, channels, terms, lanes)
    factors, which are 0 in the lanes of other groups.
    """
    used = mixes != 0
    sources = np.argsort(~used, axis=1, kind="stable")[:, : max(used.sum(1).max(), 1)]
    factors = np.take_along_axis(mixes, sources, 1)
    near = group[:, :1] + np.arange(np.ptp(group, axis=1).max() + 1)  # (blocks, groups in a block)
    owned = (near[:, :, None] == group[:, None])[:, :, None, None]
    near, shape = near.clip(max=len(mixes) - 1), (len(group), -1, mixes.shape[2])
    sources = sources[near].reshape(shape).swapaxes(1, 2)
    factors = (factors[near][..., None] * owned).reshape(*shape, group.shape[1]).swapaxes(1, 2)
    return np.ascontiguousarray(sources, np.int64), factors


def _aligned(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Copy into torch's memory, which starts on a cache line."""
    copy = torch.empty(values.shape, dtype=getattr(torch, dtype.name), device="cpu").numpy()
    copy[...] = values
    return copy
