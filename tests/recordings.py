"""Made-up continuous recordings, and a small model of them."""

import numpy as np
import pandas as pd
from training import fit

import lightning_rvsml as rv
from lightning_rvsml.data import StreamDataModule

CLASSES = ("down", "up", "wave")


def recording(seed, events=6, classes=CLASSES):
    """Frames of two features, and their events. The first two classes differ only in direction."""
    rng, parts, spans = np.random.default_rng(seed), [], []
    for number in rng.permutation(events) % 3:
        time = np.linspace(0, 1, rng.integers(24, 40))
        shape = [1 - 2 * time, 2 * time - 1, np.sin(12 * time)][number]
        parts += [np.zeros((rng.integers(6, 20), 2)), np.c_[shape, np.ones_like(time)]]
        stop = sum(map(len, parts))
        spans.append((stop - len(time), stop, classes[number]))
    frames = np.concatenate([*parts, np.zeros((9, 2))])
    return np.float32(frames + rng.normal(0, 0.1, frames.shape)), spans


def frame_labels(frames, spans):
    return [next((s[2] for s in spans if s[0] <= i < s[1]), None) for i in range(len(frames))]


def table(seed, **options):
    frames, spans = recording(seed, **options)
    return pd.DataFrame(frames, columns=["x", "y"]).assign(label=frame_labels(frames, spans))


def pair(seeds, **options):
    made = [recording(seed, **options) for seed in seeds]
    return [frames for frames, _ in made], [frame_labels(*one) for one in made]


def stream_data(**options):
    return StreamDataModule(**{"train": pair(range(6)), "test": pair(range(6, 9))} | options)


def small_stream(**options):
    return rv.StreamRVSML(
        **{"encoder": rv.StreamEncoder(width=16, depth=3, lookahead=8), "lr": 0.02} | options
    )


def fitted_stream(epochs=3):
    return fit(small_stream(), stream_data(), epochs).eval()
