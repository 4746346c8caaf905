"""What the front steps for sound share: spectra, and finding the sound within its silence."""

import math
from abc import abstractmethod
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_rvsml.core.errors import InputError, check_number
from lightning_rvsml.core.front import SAMPLE_RATE, FrontStep
from lightning_rvsml.core.sequences import Sequences, tracing

WINDOW, HOP = 400, 160  # samples: 25 ms, every 10 ms
_TINY = 1e-30


class SoundStep(FrontStep):
    """Cuts the sound out of each waveform, with some context, and describes it by frames."""

    takes_sound = True
    context = (0, 0)
    """The samples that it keeps before and after a trimmed sound, or else zeros."""
    stride = HOP
    """The samples from one frame to the next."""
    block = (64 * HOP, 32 * HOP, 32 * HOP)
    """In a stream: the samples that it hears before a block, in it, and after it."""

    def __init__(self, trim: float | None) -> None:
        super().__init__()
        if trim is not None:
            check_number("trim", trim)
        self.trim = trim

    @abstractmethod
    def describe(self, wave: Tensor) -> Tensor:
        """Turn (samples,) into (frames, features)."""

    def span(self, wave: Tensor) -> Tensor:
        """Find the start and the stop of what is within `trim` dB of the loudest, as (2,)."""
        assert self.trim is not None
        energies = windows_of(wave - wave.mean()).square().sum(1)
        loud = (energies >= energies.max() * 10 ** (-self.trim / 10)).to(wave.dtype)
        first, after = loud.argmax(), torch.ones_like(loud).sum() - loud.flip(0).argmax()
        return HOP * torch.stack([first.to(wave.dtype), after])

    def forward(self, sequences: Sequences) -> Sequences:
        if sequences.features != 1:
            raise InputError(
                f"{type(self).__name__} takes waveforms of one channel at 16 kHz, as (samples,) or "
                f"(samples, 1), not {sequences.features} features."
            )
        found = [self.describe(self._trimmed(x[:, 0].float())) for x in sequences]
        return Sequences.from_frames(torch.cat(found), list(map(len, found)))

    def _trimmed(self, wave: Tensor) -> Tensor:
        if self.trim is None:
            return wave
        start, stop = self.span(wave).long().tolist()
        return pad(wave, self.context)[start : stop + sum(self.context)]


def windows_of(wave: Tensor) -> Tensor:
    """Cut (samples,) into (frames, WINDOW), each centred on a multiple of HOP."""
    padded = pad(wave, (WINDOW // 2, WINDOW // 2))
    if not tracing.active:
        return padded.unfold(0, WINDOW, HOP)
    return padded[HOP * torch.arange(wave.shape[0] // HOP + 1)[:, None] + torch.arange(WINDOW)]


def mel_decibels(wave: Tensor, bands: int, dynamic_range: float) -> Tensor:
    """Give the (frames, bands) power in dB, down to `dynamic_range` below the highest."""
    parts = (windows_of(wave) @ constant(_fourier(), wave)).square()
    power = parts[:, : WINDOW // 2 + 1] + parts[:, WINDOW // 2 + 1 :]
    levels = (power @ constant(_mel_filters(bands), wave) + _TINY).log() * (10 / math.log(10))
    return levels.maximum(levels.max() - dynamic_range)


def constant(values: np.ndarray, like: Tensor) -> Tensor:
    """Wrap cached values. A cached tensor might be a tracer's, or for inference only."""
    return torch.from_numpy(values).to(like.device, like.dtype)


@cache
def _fourier() -> np.ndarray:
    """Make the cosines and then the sines under a Hann window. A product is what ONNX runs best."""
    angles = 2 * np.pi * np.arange(WINDOW)[:, None] / WINDOW
    phases = angles * np.arange(WINDOW // 2 + 1)
    return (np.c_[np.cos(phases), np.sin(phases)] * (1 - np.cos(angles)) / 2).astype(np.float32)


@cache
def _mel_filters(bands: int) -> np.ndarray:
    """Make Slaney's triangles of equal area: even below 1 kHz, and logarithmic above."""
    step = math.log(6.4) / 27
    mels = np.linspace(0, 15 + math.log(SAMPLE_RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    low, peak, high = edges[:-2], edges[1:-1], edges[2:]
    bins = np.linspace(0, SAMPLE_RATE / 2, WINDOW // 2 + 1)[:, None]
    triangles = np.minimum((bins - low) / (peak - low), (high - bins) / (high - peak)).clip(0)
    return (triangles * 2 / (high - low)).astype(np.float32)
