"""Fixed random convolutions, which describe a sequence of any length by a fixed count of numbers.

The idea is Rocket's (Dempster, Petitjean and Webb, 2020). Thresholds drawn from the responses
are MiniRocket's, differences as a second input MultiRocket's, and competing kernels Hydra's.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.mixing import random_mixes, spread
from lightning_rvsml.encoders.pooled_convolutions import (
    DILATIONS,
    GROUPS,
    TAPS,
    PooledConvolutions,
    group_width,
    unit_windows,
)

_SAMPLED_WINDOWS = 1024  # from which scales and thresholds are drawn
_SILENCE = 1e-4  # of the responses' deviation; keeps rounding in a still stage from counting


class RandomConvolutions(PooledConvolutions):
    """Pools a sequence as a whole, and in each of its equal stages. Call `draw` first.

    Each dilation has four groups of kernels: centred, uncentred, smooth, and on the slopes.
    """

    sloped = (False, False, False, True)

    def __init__(self, features: int, typical_length: int, kernels: int, stages: int) -> None:
        dilations = _dilations(typical_length, DILATIONS - 1)
        super().__init__(features, min(features, 16), group_width(kernels), dilations, stages)

    def draw(self, sample: Sequences, random: torch.Generator) -> None:
        """Draw new kernels, with scales and thresholds that suit the sequences of `sample`."""
        mixes = random_mixes(self.mixes.shape, random)
        windows = self.sampled_windows(sample, mixes, _SAMPLED_WINDOWS, random)
        scales = spread(windows[:, :, len(TAPS) // 2], [1])
        weights = _random_kernels(self.weights.shape, [2], [1], random)
        responses = (windows / scales[:, None]).flatten(2) @ weights
        unit = spread(responses, [1, 2])
        rows = torch.randint(_SAMPLED_WINDOWS, (GROUPS, 1, weights.shape[2]), generator=random)
        self.mixes.copy_(mixes / scales)
        self.weights.copy_(weights / unit)
        self.thresholds.copy_((responses.gather(1, rows) / unit)[:, 0])

    def forward(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        """Describe the whole sequences and their stages, each as (sequences, rows, kernels)."""
        stages = self.pool(sequences)
        whole = torch.cat([stages[:, :, :2].mean(1, True), stages[:, :, 2:].amax(1, True)], 2)
        return _compressed(whole), _compressed(stages)


class RandomShapes(PooledConvolutions):
    """Correlates each window with random shapes, whatever its level and size. Call `draw` first.

    The peak is a shapelet's best match, and the wins count words of an alphabet of eight shapes.
    The shapes are not cut from the data: that scores no better, and would store recordings.
    """

    floor = 0.01  # of a channel's deviation; a stiller window has no shape

    def __init__(self, features: int, typical_length: int, kernels: int) -> None:
        dilations = _dilations(typical_length, DILATIONS)
        super().__init__(features, min(features, 4), group_width(kernels), dilations, 1)

    def draw(self, sample: Sequences, random: torch.Generator) -> None:
        """Draw new shapes, with thresholds that about a seventh of the windows of `sample` pass."""
        mixes = random_mixes(self.mixes.shape, random)
        windows = self.sampled_windows(sample, mixes, _SAMPLED_WINDOWS, random)
        scales = spread(windows[:, :, len(TAPS) // 2], [1])
        weights = _random_kernels(self.weights.shape, [1, 3], [], random, sparse=False)
        responses = unit_windows(windows / scales[:, None], self.floor).flatten(2) @ weights
        rows = torch.randint(_SAMPLED_WINDOWS, (GROUPS, 6, weights.shape[2]), generator=random)
        self.mixes.copy_(mixes / scales)
        self.weights.copy_(weights)
        self.thresholds.copy_(responses.gather(1, rows).amax(1))

    def forward(self, sequences: Sequences) -> Tensor:
        """Describe the sequences as (sequences, rows, kernels)."""
        shares, wins, peaks = self.pool(sequences)[:, 0].unbind(1)
        return (torch.cat([shares, wins, (1 - peaks).clamp_min(0)], 1) + 1e-3).sqrt()


def _dilations(typical_length: int, spanning: int) -> list[int]:
    """Space the dilations so that the one at the place `spanning` spans a typical sequence."""
    widest = max(1.0, (typical_length - 1) / (len(TAPS) - 1))
    return [int(widest ** (i / spanning)) for i in range(DILATIONS)]


def _compressed(pooled: Tensor) -> Tensor:
    """Make wins relative and compress peaks, so that loud sequences do not drown quiet ones."""
    shares, wins, peaks = pooled.unbind(2)
    wins = (wins / (wins.mean(3, keepdim=True) + _SILENCE)).add_(1e-3).sqrt_()
    # This is asinh(3 * peaks), which torch computes one value at a time.
    sizes = (3 * peaks).abs_().clamp_(max=1e18)
    peaks = (sizes.square().add_(1).sqrt_() + sizes).log_() * peaks.sign()
    return torch.stack([shares, wins, peaks], 2).flatten(1, 3)


def _random_kernels(
    shape: torch.Size,
    smooth: list[int],
    uncentered: list[int],
    random: torch.Generator,
    sparse: bool = True,
) -> Tensor:
    """Draw (groups, taps x channels, kernels) of length 1, if `sparse` each on a few channels.

    `smooth` and `uncentered` list places among a dilation's groups. Only uncentred kernels see the
    level of a signal.
    """
    channels, count = shape[1] // len(TAPS), shape[2]
    weights = torch.randn(
        DILATIONS, GROUPS // DILATIONS, len(TAPS), channels, count, generator=random
    )
    weights[:, smooth] = weights[:, smooth].cumsum(2)
    levels = weights.mean(2, keepdim=True)
    levels[:, uncentered] = 0
    weights = (weights - levels).flatten(0, 1)
    if sparse:
        used = ((min(channels, 9) + 1) ** torch.rand(GROUPS, 1, 1, count, generator=random)).long()
        weights *= torch.rand(GROUPS, 1, channels, count, generator=random).argsort(2) < used
    return normalize(weights.flatten(1, 2))
