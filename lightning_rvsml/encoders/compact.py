"""Encodings of many classes in their true rank, which the last hidden layer bounds."""

from copy import copy

import torch
from torch import Tensor, nn

from lightning_rvsml.encoders.base import Encoder
from lightning_rvsml.encoders.linear import LinearMap
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.padded import PaddedEncoder
from lightning_rvsml.encoders.pyramid import PyramidEncoder
from lightning_rvsml.encoders.skeleton import SkeletonEncoder
from lightning_rvsml.encoders.temporal import TemporalEncoder
from lightning_rvsml.encoders.windowed import WindowedEncoder

# By exact type: a subclass may do more after its last layer than scale frames to length 1.
_HEADS = {
    MLPEncoder: "layers",
    WindowedEncoder: "layers",
    TemporalEncoder: "head",
    PyramidEncoder: "head",
    PaddedEncoder: "head",
    SkeletonEncoder: "head",
}


def compact(weight: Tensor) -> Tensor:
    """A factor of W W^T with at most as many columns as rows: the same distances for less work."""
    return weight if weight.shape[1] <= weight.shape[0] else triangular_factor(weight)


def triangular_factor(weight: Tensor) -> Tensor:
    """The lower triangular L with L L^T = W W^T."""
    return torch.linalg.qr(weight.detach().cpu().double().T, mode="r").R.T.to(weight)


def compact_encoder(encoder: Encoder) -> Encoder:
    """A twin for eval mode with the same distances in far fewer outputs, or else the encoder."""
    if type(encoder) is LinearMap:
        return _compact_map(encoder.weight.detach())
    if (name := _HEADS.get(type(encoder))) is None:
        return encoder
    head = encoder.get_submodule(name)
    *hidden, last = head if type(head) is nn.Sequential else [head]
    hooked = any(
        vars(m)["_forward_hooks"] or vars(m)["_forward_pre_hooks"] for m in (encoder, head, last)
    )
    if (
        hooked
        or type(last) is not nn.Linear
        or last.bias is None
        or last.out_features <= 2 * last.in_features
    ):
        return encoder
    factor = compact(torch.cat([last.weight.T, last.bias[None]]).detach())
    small = nn.Linear(last.in_features, factor.shape[1], device="meta")
    small.weight, small.bias = (
        nn.Parameter(t.contiguous(), False) for t in (factor[:-1].T, factor[-1])
    )
    twin = copy(encoder)  # shares every other layer
    layers = dict(encoder.named_children()) | {name: nn.Sequential(*hidden, small)}
    vars(twin).update(_modules=layers, training=False)
    return twin


def _compact_map(weight: Tensor) -> LinearMap:
    used, twin = weight.any(0), LinearMap(as_parameter=False)
    twin.register_buffer("weight", compact(weight[:, used] if used.any() else weight))
    return twin
