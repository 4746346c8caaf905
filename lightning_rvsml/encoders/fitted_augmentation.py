"""Augmentation that changes a feature no more than it varies within the classes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.augmentation import Augmentation, jittered
from lightning_rvsml.encoders.timeline import Timeline

_LEAST_SPREAD = 0.01  # keeps the log of a still feature finite


@dataclass(frozen=True)
class FittedAugmentation:
    """An `Augmentation` with its own offset and scale for each feature."""

    move: Callable[[Sequences], Sequences]
    offset: Tensor
    scale: Tensor

    def jitter(self, normalized: Sequences) -> Sequences:
        offset, scale = (limits.to(normalized.frames) for limits in (self.offset, self.scale))
        return jittered(normalized, offset, scale)


def fitted(
    settings: Augmentation, train: SequenceSet, normalize: Callable[[Sequences], Sequences]
) -> Augmentation | FittedAugmentation:
    """The settings themselves, unless they ask to be fitted and some class has two sequences."""
    counts = train.labels.bincount()
    repeats = len(train) - int(counts.count_nonzero())
    if not settings.fit_to_data or not repeats:
        return settings
    values = torch.cat([_levels_and_gains(normalize(b.sequences)) for b in train.batches()])
    sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, train.labels, values)
    residuals = values - sums[train.labels] / counts[train.labels, None]
    levels, gains = (residuals.square().sum(0) / repeats).sqrt().chunk(2)
    return FittedAugmentation(
        settings.move, levels.clamp_max(settings.offset), gains.clamp_max(settings.scale)
    )


def for_raw_frames(settings: Augmentation) -> FittedAugmentation:
    """Without the offset and the scale, which count in standard deviations."""
    return FittedAugmentation(partial(settings.move, zeros_are_absent=True), *torch.zeros(2))


def _levels_and_gains(sequences: Sequences) -> Tensor:
    """Each sequence's mean of every feature, and then the log of its deviation."""
    frames = sequences.frames.cpu().float()
    timeline = Timeline(sequences.lengths.numpy(), frames.device)
    means = timeline.means(frames)
    deviations = timeline.means((frames - timeline.spread(means)).square()).sqrt()
    return torch.cat([means, (deviations + _LEAST_SPREAD).log()], 1)
