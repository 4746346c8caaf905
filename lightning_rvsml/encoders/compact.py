"""Encodings of many classes in their true rank, which the last hidden layer bounds."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.padded import PaddedEncoder
from lightning_rvsml.encoders.temporal import TemporalEncoder
from lightning_rvsml.encoders.windowed import WindowedEncoder

# By exact type: a subclass may do more after its last layer than scale frames to length 1.
_LAST_LAYER: dict[type, Callable[[Any], nn.Linear]] = {
    MLPEncoder: lambda encoder: encoder.layers[-1],
    WindowedEncoder: lambda encoder: encoder.layers[-1],
    TemporalEncoder: lambda encoder: encoder.head[-1],
    PaddedEncoder: lambda encoder: encoder.head,
}


def compact(weight: Tensor) -> Tensor:
    """A factor of W W^T with at most as many columns as rows: the same distances for less work."""
    if weight.shape[1] <= weight.shape[0]:
        return weight
    return torch.linalg.qr(weight.detach().cpu().double().T, mode="r").R.T.to(weight)


def compact_encoder(encoder: Encoder) -> Encoder:
    """A copy in eval mode with the same distances in far fewer outputs, or else the encoder."""
    if type(encoder) not in _LAST_LAYER:
        return encoder
    last = _LAST_LAYER[type(encoder)](encoder)
    if last.out_features <= 2 * last.in_features:
        return encoder
    factor = compact(torch.cat([last.weight.T, last.bias[None]]).detach())
    small = nn.Linear(last.in_features, factor.shape[1], device="meta")
    small.weight, small.bias = (
        nn.Parameter(t.contiguous(), False) for t in (factor[:-1].T, factor[-1])
    )
    # The weights are shared, not copied.
    shared: dict[int, Any] = {id(t): t for t in [*encoder.parameters(), *encoder.buffers()]}
    return deepcopy(encoder, shared | {id(last): small}).eval()
