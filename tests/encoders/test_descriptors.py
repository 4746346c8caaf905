"""The closed form's fixed descriptors, against plain NumPy."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from reference import random_sequences

import lightning_rvsml as rv
from lightning_rvsml.encoders.quantiles import IntervalQuantiles
from lightning_rvsml.encoders.random_convolutions import RandomConvolutions, RandomShapes
from lightning_rvsml.encoders.rocket import RocketEncoder
from lightning_rvsml.measures.kernels import threads, variants


def ragged(features):
    return random_sequences(0, 7, features, longest=60) + random_sequences(
        1, 2, features, longest=2
    )


def drawn(module, xs):
    module.draw(rv.Sequences(xs), torch.Generator().manual_seed(0))
    return module.double()


@pytest.fixture(params=["torch", *variants.supported()[1:]])
def packed(request, monkeypatch):
    """Packs sequences so that they take the torch form, or one instruction set's kernel."""
    monkeypatch.setattr(variants, "widest", lambda: request.param)

    def pack(xs):
        frames = torch.from_numpy(np.concatenate(xs)).requires_grad_(request.param == "torch")
        return rv.Sequences.from_frames(frames, [len(x) for x in xs])

    return pack


def pooled(module, x, dilations, stages, of_shapes=False):
    """The shares, wins and peaks of one sequence, each (1 + stages, groups, kernels)."""
    slopes, last = np.diff(x, axis=0, append=x[-1:]), len(x) - 1
    edges = len(x) * np.arange(stages + 1) // stages
    shares, wins, peaks = [], [], []
    for group in range(28):
        signal = (slopes if group % 4 == 3 and not of_shapes else x) @ module.mixes[group].numpy()
        taps = np.arange(len(x))[:, None] + dilations[group // 4] * np.arange(-4, 5)
        windows = signal[taps.clip(0, last)]
        if of_shapes:
            windows = windows - windows.mean(1, keepdims=True)
            windows /= np.hypot(np.linalg.norm(windows, axis=(1, 2), keepdims=True), 0.01)
        out = windows.reshape(len(x), -1) @ module.weights[group].numpy()
        above = (1000 * (out - module.thresholds[group].numpy()) - 0.1).clip(0, 1)
        rivals = out.reshape(len(x), 8, -1)
        won = abs(out) * (rivals == rivals.max(1, keepdims=True)).reshape(out.shape)
        parts = [slice(a, max(b, a + 1)) for a, b in pairwise(edges)]
        for found, values, pool in (
            (shares, above, np.mean),
            (wins, won, np.mean),
            (peaks, out, np.max),
        ):
            by_stage = [pool(values[part], axis=0) for part in parts]
            found.append([pool(by_stage, axis=0), *by_stage])
    return (np.swapaxes(one, 0, 1) for one in (shares, wins, peaks))


@pytest.mark.parametrize(("features", "kernels"), [(1, 224), (3, 672), (40, 1792), (500, 224)])
def test_convolutions_follow_their_definition_whatever_the_batch(features, kernels, packed):
    xs = ragged(features)
    module = drawn(RandomConvolutions(features, typical_length=41, kernels=kernels, stages=3), xs)
    for x, found in zip(xs, torch.cat(module(packed(xs)), 1).detach(), strict=True):
        shares, wins, peaks = pooled(module, x, [1, 1, 1, 2, 2, 3, 5], 3)
        wins = np.sqrt(wins / (wins.mean(2, keepdims=True) + 1e-4) + 1e-3)
        expected = np.concatenate([shares, wins, np.arcsinh(3 * peaks)], 1)
        assert_allclose(found, expected.reshape(found.shape), atol=1e-8)


@pytest.mark.parametrize(("features", "kernels"), [(1, 896), (3, 224), (40, 672)])
def test_shapes_follow_their_definition_whatever_the_batch(features, kernels, packed):
    xs = ragged(features)
    module = drawn(RandomShapes(features, typical_length=41, kernels=kernels), xs)
    for x, found in zip(xs, module(packed(xs)).detach(), strict=True):
        shares, wins, peaks = (one[0] for one in pooled(module, x, [1, 1, 1, 1, 2, 3, 3], 1, True))
        assert_allclose(found, np.sqrt(np.concatenate([shares, wins, 1 - peaks]) + 1e-3), atol=1e-4)


def test_shapes_ignore_the_level_and_the_size():
    xs = list(np.random.default_rng(0).normal(size=(4, 50, 2)))
    module = drawn(RandomShapes(2, typical_length=50, kernels=224), xs)
    found, moved = (module(rv.Sequences([a * x + b for x in xs])) for a, b in ((10, 0), (300, 99)))
    assert (found - moved).abs().mean() < 1e-4 < 0.01 < (found[0] - found[1]).abs().mean()


@pytest.mark.parametrize("features", [1, 3, 40])
@pytest.mark.parametrize("gradients", [False, True])
def test_quantiles_follow_their_definition_whatever_the_batch(features, gradients):
    xs = ragged(features)
    module, sequences = drawn(IntervalQuantiles(features, 41, count=200), xs), rv.Sequences(xs)
    sequences.frames.requires_grad_(gradients)
    for x, found in zip(xs, module.quantiles(sequences).detach(), strict=True):
        padded = np.pad(x @ module.mixes.numpy(), [(2, 2), (0, 0)], "edge").T
        filters = [0, 0, 1, 0, 0], [-1, -1, 0, 1, 1], [0, 1, -2, 1, 0]
        at = np.linspace(0, len(x) - 1, 64)
        signals = [
            np.interp(at, range(len(x)), np.correlate(c, f)) for f in filters for c in padded
        ]
        signals += [abs(np.fft.rfft(s - s.mean(), 128))[1:] / 8 for s in signals[: len(padded)]]
        for level, size in enumerate([64, 32, 16, 8, 4, 2]):
            starts = [*range(0, 64, size), *range(size // 2, 64 - size, size)]
            values = np.sort([signal[a : a + size] for signal in signals for a in starts])
            rows, places = np.divmod(module.picks(level).numpy(), size)
            expected = values[rows, places] - np.arange(200) % 2 * values[rows].mean(1)
            assert_allclose(found[level], expected, atol=1e-9)


def test_every_feature_of_a_wide_frame_is_seen():
    encoder = RocketEncoder(kernels=1, stages=1)
    encoder.build(1000, 2)
    drawn(encoder, random_sequences(0, 3, 1000))
    for module in encoder.children():
        assert module.mixes.abs().movedim(-2, 0).flatten(1).sum(1).min() > 0


def test_threads_and_chunks_change_nothing(monkeypatch):
    xs = rv.Sequences(ragged(3)).to(torch.float32)
    module = drawn(RandomConvolutions(3, 41, 448, 4), xs).float()
    whole = module.pool(xs)
    monkeypatch.setattr(threads, "SMALLEST_CHUNK", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert_array_equal(module.pool(xs), whole)
