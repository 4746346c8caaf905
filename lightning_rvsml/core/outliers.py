"""Values far from all others of their feature, such as -9999 for a missing reading."""

from collections.abc import Sequence
from functools import reduce
from operator import or_

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, warn
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences, sum_frames, tracing

GAP = 10  # times the range of the other values
SURE_GAP = 1000  # beyond which values are outliers in however many sequences
FILL_GAP = 2  # beyond which the fill values are outliers
FILL_VALUES = (999.0, 9999.0, 99999.0, 999999.0, 32767.0, 32768.0, 65535.0)
HUGE_GAP = 1e9  # from the one value of a feature that never varied, unless it is a fill value
_TAIL = 0.05  # of the distinct values, at each end; a repeated fill value counts once
_FEWEST_DISTINCT = 8
_FEW_SEQUENCES = 0.005  # of all, and at least two; in more, far values are events
_MOST_FRAMES, _MOST_VALUES = 2**14, 2**20  # that a range is judged by


def _sample_frames(split: SequenceSet) -> Sequences:
    """Take evenly spaced frames, as one sequence, by which to judge the usual range."""
    stops = split.lengths.cumsum(0)
    count = min(int(stops[-1]), _MOST_FRAMES, max(_MOST_VALUES // split.source.features, 64))
    chosen = torch.arange(count) * stops[-1] // count
    members = torch.searchsorted(stops, chosen, right=True)
    rows = split.source.offsets[split.rows[members] + 1] - stops[members] + chosen
    return Sequences.from_frames(split.source.frames[rows], [count])


def usual_range_of(split: SequenceSet) -> Tensor:
    """Estimate the usual range, (2, features), with far values that many sequences have."""
    usual = usual_range(_sample_frames(split).frames)
    wider, having = usual.clone(), torch.zeros(split.source.features)
    for batch in split.batches():
        if may_hold_outliers(frames := batch.sequences.frames, usual):
            doubtful = outliers(frames, usual) & ~outliers(frames, usual, SURE_GAP)
            having += sum_frames(batch.sequences, doubtful.float()).gt(0).sum(0)
            low, high = torch.cat([wider, frames.where(doubtful, usual[0])]).aminmax(dim=0)
            wider = torch.stack([low, high])
    return wider.where(having > max(2, _FEW_SEQUENCES * len(split)), usual)


def widened(usual: Tensor, examples: SequenceSet) -> Tensor:
    """Extend a range to the far values that are usual in new examples, such as a loud class."""
    own = usual_range_of(examples).to(usual)
    far = outliers(own, usual) & ~outliers(own, usual, SURE_GAP)
    return torch.stack(torch.cat([usual, own.where(far, usual)]).aminmax(dim=0))


def usual_range(frames: Tensor) -> Tensor:
    """Find each feature's extremes short of any wide gap in its tails, as (2, features)."""
    ascending = frames.T.contiguous().sort().values
    return torch.stack([-_highest(-ascending.flip(1)), _highest(ascending)])


def may_hold_outliers(frames: Tensor, usual: Tensor) -> bool:
    """Tell quickly, from the extremes of (frames, features), whether any may be an outlier."""
    low, high = usual.to(frames)
    beyond = torch.maximum(low - frames.amin(0), frames.amax(0) - high)
    return bool((beyond > FILL_GAP * (high - low)).any())


def outliers(frames: Tensor, usual: Tensor, gap: float = GAP) -> Tensor:
    """Mark the values of (frames, features) that lie `gap` widths beyond the `usual` range."""
    low, high = usual.to(frames)
    beyond, width = torch.maximum(low - frames, frames - high), high - low
    far = beyond > (gap * width).masked_fill(width == 0, HUGE_GAP)
    return far | (_is_fill(frames) & (beyond > FILL_GAP * width))


def tamed(frames: Tensor, usual: Tensor, gap: float = GAP) -> Tensor:
    """Move each outlier in (frames, features) to the nearest end of `usual`, (2, features)."""
    can_look = frames.is_cpu and not tracing.active  # a GPU would have to wait for the answer
    if can_look and not may_hold_outliers(frames.detach(), usual):
        return frames
    return torch.where(outliers(frames, usual, gap), frames.clamp(*usual.to(frames)), frames)


def warn_of_outliers(
    sequences: Sequences,
    usual: Tensor,
    name: str,
    ids: Sequence[object],
    features: list[str] | None,
) -> bool:
    """Name the first outlier, if there is one."""
    frames = sequences.frames.detach()
    if not may_hold_outliers(frames, usual) or not len(found := outliers(frames, usual).nonzero()):
        return False
    low, high = usual
    row, column = found[0].tolist()
    owner = int(torch.searchsorted(sequences.offsets, row, right=True)) - 1
    warn(
        f"{name}, sequence {ids[owner]!r}, frame {row - int(sequences.offsets[owner])}, feature "
        f"{features[column] if features else column!r} is {frames[row, column]:.6g}, far from this "
        f"feature's usual {low[column]:.3g} to {high[column]:.3g}; there may be more such values. "
        "If they stand for missing readings, leave them empty and set interpolate=True. A model "
        "that normalises takes them as the nearest usual value; normalize='none' keeps them."
    )
    return True


def warn_of_outliers_in(
    split: SequenceSet, usual: Tensor, name: str, features: list[str] | None
) -> None:
    for batch in split.batches():
        ids = [split.ids[i] for i in batch.indices.tolist()]
        if warn_of_outliers(batch.sequences, usual, name, ids, features):
            return


def check_scale(usual: Tensor) -> None:
    """Refuse values that are used unscaled, if their squares would vanish or overflow."""
    widest, limit = (
        float((usual[1] - usual[0]).max()),
        1e140 if usual.dtype == torch.float64 else 1e19,
    )
    if widest > limit or 0 < widest < 1 / limit:
        raise InputError(
            f"The values vary by about {widest:.0e}, whose square {usual.dtype} cannot hold. "
            "Rescale them, or set normalize='standardize'."
        )


def _highest(ascending: Tensor) -> Tensor:
    rank = (ascending.diff(prepend=ascending[:, :1]) > 0).cumsum(1)
    distinct = rank[:, -1:] + 1
    tail, many = (_TAIL * distinct).ceil().long(), distinct >= _FEWEST_DISTINCT
    low = ascending.gather(1, torch.searchsorted(rank, tail * many).clamp_max(rank.shape[1] - 1))
    following = ascending.roll(-1, 1)
    gap = torch.where(many, GAP, SURE_GAP)
    breaks = _is_gap(following - ascending, ascending - low, following, gap)
    breaks &= rank >= distinct - 1 - tail
    breaks[:, -1] = True
    return ascending.gather(1, breaks.byte().argmax(1, keepdim=True))[:, 0]


def _is_gap(gap: Tensor, width: Tensor, beyond: Tensor, times: Tensor | float) -> Tensor:
    return (width > 0) & ((gap > times * width) | (_is_fill(beyond) & (gap > FILL_GAP * width)))


def _is_fill(values: Tensor) -> Tensor:
    sizes = values.abs()
    if tracing.active or not values.is_cpu:  # ONNX has no isin, and a GPU would wait for the list
        return reduce(or_, [sizes == fill for fill in FILL_VALUES])
    return torch.isin(sizes, values.new_tensor(FILL_VALUES))
