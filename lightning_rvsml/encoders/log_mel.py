"""Log-mel frames and MFCCs."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from lightning_rvsml.core.errors import InputError, check_count, check_number
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.sound import SoundStep, constant, mel_decibels
from lightning_rvsml.encoders.timeline import timeline_of

_MOST_BANDS = 128  # with more, some would hold no frequency of a 25 ms window
_LAGS = [-2, -1, 0, 1, 2]
_SLOPE = np.array(_LAGS, np.float32) / 10


class LogMel(SoundStep):
    """Turns a waveform at 16 kHz into a frame for every 10 ms. It is the default for audio files.

    Levels are in dB below the loudest of the clip, so that its gain does not matter.

    Args:
        bands: The number of mel bands, up to 8 kHz.
        mfccs: How many cepstral coefficients a frame has. With None it has the bands' levels.
        deltas: Append each value's slope over five frames.
        trim: Cut off the ends that are this many dB below the loudest part. None keeps them.
        dynamic_range: Levels further below the loudest, in dB, are raised to that.

    Examples:
        >>> import lightning_rvsml as rv
        >>> LogMel(mfccs=13)(rv.Sequences([np.sin(np.arange(8000))]))
        Sequences(1 sequences, 51 frames, 13 features)
    """

    is_quick = True

    def __init__(
        self,
        *,
        bands: int = 32,
        mfccs: int | None = None,
        deltas: bool = False,
        trim: float | None = 35.0,
        dynamic_range: float = 50.0,
    ) -> None:
        super().__init__(trim)
        check_count("bands", bands)
        check_number("dynamic_range", dynamic_range)
        if mfccs is not None:
            check_count("mfccs", mfccs)
        if not (mfccs or 0) <= bands <= _MOST_BANDS:
            raise InputError(f"bands must be from mfccs to {_MOST_BANDS}, not {bands}.")
        self.bands, self.mfccs, self.dynamic_range = bands, mfccs, dynamic_range
        self.deltas = deltas

    def describe(self, wave: Tensor) -> Tensor:
        levels = mel_decibels(wave, self.bands, self.dynamic_range)
        frames = levels - levels.max()
        if self.mfccs is not None:
            frames = frames @ constant(_cosines(self.bands, self.mfccs), frames)
        if not self.deltas:
            return frames
        around = timeline_of(Sequences.from_frames(frames, [frames.shape[0]])).around(frames, _LAGS)
        slopes = constant(_SLOPE, frames) @ around.unflatten(1, (len(_LAGS), -1))
        return torch.cat([frames, slopes], 1)


@cache
def _cosines(bands: int, count: int) -> np.ndarray:
    """Make the first columns of the orthonormal DCT of type 2."""
    basis = np.cos(np.pi / bands * (np.arange(bands)[:, None] + 0.5) * np.arange(count))
    return (basis / np.linalg.norm(basis, axis=0)).astype(np.float32)
