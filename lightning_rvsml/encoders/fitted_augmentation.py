"""Augmentation that changes a feature no more than it varies within the classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from lightning_rvsml.core.devices import sent_like
from lightning_rvsml.core.seeding import seeded
from lightning_rvsml.core.sequence_set import SequenceSet
from lightning_rvsml.core.sequences import Sequences
from lightning_rvsml.encoders.augmentation import Augmentation, jittered
from lightning_rvsml.encoders.timeline import Timeline, resampled

_LEAST_SPREAD = 0.01  # keeps the log of a still feature finite
_TOLERATED_RETIMING = 6.0  # how many times more than the classes vary a retiming may change them
_SAMPLED, _SAMPLED_LENGTH = 512, 32  # the sequences and frames on which that is measured


@dataclass(frozen=True)
class FittedAugmentation:
    """An `Augmentation` with its own offset and scale for each feature."""

    move: Callable[[Sequences], Sequences]
    offset: Tensor
    scale: Tensor

    def jitter(self, normalized: Sequences) -> Sequences:
        offset, scale = (sent_like(one, normalized.frames) for one in (self.offset, self.scale))
        return jittered(normalized, offset, scale)


def fitted(
    settings: Augmentation, train: SequenceSet, normalize: Callable[[Sequences], Sequences]
) -> Augmentation | FittedAugmentation:
    """The settings themselves, unless they ask to be fitted and some class has two sequences."""
    if not settings.fit_to_data or train.labels.bincount().max() < 2:
        return settings
    values = torch.cat([_levels_and_gains(normalize(b.sequences)) for b in train.batches()])
    levels, gains = _variances_within_classes(values, train.labels).sqrt().chunk(2)
    share = _retiming_share(settings, train.thinned(_SAMPLED, 0), normalize)
    move = replace(settings, warp=share * settings.warp, crop=share * settings.crop).move
    return FittedAugmentation(
        move, levels.clamp_max(settings.offset), gains.clamp_max(settings.scale)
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


def _variances_within_classes(values: Tensor, labels: Tensor) -> Tensor:
    """Pool the variances of (sequences, values) within the classes. Without repeats, give NaN."""
    counts = labels.bincount()
    sums = values.new_zeros(len(counts), values.shape[1]).index_add_(0, labels, values)
    residuals = values - sums[labels] / counts[labels, None]
    return residuals.square().sum(0) / (len(labels) - int(counts.count_nonzero()))


def _retiming_share(
    settings: Augmentation, sample: SequenceSet, normalize: Callable[[Sequences], Sequences]
) -> float:
    """Find the share of the warp and the crop that the data bears.

    Spectra are alike point by point, so that the slightest shift hides how their classes differ.
    """
    retime = Augmentation(warp=settings.warp, crop=settings.crop).move
    with seeded(0, gpu=False):  # the same on all ranks
        pairs = [(batch.sequences, retime(batch.sequences)) for batch in sample.batches()]
    before, after = (
        torch.cat(
            [resampled(normalize(one), _SAMPLED_LENGTH).flatten(1).cpu().float() for one in side]
        )
        for side in zip(*pairs, strict=True)
    )
    tolerated = _TOLERATED_RETIMING**2 * _variances_within_classes(before, sample.labels).mean()
    return float((tolerated / (after - before).square().mean()).nan_to_num(1.0).clamp_max(1.0))
