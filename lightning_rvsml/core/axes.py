"""Sequences whose features come before their frames, as in aeon, sktime and `Conv1d`."""

from typing import Any

import numpy as np
from torch import Tensor

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.sequences import Sequences, as_sequences

_SAMPLED = 100  # sequences
_FEWEST_FEATURES = 8  # that may be frames
_REMEDY = "If it is, set channels_first=True; False confirms this reading."


def in_our_layout(xs: Any, channels_first: bool | None, name: str) -> Sequences:
    """Check a collection of sequences, and return each as (frames, features).

    `channels_first` says that they are (features, frames). If it is None, they are taken as they
    are, and refused if they look transposed. Messages call them `name`.
    """
    if channels_first and isinstance(xs, tuple) and len(xs) == 2 and np.ndim(xs[0]) == 3:
        xs = _transposed(xs[0]), xs[1]
    elif channels_first and not isinstance(xs, Sequences):
        whole = isinstance(xs, Tensor) or (isinstance(xs, np.ndarray) and xs.dtype != object)
        xs = _transposed(xs) if whole else list(map(_transposed, xs))
    sequences = as_sequences(xs, name=name)
    if channels_first is None and not isinstance(xs, Sequences):
        check_frames_first(sequences, name)
    return sequences


def check_frames_first(sequences: Sequences, name: str, remedy: str = _REMEDY) -> None:
    """Refuse sequences of one length whose values run more smoothly along the features.

    The more the features outnumber the frames, the less smooth they need to be.
    """
    frames, features = int(sequences.lengths[0]), sequences.features
    if (sequences.lengths != frames).any() or features < max(frames + 1, _FEWEST_FEATURES):
        return
    sample = sequences[:_SAMPLED].padded().detach().cpu().double().nan_to_num()
    along, across = (sample.diff(dim=axis).abs().mean() for axis in (1, 2))
    limit = 1.25 if features >= 10 * frames else 0.8 if features >= 2 * frames else 0.5
    if frames == 1 or across < limit * along:
        raise InputError(
            f"{name} would be read as sequences of {frames} frames and {features} features, but "
            f"looks like (sequences, channels, frames), as in aeon. {remedy}"
        )


def _transposed(x: Any) -> Any:
    x = x if isinstance(x, Tensor) else np.asanyarray(x)
    return x.swapaxes(-1, -2) if x.ndim in (2, 3) else x
