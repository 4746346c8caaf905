"""The closed form's descriptors, for one sequence in a graph."""

from functools import partial

import torch

from lightning_rvsml.encoders.random_convolutions import (
    FAMILIES,
    RIVALS,
    SILENCE,
    STEEPNESS,
    TAPS,
    RandomConvolutions,
)
from lightning_rvsml.retrieval.onnx.graph import Value, joined
from lightning_rvsml.retrieval.onnx.timeline import around, rows_around


def described(convolutions: RandomConvolutions, frames: Value) -> Value:
    """What `convolutions` gives, flattened to one row."""
    return frames.in_float32(partial(_pooled, convolutions))


def _pooled(convolutions: RandomConvolutions, frames: Value) -> Value:
    responses, stages = _responses(convolutions, frames), convolutions.stages
    groups, width = convolutions.thresholds.shape
    edges = frames.length() * torch.arange(stages + 1)[:, None] / stages
    starts = edges.take(torch.arange(stages))
    sizes = (edges.take(torch.arange(1, stages + 1)) - starts).apply("Max", 1)
    times = frames.length().range()
    averages = ((times >= starts) & (times < starts + sizes)).cast() / sizes.cast()

    above = responses * STEEPNESS + (-STEEPNESS * convolutions.thresholds.flatten() - 0.1)
    rivals = responses.reshape(0, groups, RIVALS, -1)
    highest = rivals.reduce("Max", 2)
    winners = ((rivals >= highest).cast() * highest.apply("Abs")).reshape(0, -1)
    cells = (sizes.reduce("Max", 0, 1, keep=False).range()).apply("Min", sizes - 1) + starts
    shares, wins, peaks = (
        joined([pooled.reduce(kind, 0), pooled], 0).reshape(0, groups, width)
        for pooled, kind in (
            (averages @ above.apply("Clip", 0.0, 1.0), "Mean"),
            (averages @ winners, "Mean"),
            (responses.take(cells).reduce("Max", 1, keep=False), "Max"),
        )
    )
    wins = (wins / (wins.reduce("Mean", 2) + SILENCE) + 1e-3).apply("Sqrt")
    return joined([shares, wins, (peaks * 3.0).apply("Asinh")], 1).reshape(1, -1)


def _responses(convolutions: RandomConvolutions, frames: Value) -> Value:
    """(frames, groups x kernels)."""
    slopes, responses = around(frames, [1]) - frames, []
    for place, dilation in enumerate(convolutions.dilations):
        rows = rows_around(frames, (dilation * TAPS).tolist())
        for group, family in enumerate(FAMILIES, place * len(FAMILIES)):
            signal = (slopes if family == "slopes" else frames) @ convolutions.mixes[group]
            responses.append(signal.take(rows).reshape(0, -1) @ convolutions.weights[group])
    return joined(responses, 1)
