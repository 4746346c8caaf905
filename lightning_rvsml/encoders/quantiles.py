"""Quantiles of intervals, which tell what values occur where. The idea is QUANT's.

QUANT (Dempster, Schmidt and Webb, 2024) gives them to trees. Here each passes a soft step at a
random threshold, so that a linear map can weigh them.
"""

import numpy as np
import torch
from torch import Tensor, nn

from lightning_rvsml.core.sequences import Sequences, tracing
from lightning_rvsml.encoders.mixing import random_mixes
from lightning_rvsml.encoders.timeline import resampled, timeline_of

LEVELS = 6  # of halved intervals
_SIGNALS = 4  # the values, their first and second differences, and their spectrum
_MOST_CHANNELS = 16
_SHORTEST, _LONGEST = 32, 2048  # frames after resampling
_STEEPNESS = 4.0  # of a step, per deviation of its quantile


class IntervalQuantiles(nn.Module):
    """Picks `count` quantiles from the intervals of each level. Call `draw` first.

    A sequence is resampled to a power of two near the typical length. The intervals of a level
    overlap by half. Every other quantile is taken relative to its interval's mean.
    """

    mixes: Tensor  # (features, channels)
    thresholds: Tensor  # (levels, count)
    gains: Tensor  # (levels, count)

    def __init__(self, features: int, typical_length: int, count: int) -> None:
        super().__init__()
        self.length = min(max(1 << (typical_length - 1).bit_length(), _SHORTEST), _LONGEST)
        self.register_buffer("mixes", torch.zeros(features, min(features, _MOST_CHANNELS)))
        self.register_buffer("thresholds", torch.zeros(LEVELS, count))
        self.register_buffer("gains", torch.zeros(LEVELS, count))

    def draw(self, sample: Sequences, random: torch.Generator) -> None:
        """Draw a step for each quantile, between its values in two sequences of `sample`."""
        self.mixes.copy_(random_mixes([1, *self.mixes.shape], random)[0])
        quantiles = self.quantiles(sample).cpu()
        rows = torch.randint(len(sample), (2, *self.gains.shape), generator=random)
        self.thresholds.copy_(quantiles.gather(0, rows).mean(0))
        deviations = (quantiles - quantiles.mean(0)).square_().mean(0).sqrt()
        # The floor keeps rounding from moving the step of a quantile that hardly varies.
        gains = _STEEPNESS / (deviations + 1e-4 * quantiles.abs().mean())
        self.gains.copy_(gains.clamp_max(torch.finfo(torch.float16).max))

    def forward(self, sequences: Sequences) -> Tensor:
        """Describe the sequences as (sequences, levels, count) values from -1 to 1."""
        return ((self.quantiles(sequences) - self.thresholds) * self.gains).clamp(-1, 1)

    def quantiles(self, sequences: Sequences) -> Tensor:
        """Give the (sequences, levels, count) quantiles themselves."""
        signals, found = self._signals(sequences), []
        relative = (torch.arange(self.gains.shape[1]) % 2).to(signals)
        for level in range(LEVELS):
            size, picks = self.length >> level, self.picks(level).to(signals.device)
            shifted = signals[:, :, size // 2 : self.length - size + size // 2]
            values = torch.cat([signals, shifted], 2) if level else signals
            values = _sorted(values.view(len(sequences), -1, size))
            means = values.mean(2).index_select(1, picks // size)
            found.append(values.flatten(1).index_select(1, picks) - relative * means)
        return torch.stack(found, 1)

    def picks(self, level: int) -> Tensor:
        """Spread (count,) places over a level's sorted values, by multiples of the golden ratio.

        They are no buffer, because averaging weights would round whole numbers down.
        """
        values = _SIGNALS * self.mixes.shape[1] * (2 * self.length - (self.length >> level))
        return torch.arange(self.gains.shape[1]) * 2654435769 % 2**32 * values // 2**32

    def _signals(self, sequences: Sequences) -> Tensor:
        """Give (sequences, signals x channels, length)."""
        frames = sequences.frames @ self.mixes.to(sequences.frames)
        far_back, back, ahead, far_ahead = (
            timeline_of(sequences).around(frames, [-2, -1, 1, 2]).chunk(4, 1)
        )
        slopes, bends = ahead + far_ahead - back - far_back, back + ahead - 2 * frames
        signals = resampled(
            sequences.with_frames(torch.cat([frames, slopes, bends], 1)), self.length
        )
        signals = signals.transpose(1, 2)
        values = signals[:, : frames.shape[1]]
        values = values - values.mean(2, keepdim=True)
        waves = torch.view_as_real(torch.fft.rfft(torch.cat([values, torch.zeros_like(values)], 2)))
        real, imaginary = waves[:, :, 1:].unbind(3)
        spectrum = ((real.square() + imaginary.square()) / self.length + 1e-30).sqrt()
        return torch.cat([signals, spectrum], 1)


def _sorted(values: Tensor) -> Tensor:
    """Sort along the last axis. NumPy does that many times faster than torch."""
    if tracing.active or not values.is_cpu or values.requires_grad:
        return values.sort().values
    return torch.from_numpy(np.sort(values.numpy()))
