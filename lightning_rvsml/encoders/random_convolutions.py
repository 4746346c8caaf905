"""Fixed random convolutions, pooled over the stages of a sequence.

The idea is Rocket's (Dempster, Petitjean and Webb, 2020). Thresholds drawn from the responses
are MiniRocket's, differences as a second input MultiRocket's, and competing kernels Hydra's.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.timeline import Timeline

TAPS = np.arange(-4, 5)
_DILATIONS = 7
FAMILIES = ("centered", "uncentered", "smooth", "slopes")
_GROUPS = _DILATIONS * len(FAMILIES)
RIVALS = 8  # kernels that compete for each frame
_MOST_CHANNELS = 16  # that one group of kernels sees
_POOLINGS = 3
STEEPNESS = 1000.0  # of the step at a threshold; a true step would let rounding decide
SILENCE = 1e-4  # of the responses' deviation; keeps rounding in a still stage from counting
_FRAMES_AT_ONCE = 2048  # keeps a group's responses in cache


class RandomConvolutions(nn.Module):
    """Describes a sequence of any length by `size` numbers. Call `draw` first.

    Kernels come in groups, one for each dilation and family. Each kernel is pooled in three ways,
    over the whole sequence and over each of its equal stages.
    """

    mixes: Tensor  # (groups, features, channels)
    weights: Tensor  # (groups, taps x channels, kernels)
    thresholds: Tensor  # (groups, kernels)

    def __init__(self, features: int, typical_length: int, kernels: int, stages: int) -> None:
        super().__init__()
        channels = min(features, _MOST_CHANNELS)
        width = _group_width(kernels)
        widest = max(1.0, (typical_length - 1) / (len(TAPS) - 1))
        self.dilations = [int(widest ** (i / (_DILATIONS - 1))) for i in range(_DILATIONS)]
        self.stages = stages
        self.register_buffer("mixes", torch.zeros(_GROUPS, features, channels))
        self.register_buffer("weights", torch.zeros(_GROUPS, len(TAPS) * channels, width))
        self.register_buffer("thresholds", torch.zeros(_GROUPS, width))

    @staticmethod
    def size(kernels: int, stages: int) -> int:
        return (1 + stages) * _GROUPS * _POOLINGS * _group_width(kernels)

    def draw(self, sample: Sequences, random: torch.Generator) -> None:
        """New kernels, with scales and thresholds that suit these sequences."""
        _, features, channels = self.mixes.shape
        width, frames = self.weights.shape[2], sample.frames.cpu().float()
        timeline = Timeline(sample.lengths.numpy(), frames.device)
        slopes = timeline.around(frames, [1]) - frames
        mixes = _random_mixes(features, channels, random)
        for group, mix in enumerate(mixes):
            family, dilation = FAMILIES[group % len(FAMILIES)], self._dilation(group)
            signal = slopes if family == "slopes" else frames
            mix = mix / _spread(signal @ mix, 0)
            weights = _random_kernels(family, channels, width, random)
            responses = timeline.around(signal @ mix, (dilation * TAPS).tolist()) @ weights
            unit = _spread(responses, None)
            rows = torch.randint(len(responses), (1, width), generator=random)
            self.mixes[group], self.weights[group] = mix, weights / unit
            self.thresholds[group] = responses.gather(0, rows)[0] / unit

    def forward(self, sequences: Sequences) -> Tensor:
        """(sequences, 1 + stages, groups x poolings, kernels), the whole sequence first."""
        sequences = sequences.to(
            self.weights.device, torch.promote_types(self.weights.dtype, torch.float32)
        )
        order = sequences.lengths.argsort(descending=True, stable=True)
        lengths, parts, start = sequences.lengths[order].tolist(), [], 0
        with torch.autocast(sequences.frames.device.type, enabled=False):
            while start < len(order):  # sequences of about one length need little padding
                stop = start + max(1, _FRAMES_AT_ONCE // max(lengths[start], self.stages))
                parts.append(self._pooled(sequences[order[start:stop]]))
                start = stop
        return torch.cat(parts)[order.argsort().to(sequences.frames.device)]

    def _pooled(self, sequences: Sequences) -> Tensor:
        frames, stages = sequences.frames, _Stages(sequences, self.stages)
        slopes = Timeline(sequences.lengths.numpy(), frames.device).around(frames, [1]) - frames
        mixes, weights, thresholds = (
            tensor.to(frames) for tensor in (self.mixes, self.weights, self.thresholds)
        )
        steps, pooled = -STEEPNESS * thresholds - 0.1, []
        for group in range(_GROUPS):
            family = FAMILIES[group % len(FAMILIES)]
            if family == FAMILIES[0]:
                rows = stages.rows(self._dilation(group))
            signal = (slopes if family == "slopes" else frames) @ mixes[group]
            taps = signal.index_select(0, rows).view(*stages.shape, -1)
            responses = taps @ weights[group]
            above = torch.add(steps[group], responses, alpha=STEEPNESS).clamp_(0, 1)
            pooled += [stages.means(above), stages.means(_winners(responses)), responses.amax(1)]
        shares, wins, peaks = (
            torch.stack(pooled[kind::_POOLINGS], 1).unflatten(0, (len(sequences), -1))
            for kind in range(_POOLINGS)
        )
        whole = [shares.mean(1, True), wins.mean(1, True), peaks.amax(1, True)]
        shares, wins, peaks = map(_after, whole, (shares, wins, peaks))
        # Relative wins and compressed peaks keep loud sequences from drowning quiet ones.
        wins = wins / (wins.mean(3, keepdim=True) + SILENCE)
        return torch.cat([shares, (wins + 1e-3).sqrt(), (3 * peaks).asinh()], 2)

    def _dilation(self, group: int) -> int:
        return self.dilations[group // len(FAMILIES)]


class _Stages:
    """Equal stages as the rows of a table, filled up with their last frames. None is empty."""

    def __init__(self, sequences: Sequences, count: int) -> None:
        offsets, lengths = sequences.offsets.numpy(), sequences.lengths.numpy()
        edges = lengths[:, None] * np.arange(count + 1) // count
        starts = (offsets[:-1, None] + edges[:, :-1]).reshape(-1, 1)
        sizes = np.maximum(np.diff(edges), 1).reshape(-1, 1)
        steps = np.arange(sizes.max())
        self.shape, self._device = (len(starts), len(steps)), sequences.frames.device
        self._centers = (starts + np.minimum(steps, sizes - 1))[:, :, None]
        self._first = offsets[:-1].repeat(count)[:, None, None]
        self._last = offsets[1:].repeat(count)[:, None, None] - 1
        shares = torch.from_numpy((steps < sizes) / sizes)[:, None]
        self._shares = shares.to(sequences.frames.dtype).to(self._device)

    def rows(self, dilation: int) -> Tensor:
        """The frame under each tap of a kernel at each cell. Edge frames are repeated."""
        rows = np.maximum(np.minimum(self._centers + dilation * TAPS, self._last), self._first)
        return torch.from_numpy(rows.ravel()).to(self._device)

    def means(self, cells: Tensor) -> Tensor:
        return (self._shares @ cells)[:, 0]


def _group_width(kernels: int) -> int:
    return RIVALS * math.ceil(kernels / _GROUPS / RIVALS)


def _after(whole: Tensor, stages: Tensor) -> Tensor:
    return torch.cat([whole, stages], 1)


def _winners(responses: Tensor) -> Tensor:
    """The size of each response that is the highest among its rivals, and else 0."""
    rivals = responses.unflatten(2, (RIVALS, -1))
    highest = rivals.amax(2, keepdim=True)
    wins = torch.ge(rivals, highest, out=torch.empty_like(rivals))
    return wins.mul_(highest.abs()).flatten(2)


def _spread(values: Tensor, axis: int | None) -> Tensor:
    """The deviation, or 1 where there is next to none."""
    deviation = values.std(axis, correction=0)
    return deviation.where(deviation > 1e-5 * values.abs().max(), 1.0)


def _random_mixes(features: int, channels: int, random: torch.Generator) -> Tensor:
    """Wide frames are dealt out to the groups' channels, so that every feature is seen."""
    if features == channels:
        return torch.eye(features).expand(_GROUPS, -1, -1)
    slots = _GROUPS * channels
    dealt = slots * math.ceil(features / slots)
    decks = [torch.randperm(features, generator=random) for _ in range(math.ceil(dealt / features))]
    mixes = torch.zeros(features, slots)
    signs = torch.randint(2, (dealt,), generator=random) * 2.0 - 1
    mixes[torch.cat(decks)[:dealt], torch.arange(dealt) % slots] = signs
    return mixes.unflatten(1, (_GROUPS, channels)).transpose(0, 1)


def _random_kernels(family: str, channels: int, count: int, random: torch.Generator) -> Tensor:
    """(taps x channels, count), each of length 1 and on a few channels."""
    weights = torch.randn(count, len(TAPS), channels, generator=random)
    if family == "smooth":
        weights = weights.cumsum(1)
    if family != "uncentered":  # only those see the level of a signal
        weights -= weights.mean(1, keepdim=True)
    used = ((min(channels, 9) + 1) ** torch.rand(count, 1, generator=random)).long()
    chosen = torch.rand(count, channels, generator=random).argsort(1) < used
    return normalize((weights * chosen[:, None]).flatten(1)).T
