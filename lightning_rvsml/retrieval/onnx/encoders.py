"""The normalizer and the encoders in eval mode, for one sequence in a graph."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from lightning_rvsml.core.errors import InputError
from lightning_rvsml.core.outliers import FILL_GAP, FILL_VALUES, HUGE_GAP
from lightning_rvsml.encoders.base import Encoder, FrameNorm
from lightning_rvsml.encoders.mlp import MLPEncoder
from lightning_rvsml.encoders.normalizer import Normalizer
from lightning_rvsml.encoders.pyramid import ORDINARY_SIZES, POSITION_WAVES, PyramidEncoder
from lightning_rvsml.encoders.skeleton import SkeletonEncoder
from lightning_rvsml.encoders.temporal import TemporalEncoder, halvings
from lightning_rvsml.encoders.windowed import WindowedEncoder
from lightning_rvsml.retrieval.onnx.graph import DOUBLE, Value, joined
from lightning_rvsml.retrieval.onnx.joints import halved_poses, joint_vectors, presence
from lightning_rvsml.retrieval.onnx.timeline import around, halved, rows_around


def normalized(normalizer: Normalizer, frames: Value) -> Value:
    """Do as `normalizer` does. The centre is subtracted in float64, since it may be large."""
    if normalizer.usual is not None:
        precision = torch.float64 if frames.graph.precision == DOUBLE else torch.float32
        low, high = normalizer.usual.to(precision)
        nearest = frames.apply("Max", low).apply("Min", high)
        gap, width = (frames - nearest).apply("Abs"), high - low
        fills = frames.apply("Abs").unsqueeze(2).apply("Equal", FILL_VALUES).cast()
        filled = (fills.reduce("Max", 2, keep=False) > 0.0) & (gap > FILL_GAP * width)
        far = gap > (normalizer.gap * width).where(width > 0, HUGE_GAP)
        frames = (filled | far).where(nearest, frames)
    center, scale = (
        tensor.numpy(force=True).astype(np.float64)
        for tensor in (normalizer.center, normalizer.scale)
    )
    return ((frames.cast(DOUBLE) - center) / scale).cast()


def encoded(encoder: Encoder, frames: Value) -> Value:
    if (write := _ENCODERS.get(type(encoder))) is None:  # a subclass may encode otherwise
        raise InputError(
            f"A model with {type(encoder).__name__} cannot be exported. That takes one of "
            f"{', '.join(kind.__name__ for kind in _ENCODERS)}."
        )
    return frames.in_float32(partial(write, encoder))


def inner_frames(encoder: PyramidEncoder, frames: Value) -> Value:
    """Encode only as far as the end of the pyramid's first block."""
    return frames.in_float32(partial(_pyramid, encoder, inner=True))


def unit_length(frames: Value) -> Value:
    return frames / frames.reduce("SumSquare", 1).apply("Sqrt").apply("Max", 1e-12)


def _pyramid(encoder: PyramidEncoder, frames: Value, *, inner: bool = False) -> Value:
    size = ((frames * frames).reduce("Mean", 0, 1) + 1e-6).apply("Sqrt")
    frames = frames / (size / size.apply("Clip", *ORDINARY_SIZES)).apply("Pow", 0.75)
    frames, finer = _stem(encoder, frames), list[Value]()
    for level in range(halvings(encoder.typical_length)):
        frames, finer = halved(frames, "Max"), [halved(one) for one in finer]
        if level < len(encoder.scales):
            finer.append(frames)
            frames = _layers(encoder.scales[level], around(frames, (-1, 0, 1)))
    progress = (frames.length().range().cast() + 0.5) / frames.length().cast()
    phases = progress.unsqueeze(1) * POSITION_WAVES
    parts = [frames, *finer, phases.apply("Cos"), phases.apply("Sin")]
    frames = _layers(encoder.merge, joined(parts, 1))
    for block in encoder.blocks[: 1 if inner else None]:
        frames = _block(block, frames)
    return unit_length(frames if inner else _layers(encoder.head, frames))


def _temporal(encoder: TemporalEncoder, frames: Value) -> Value:
    frames, times = _stem(encoder, frames), halvings(encoder.typical_length)
    for level in range(max(times, len(encoder.blocks))):
        frames = halved(frames) if level < times else frames
        frames = _block(encoder.blocks[level], frames) if level < len(encoder.blocks) else frames
    return unit_length(_layers(encoder.head, frames))


def _skeleton(encoder: SkeletonEncoder, frames: Value) -> Value:
    count, (before, after) = len(encoder.parents), encoder.halvings()
    poses = frames.reshape(0, encoder.bodies, count, encoder.axes)
    for _ in range(before):
        poses = halved_poses(poses)
    values = _layers(encoder.standardize, joint_vectors(encoder, poses).reshape(0, 0, -1))
    values = _layers(encoder.stem, values.reshape(0, 0, count, -1)) + encoder.identities
    block: Any
    for block in encoder.graph:
        active = _layers(block.norm, values).apply("Relu")
        heard = [frames.graph.constant(links) @ active for links in block.links]
        values = values + _layers(block.convolution, joined([active, *heard], 3))
    bodies = _layers(encoder.merge, _layers(encoder.norm, values).apply("Relu").reshape(0, 0, -1))
    frames = (bodies * presence(poses).reshape(0, 0, 1)).reduce("Sum", 1, keep=False)
    frames = halved(frames) if after else frames
    for block in encoder.blocks:
        frames = _block(block, frames)
    return unit_length(_layers(encoder.head, frames))


def _mlp(encoder: MLPEncoder, frames: Value) -> Value:
    frames = _layers(encoder.layers, frames)
    return unit_length(frames) if encoder.l2_normalize else frames


def _windowed(encoder: WindowedEncoder, frames: Value) -> Value:
    count = ((frames.length() - encoder.window).apply("Max", 0) + (encoder.step - 1)) / encoder.step
    rows = rows_around(frames, range(encoder.window), (count + 1).range() * encoder.step)
    responses = frames.graph.constant(encoder.filters.weight) @ frames.take(rows)
    return _mlp(encoder, (responses + encoder.filters.bias[:, None]).apply("Relu").reshape(0, -1))


def _stem(encoder: Any, frames: Value) -> Value:
    lags = encoder.lags
    differences = around(frames, lags) - frames.apply("Tile", [1, len(lags)])
    return _layers(encoder.stem, joined([frames, differences], 1))


def _block(block: Any, frames: Value) -> Value:
    active = _layers(block.norm, frames).apply("Relu")
    taps = around(active, (-block.dilation, 0, block.dilation))
    context = _layers(block.context, active.reduce("Mean", 0))
    return frames + _layers(block.convolution, taps) + context


def _layers(layer: Any, frames: Value) -> Value:
    if type(layer) is nn.Sequential:
        for part in layer:
            frames = _layers(part, frames)
        return frames
    if type(layer) is nn.Linear:
        product = frames @ layer.weight.T
        return product if layer.bias is None else product + layer.bias
    if type(layer) is FrameNorm and layer.running_var is not None:
        gain = layer.weight / (layer.running_var + layer.eps).sqrt()
        return (frames - layer.running_mean) * gain + layer.bias
    if type(layer) in (nn.ReLU, nn.Identity):
        return frames.apply("Relu" if type(layer) is nn.ReLU else "Identity")
    raise InputError(f"An encoder with the layer {type(layer).__name__} cannot be exported.")


_ENCODERS: dict[type, Callable[[Any, Value], Value]] = {
    MLPEncoder: _mlp,
    WindowedEncoder: _windowed,
    TemporalEncoder: _temporal,
    PyramidEncoder: _pyramid,
    SkeletonEncoder: _skeleton,
}
