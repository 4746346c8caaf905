"""Groups of fixed, dilated convolutions, pooled over the stages of a sequence.

On the CPU a compiled kernel does the work. The torch form here is its reference, and serves other
devices, gradients and export.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from lightning_rvsml.core.sequences import Sequences, tracing
from lightning_rvsml.encoders.timeline import timeline_of
from lightning_rvsml.measures.kernels.convolutions import RIVALS, pooled_convolutions

TAPS = range(-4, 5)
DILATIONS = 7
GROUPS = 4 * DILATIONS
_STEEPNESS = 1000.0  # of the step at a threshold; a true step would let rounding decide
_FRAMES_AT_ONCE = 8192  # in the torch form, which holds all their responses


class PooledConvolutions(nn.Module):
    """Pools each kernel in three ways: its share above a threshold, its wins, and its peak.

    A win is the size of a response that is the highest among eight rivals. The groups of kernels
    fall into equal runs, one for each dilation. A subclass fills the buffers.

    Args:
        features: The values in a frame.
        channels: How many mixes of the features a group sees.
        width: The kernels in a group, a multiple of eight.
        dilations: The distance between taps, for each run.
        stages: Into how many equal parts a sequence is cut.
    """

    sloped: tuple[bool, ...] = (False,) * 4
    """Which groups of a run see the differences to the next frame, in place of the frames."""

    floor = 0.0
    """If above 0, responses are divided by the `hypot` of this and their centred window's norm."""

    mixes: Tensor  # (groups, features, channels)
    weights: Tensor  # (groups, taps x channels, kernels)
    thresholds: Tensor  # (groups, kernels)

    def __init__(
        self, features: int, channels: int, width: int, dilations: list[int], stages: int
    ) -> None:
        super().__init__()
        self.dilations, self.stages = dilations, stages
        self.register_buffer("mixes", torch.zeros(GROUPS, features, channels))
        self.register_buffer("weights", torch.zeros(GROUPS, len(TAPS) * channels, width))
        self.register_buffer("thresholds", torch.zeros(GROUPS, width))

    def pool(self, sequences: Sequences) -> Tensor:
        """Give (sequences, stages, poolings, groups, kernels), in the precision of `sequences`."""
        frames = sequences.frames
        if tracing.active:
            return self._pool_in_torch(sequences)
        if frames.is_cpu and not frames.requires_grad:
            return self._pool_compiled(sequences)
        order = sequences.lengths.argsort(descending=True, stable=True)
        lengths, parts, start = sequences.lengths[order].tolist(), [], 0
        while start < len(order):  # sequences of about one length need little padding
            stop = start + max(1, _FRAMES_AT_ONCE // max(lengths[start], self.stages))
            parts.append(self._pool_in_torch(sequences[order[start:stop]]))
            start = stop
        return torch.cat(parts)[order.argsort().to(frames.device)]

    def sampled_windows(
        self, sample: Sequences, mixes: Tensor, count: int, random: torch.Generator
    ) -> Tensor:
        """Gather what the kernels would see at random frames, (groups, count, taps, channels)."""
        frames, mixes = self._signals(sample.to("cpu", torch.float32), mixes)
        centers = torch.randint(len(frames), (count, 1), generator=random)
        owners = torch.bucketize(centers, sample.offsets, right=True)
        first, last = sample.offsets[owners - 1], sample.offsets[owners] - 1
        rows = (centers + self._reach()[:, None]).clamp(first, last)
        return torch.stack(
            [embedding(at, frames @ mix) for at, mix in zip(rows, mixes, strict=True)]
        )

    def _reach(self) -> Tensor:
        """Give each group's (groups, taps) distances from the middle frame."""
        by_group = [dilation for dilation in self.dilations for _ in self.sloped]
        return torch.tensor([[dilation * tap for tap in TAPS] for dilation in by_group])

    def _signals(self, sequences: Sequences, mixes: Tensor) -> tuple[Tensor, Tensor]:
        """Put any slopes beside the frames, and widen the mixes to pick either."""
        frames, mixes = sequences.frames, mixes.to(sequences.frames)
        if not any(self.sloped):
            return frames, mixes
        sloped = frames.new_tensor(self.sloped * DILATIONS)[:, None, None]
        frames = torch.cat([frames, timeline_of(sequences).around(frames, [1]) - frames], 1)
        return frames, torch.cat([mixes * (1 - sloped), mixes * sloped], 1)

    def _inputs(self, sequences: Sequences) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Give the signals, their mixes, the weights, and steps just above the thresholds."""
        frames, mixes = self._signals(sequences, self.mixes)
        offsets = -_STEEPNESS * self.thresholds.to(frames) - 0.1
        return frames, mixes, self.weights.to(frames), offsets

    def _pool_compiled(self, sequences: Sequences) -> Tensor:
        frames, mixes, weights, offsets = (
            tensor.contiguous().numpy() for tensor in self._inputs(sequences)
        )
        pooled = pooled_convolutions(
            frames,
            sequences.lengths.numpy(),
            dilations=self.dilations,
            mixes=mixes,
            weights=weights,
            offsets=offsets,
            steepness=_STEEPNESS,
            stages=self.stages,
            floor=self.floor,
        )
        return torch.from_numpy(pooled)

    def _pool_in_torch(self, sequences: Sequences) -> Tensor:
        frames, mixes, weights, offsets = self._inputs(sequences)
        stages, starts = _Stages(sequences, self.stages), torch.arange(GROUPS) * frames.shape[0]
        rows = stages.rows(self._reach().view(GROUPS, 1, 1, 1, -1)) + starts.view(-1, 1, 1, 1, 1)
        taps = embedding(rows.to(frames.device), (frames @ mixes).flatten(0, 1)).flatten(1, 2)
        if self.floor:
            taps = unit_windows(taps, self.floor)
        responses = taps.flatten(3) @ weights[:, None]  # (groups, all stages, cells, kernels)
        above = (offsets[:, None, None] + _STEEPNESS * responses).clamp(0, 1)
        pooled = [stages.means(above), stages.means(_wins(responses)), responses.amax(2)]
        return torch.stack(pooled).permute(2, 0, 1, 3).unflatten(0, (len(sequences), -1))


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
        self._first = sequences.offsets[:-1].view(-1, 1, 1, 1)
        self._last = sequences.offsets[1:].view(-1, 1, 1, 1) - 1
        self._centers = (starts + cells.minimum(sizes - 1))[..., None] + self._first
        self._shares = ((cells < sizes).to(frames.dtype) / sizes).flatten(0, 1)[:, None].to(frames)

    def rows(self, reach: Tensor) -> Tensor:
        """Find the frame under each tap, (..., sequences, stages, cells, taps). Edges repeat."""
        return (self._centers + reach).clamp(self._first, self._last)

    def means(self, cells: Tensor) -> Tensor:
        """Average (..., stages, cells, kernels) over the real cells of each stage."""
        return (self._shares @ cells).squeeze(-2)


def group_width(kernels: int) -> int:
    """Count the kernels of one group, when all groups together have at least `kernels`."""
    return RIVALS * math.ceil(kernels / GROUPS / RIVALS)


def unit_windows(windows: Tensor, floor: float) -> Tensor:
    """Centre each channel of (..., taps, channels) windows, and scale each window to length 1."""
    windows = windows - windows.mean(-2, keepdim=True)
    return windows / (windows.square().sum((-2, -1), keepdim=True) + floor**2).sqrt()


def _wins(responses: Tensor) -> Tensor:
    """Keep the size of each response that is the highest among its rivals, and zero the rest."""
    rivals = responses.unflatten(-1, (RIVALS, -1))
    highest = rivals.amax(-2, keepdim=True)
    return ((rivals >= highest).to(rivals.dtype) * highest.abs()).flatten(-2)
