"""Which frames of a user's padded batch are real, by its lengths or its mask."""

from typing import Any

import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError

THIRD_ITEM = "The third item of a batch must be the lengths or a mask"
REMEDY = "Frames are the second axis. If it is something else, such as an index, leave it out."


def real_frames(padded: Any, third: Any) -> Tensor:
    """Mark the real frames of (sequences, frames, ...), by (sequences,) lengths or by a mask.

    A mask is (sequences, frames), and may mark either the real frames or the padding.
    """
    (count, longest), given = padded.shape[:2], _numbers(third)
    if given.numel() == count and (given.dtype != torch.bool or longest > 1):
        lengths = given.reshape(-1)
        if ((lengths % 1 == 0) & (lengths >= 1) & (lengths <= longest)).all():
            return torch.arange(longest) < lengths[:, None]
        raise InputError(
            f"{THIRD_ITEM}, but {lengths.tolist()[:8]} are no lengths from 1 to {longest}. {REMEDY}"
        )
    if given.squeeze().shape != torch.empty(count, longest).squeeze().shape or not (
        ((given == 0) | (given == 1)).all()
    ):
        raise InputError(
            f"{THIRD_ITEM}: {count} numbers, or ({count}, {longest}) truth values, not of the "
            f"shape {tuple(given.shape)}. {REMEDY}"
        )
    marked = given.reshape(count, longest).bool()
    readings = [one for one in (marked, ~marked) if one.any(1).all()]
    if not readings:
        raise InputError("The mask of a batch leaves a sequence without frames. Remove it.")
    # Padding repeats one frame, and more often comes last.
    return max(readings, key=lambda one: (hides_only_filler(padded, one), bool(one[:, 0].all())))


def hides_only_filler(padded: Any, real: Tensor) -> bool:
    """Tell whether all that is not `real` in each sequence is one frame, repeated."""
    if real.all():
        return True
    values = torch.as_tensor(padded).detach().reshape(*real.shape, -1).nan_to_num()
    filler = values[torch.arange(len(real)), real.byte().argmin(1)]
    return bool(((values == filler[:, None]).all(2).cpu() | real).all())


def are_lengths(padded: Any, values: Any) -> bool:
    """Tell whether (sequences,) values would, as lengths, cut off nothing but padding."""
    try:
        whole = not _numbers(values).is_floating_point()
        return whole and hides_only_filler(padded, real_frames(padded, values))
    except InputError:
        return False


def before_blanks(padded: Any) -> Tensor:
    """Mark the frames before those of zeros or NaN at each end. At least one frame is real."""
    values = torch.as_tensor(padded).detach().reshape(*padded.shape[:2], -1)
    if not values.is_floating_point() and padded.ndim == 2:  # symbols, of which 0 may be one
        return torch.ones(padded.shape, dtype=torch.bool)
    filled = (values.nan_to_num() != 0).any(2).cpu()
    return (filled.flip(1).cumsum(1).flip(1) > 0) | ~filled.any(1, keepdim=True)


def _numbers(values: Any) -> Tensor:
    try:
        if isinstance(values, list | tuple):
            return torch.stack([torch.as_tensor(one).cpu() for one in values])
        return torch.as_tensor(values).cpu()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{THIRD_ITEM}, not {values!r:.60}. {REMEDY}") from None
