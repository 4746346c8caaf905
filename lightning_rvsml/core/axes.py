"""Sequences whose features come before their frames, as in aeon, sktime and `Conv1d`."""

from typing import Any

import numpy as np
from torch import Tensor

from lightning_rvsml.core.errors import warn
from lightning_rvsml.core.sequences import Sequences, as_sequences


def in_our_layout(xs: Any, channels_first: bool | None, name: str) -> Sequences:
    """Without a word from the user, take them as they are, and warn if they look transposed."""
    if channels_first and isinstance(xs, tuple) and len(xs) == 2 and np.ndim(xs[0]) == 3:
        xs = _transposed(xs[0]), xs[1]
    elif channels_first and not isinstance(xs, Sequences):
        whole = isinstance(xs, Tensor) or (isinstance(xs, np.ndarray) and xs.dtype != object)
        xs = _transposed(xs) if whole else list(map(_transposed, xs))
    sequences = as_sequences(xs, name=name)
    if (
        channels_first is None
        and not isinstance(xs, Sequences)
        and len(sequences.lengths.unique()) == 1
    ):
        sample = sequences[:100]
        warn_if_channels_first(sample.padded().detach().cpu().numpy(), name)
    return sequences


def warn_if_channels_first(padded: np.ndarray, name: str) -> None:
    """Few frames of many features are suspect, unless the values run smoothly along the frames."""
    _, frames, features = padded.shape
    if features < max(2 * frames, 8):
        return
    sample = np.nan_to_num(padded[:100].astype(np.float64))
    across = np.abs(np.diff(sample, axis=2)).mean()
    if frames == 1 or np.abs(np.diff(sample, axis=1)).mean() > 0.8 * across:
        warn(
            f"{name} is read as sequences of {frames} frames and {features} features. If it is "
            "(sequences, channels, frames), as in aeon, set channels_first=True; False confirms "
            "this reading."
        )


def _transposed(x: Any) -> Any:
    x = x if isinstance(x, Tensor) else np.asanyarray(x)
    return x.swapaxes(-1, -2) if x.ndim in (2, 3) else x
