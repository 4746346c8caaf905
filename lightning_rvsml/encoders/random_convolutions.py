"""Fixed random convolutions, pooled over the stages of a sequence.

The idea is Rocket's (Dempster, Petitjean and Webb, 2020). Thresholds drawn from the responses
are MiniRocket's, differences as a second input MultiRocket's, and competing kernels Hydra's.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, normalize

from lightning_rvsml.core.sequences import Sequences, tracing
from lightning_rvsml.encoders.timeline import timeline_of
from lightning_rvsml.measures.kernels.convolutions import POOLINGS, RIVALS, pooled_convolutions

TAPS = np.arange(-4, 5)
_DILATIONS = 7
FAMILIES = ("centered", "uncentered", "smooth", "slopes")
_GROUPS = _DILATIONS * len(FAMILIES)
_MOST_CHANNELS = 16  # that one group of kernels sees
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
        """Count the numbers that describe a sequence."""
        return (1 + stages) * _GROUPS * POOLINGS * _group_width(kernels)

    def draw(self, sample: Sequences, random: torch.Generator) -> None:
        """Draw new kernels, with scales and thresholds that suit the sequences of `sample`."""
        _, features, channels = self.mixes.shape
        width, frames = self.weights.shape[2], sample.frames.cpu().float()
        timeline = timeline_of(sample.with_frames(frames))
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
        """Give (sequences, 1 + stages, groups x poolings, kernels), the whole sequence first."""
        sequences = sequences.to(
            self.weights.device, torch.promote_types(self.weights.dtype, torch.float32)
        )
        frames = sequences.frames
        if tracing.active:
            return self._described(sequences)
        if frames.is_cpu and not (frames.requires_grad and torch.is_grad_enabled()):
            return _descriptors(*self._pool_compiled(sequences))
        order = sequences.lengths.argsort(descending=True, stable=True)
        lengths, parts, start = sequences.lengths[order].tolist(), [], 0
        with torch.autocast(sequences.frames.device.type, enabled=False):
            while start < len(order):  # sequences of about one length need little padding
                stop = start + max(1, _FRAMES_AT_ONCE // max(lengths[start], self.stages))
                parts.append(self._described(sequences[order[start:stop]]))
                start = stop
        return torch.cat(parts)[order.argsort().to(sequences.frames.device)]

    def _described(self, sequences: Sequences) -> Tensor:
        frames, stages = sequences.frames, _Stages(sequences, self.stages)
        slopes = timeline_of(sequences).around(frames, [1]) - frames
        signals = [slopes if family == "slopes" else frames for family in FAMILIES]
        pool = self._pool_at_once if tracing.active else self._pool_in_turn
        return _descriptors(*(one.unflatten(0, (len(sequences), -1)) for one in pool(signals, stages)))

    def _pool_compiled(self, sequences: Sequences) -> Sequence[Tensor]:
        """Give each pooling's (sequences, stages, groups, kernels), from the Cython kernel."""
        frames = sequences.frames.detach()
        slopes = timeline_of(sequences).around(frames, [1]) - frames
        mixes, weights, thresholds = (
            tensor.to(frames) for tensor in (self.mixes, self.weights, self.thresholds)
        )
        sloped = torch.tensor([family == "slopes" for family in FAMILIES] * _DILATIONS)
        sloped = sloped[:, None, None]
        pooled = pooled_convolutions(
            torch.cat([frames, slopes], 1).numpy(),
            sequences.lengths.numpy(),
            dilations=self.dilations,
            mixes=torch.cat([mixes * ~sloped, mixes * sloped], 1).numpy(),
            weights=weights.numpy(),
            offsets=_step_offsets(thresholds).numpy(),
            steepness=STEEPNESS,
            stages=self.stages,
        )
        return torch.from_numpy(pooled).unbind(2)

    def _pool_in_turn(self, signals: list[Tensor], stages: "_Stages") -> list[Tensor]:
        """Pool one group after another, which keeps its responses in cache.

        Takes each family's (frames, features), and gives each pooling's (stages, groups, kernels).
        """
        mixes, weights, thresholds = (
            tensor.to(signals[0]) for tensor in (self.mixes, self.weights, self.thresholds)
        )
        offsets, pooled = _step_offsets(thresholds), []
        for group in range(_GROUPS):
            family = group % len(FAMILIES)
            if family == 0:
                rows = stages.rows(self._dilation(group)).flatten()
            taps = (signals[family] @ mixes[group]).index_select(0, rows).view(*stages.shape, -1)
            pooled.append(_pooled(taps @ weights[group], offsets[group], stages))
        return [torch.stack(groups, 1) for groups in zip(*pooled, strict=True)]

    def _pool_at_once(self, signals: list[Tensor], stages: "_Stages") -> list[Tensor]:
        """Do as `_pool_in_turn` for all groups together, which is far quicker to trace."""
        mixed = torch.stack(signals).repeat(_DILATIONS, 1, 1) @ self.mixes
        dilations = torch.tensor([self._dilation(group) for group in range(_GROUPS)])
        starts = torch.arange(_GROUPS) * mixed.shape[1]
        rows = stages.rows(dilations.view(-1, 1, 1, 1)) + starts.view(-1, 1, 1, 1)
        taps = embedding(rows, mixed.flatten(0, 1)).flatten(3)
        offsets = _step_offsets(self.thresholds)[:, None, None]
        pooled = _pooled(taps @ self.weights[:, None], offsets, stages)
        return [groups.transpose(0, 1) for groups in pooled]

    def _dilation(self, group: int) -> int:
        return self.dilations[group // len(FAMILIES)]


class _Stages:
    """The equal stages of all sequences as the rows of a table, with a frame in each cell.

    A short stage is filled up with its last frame, and no stage is empty.
    """

    def __init__(self, sequences: Sequences, count: int) -> None:
        frames, lengths = sequences.frames, sequences.lengths[:, None, None]
        longest = frames.shape[0] if len(sequences) == 1 else int(lengths.max())
        cells, stages = torch.arange((longest + count - 1) // count), torch.arange(count)[:, None]
        starts = lengths * stages // count
        sizes = (lengths * (stages + 1) // count - starts).clamp_min(1)
        self.shape, self._device = (len(sequences) * count, cells.shape[0]), frames.device
        self._first = sequences.offsets[:-1].view(-1, 1, 1, 1)
        self._last = sequences.offsets[1:].view(-1, 1, 1, 1) - 1
        self._centers = (starts + cells.minimum(sizes - 1))[..., None] + self._first
        self._shares = ((cells < sizes).to(frames.dtype) / sizes).flatten(0, 1)[:, None].to(frames)

    def rows(self, dilation: Tensor | int) -> Tensor:
        """Find the frame under each tap, (sequences, stages, cells, taps). Edge frames repeat."""
        rows = self._centers + dilation * torch.tensor(TAPS.tolist())
        return rows.clamp(self._first, self._last).to(self._device)

    def means(self, cells: Tensor) -> Tensor:
        """Average (..., stages, cells, kernels) over the real cells of each stage."""
        return (self._shares @ cells).squeeze(-2)


def _descriptors(shares: Tensor, wins: Tensor, peaks: Tensor) -> Tensor:
    """Join the poolings, each (sequences, stages, groups, kernels), and add the whole sequence."""
    whole = [shares.mean(1, True), wins.mean(1, True), peaks.amax(1, True)]
    shares, wins, peaks = (
        torch.cat(parts, 1) for parts in zip(whole, (shares, wins, peaks), strict=True)
    )
    # Relative wins and compressed peaks keep loud sequences from drowning quiet ones.
    wins = wins / (wins.mean(3, keepdim=True) + SILENCE)
    return torch.cat([shares, (wins + 1e-3).sqrt(), (3 * peaks).asinh()], 2)


def _step_offsets(thresholds: Tensor) -> Tensor:
    """Place each kernel's steep step just above its threshold."""
    return -STEEPNESS * thresholds - 0.1


def _pooled(responses: Tensor, offsets: Tensor, stages: _Stages) -> list[Tensor]:
    """Pool (..., stages, cells, kernels) into shares above the thresholds, wins and peaks."""
    above = torch.add(offsets, responses, alpha=STEEPNESS).clamp_(0, 1)
    return [stages.means(above), stages.means(_winners(responses)), responses.amax(-2)]


def _group_width(kernels: int) -> int:
    return RIVALS * math.ceil(kernels / _GROUPS / RIVALS)


def _winners(responses: Tensor) -> Tensor:
    """Keep the size of each response that is the highest among its rivals, and zero the rest."""
    rivals = responses.unflatten(-1, (RIVALS, -1))
    highest = rivals.amax(-2, keepdim=True)
    if tracing.active:  # the exporter would drop the conversion that `out` makes
        return ((rivals >= highest).to(rivals.dtype) * highest.abs()).flatten(-2)
    wins = torch.ge(rivals, highest, out=torch.empty_like(rivals))
    return wins.mul_(highest.abs()).flatten(-2)


def _spread(values: Tensor, axis: int | None) -> Tensor:
    """Compute the standard deviation, or 1 where there is next to none."""
    deviation = values.std(axis, correction=0)
    return deviation.where(deviation > 1e-5 * values.abs().max(), 1.0)


def _random_mixes(features: int, channels: int, random: torch.Generator) -> Tensor:
    """Deal the features out to the channels, (groups, features, channels), so all are seen."""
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
    """Draw (taps x channels, count) kernels, each of length 1 and on a few channels."""
    weights = torch.randn(count, len(TAPS), channels, generator=random)
    if family == "smooth":
        weights = weights.cumsum(1)
    if family != "uncentered":  # only uncentered kernels see the level of a signal
        weights -= weights.mean(1, keepdim=True)
    used = ((min(channels, 9) + 1) ** torch.rand(count, 1, generator=random)).long()
    chosen = torch.rand(count, channels, generator=random).argsort(1) < used
    return normalize((weights * chosen[:, None]).flatten(1)).T
