"""Random mixes, through which fixed descriptors see frames of any width at a bounded cost."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor


def random_mixes(shape: Sequence[int], random: torch.Generator) -> Tensor:
    """Deal the features out to the channels of (groups, features, channels), so all are seen."""
    groups, features, channels = shape
    if features == channels:
        return torch.eye(features).expand(groups, -1, -1)
    slots = groups * channels
    dealt = slots * math.ceil(features / slots)
    decks = [torch.randperm(features, generator=random) for _ in range(math.ceil(dealt / features))]
    mixes = torch.zeros(features, slots)
    signs = torch.randint(2, (dealt,), generator=random) * 2.0 - 1
    mixes[torch.cat(decks)[:dealt], torch.arange(dealt) % slots] = signs
    return mixes.unflatten(1, (groups, channels)).transpose(0, 1)


def spread(values: Tensor, axes: list[int]) -> Tensor:
    """Compute the deviation over `axes` of (groups, ...) values, or 1 if there is next to none."""
    deviation = (values - values.mean(axes, keepdim=True)).square_().mean(axes, keepdim=True).sqrt()
    largest = values.abs().amax(list(range(1, values.ndim)), keepdim=True)
    return deviation.where(deviation > 1e-5 * largest, 1.0)
