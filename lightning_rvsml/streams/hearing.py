"""A front step for sound, applied to a stream that has no end."""

from collections.abc import Mapping
from copy import copy
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, pad

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.front import SAMPLE_RATE, Front, FrontStep
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.sound import SoundStep, constant

_TAPS, _CUTOFF, _KAISER = 64, 0.45, 9.0  # of the low-pass: on each side, of the rate, its window


class Hearing(FrontStep):
    """Describes a waveform block by block, each within the sound just before and after it.

    A step scales what it hears by the loudest part, so the gain is set anew for each block.
    Frequencies that the `rate` of the training files does not hold are taken out first.
    """

    takes_sound = True

    def __init__(self, step: SoundStep, rate: int) -> None:
        super().__init__()
        self.step, self.rate, self.stride = copy(step), rate, step.stride
        self.step.trim = None
        self.before, self.hop, self.after = step.block

    def forward(self, sequences: Sequences) -> Sequences:
        if sequences.features != 1:
            raise InputError(f"Sound has one channel, not {sequences.features} features.")
        waves = (pad(x[:, 0].float(), (self.before, 0)) for x in sequences)
        found = [torch.cat(self.blocks(wave, last=True)[0]) for wave in waves]
        return Sequences.from_frames(torch.cat(found), list(map(len, found)))

    def blocks(self, samples: Tensor, *, last: bool) -> tuple[list[Tensor], Tensor]:
        """Describe the complete blocks of (samples,), of which the first `before` are context.

        Returns:
            The (frames, features) of each block, and the samples that later blocks need.
        """
        size, new = self.before + self.hop + self.after, len(samples) - self.before
        starts = range(0, new if last else len(samples) - size + 1, self.hop)
        padded = pad(samples, (0, size)) if last else samples
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            found = [
                self.describe(padded[start : start + size])[: -((start - new) // self.stride)]
                for start in starts
            ]
        return found, samples[len(starts) * self.hop :]

    def describe(self, window: Tensor, *networks: nn.Module) -> Tensor:
        """Give the frames of the block within a window, (samples,)."""
        if self.rate < SAMPLE_RATE:
            kernel = constant(_low_pass(self.rate), window)
            window = conv1d(window[None, None], kernel, padding=_TAPS)[0, 0]
        frames = self.step.describe(window, *networks)
        return frames[self.before // self.stride : (self.before + self.hop) // self.stride]


@cache
def _low_pass(rate: int) -> np.ndarray:
    """Make the (1, 1, taps) filter that keeps the frequencies of `rate`."""
    taps = np.sinc(2 * _CUTOFF * rate / SAMPLE_RATE * np.arange(-_TAPS, _TAPS + 1))
    taps *= np.kaiser(len(taps), _KAISER)
    return (taps / taps.sum()).astype(np.float32)[None, None]


def hearing_of(front: Front | None, reading: Mapping[str, Any] | None) -> Hearing | None:
    """Wrap the one step of a front, for files that were read so. Refuse any other front."""
    if not front:
        return None
    if len(front) > 1 or not isinstance(step := front[0], SoundStep):
        raise InputError(
            "The front of a stream model is one step for sound, [LogMel()] or [Pretrained()], "
            "since it must know how far each frame reaches. Apply other steps to the data first."
        )
    return Hearing(step, (reading or {}).get("sample_rate") or SAMPLE_RATE)
