"""Random changes to waveforms that leave what is said alone."""

import math

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from lightning_rvsml.core.sequences import Sequences

_PACE = 0.1  # the deviation of the log of the speed, which also moves the pitch and the formants
_GAIN = 3.0  # the deviation in dB of the gain at each of a few moments
_TILT = 0.4  # the deviation of the share of the previous sample, which tilts the spectrum
_NOISE = 15.0, 60.0  # dB below the sound
_MOMENTS = 4


def disturbed(waves: Sequences, strength: float) -> Sequences:
    """Change the pace, the gain and the noise of each (samples, 1) waveform."""
    found = [_disturbed(x[:, 0].float(), strength) for x in waves.to("cpu")]
    return Sequences.from_frames(torch.cat(found)[:, None], list(map(len, found)))


def _disturbed(wave: Tensor, strength: float) -> Tensor:
    pace, tilt, *gains = (strength * torch.randn(2 + _MOMENTS)).tolist()
    wave = _stretched(wave, max(round(len(wave) * math.exp(_PACE * pace)), 1))
    wave = wave + math.tanh(_TILT * tilt) * pad(wave, (1, -1))
    wave = wave * _stretched(10 ** (_GAIN / 20 * torch.tensor(gains)), len(wave))
    below = _NOISE[0] + (_NOISE[1] - _NOISE[0]) * float(torch.rand(()))
    level = strength * 10 ** (-below / 20) * wave.square().mean().sqrt()
    return wave + level * math.sqrt(12) * (torch.rand_like(wave) - 0.5)


def _stretched(values: Tensor, length: int) -> Tensor:
    return interpolate(values[None, None], length, mode="linear", align_corners=True)[0, 0]
