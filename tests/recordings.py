"""Made-up continuous recordings, and a small model of them."""

import copy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from training import fit

import lightning_rvsml as rv
from lightning_rvsml.core.events import gaps_between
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


def clips(seeds):
    """The events of some recordings, their labels, and the background between them."""
    made = [recording(seed) for seed in seeds]
    cut = [(x[start:stop], label) for x, spans in made for start, stop, label in spans]
    background = [x[a:b] for x, spans in made for a, b in gaps_between(spans, len(x))]
    return [x for x, _ in cut], [label for _, label in cut], background


def write_clips(folder, xs, labels, labelled=False):
    for i, (x, label) in enumerate(zip(xs, labels, strict=True)):
        Path(folder, label).mkdir(parents=True, exist_ok=True)
        frame = pd.DataFrame(x, columns=["x", "y"]).assign(**{"label": label} if labelled else {})
        frame.to_csv(f"{folder}/{label}/take{i}.csv", index=False)


def circles(seed=0, count=3):
    """Clips of a class that `recording` lacks."""
    rng = np.random.default_rng([seed, 1])
    turns = (np.linspace(0, 2 * np.pi, n) for n in rng.integers(28, 36, count))
    shapes = (np.c_[np.sin(turn), np.cos(turn) - 1] / 1.5 for turn in turns)
    return [np.float32(shape + rng.normal(0, 0.1, shape.shape)) for shape in shapes]


def with_circle(seed):
    """A recording in which a circle follows each of three shorter ones."""
    parts, spans = [], []
    for i, circle in enumerate(circles(seed + 100)):
        (frames, own), first = recording(10 * seed + i, 3), sum(map(len, parts))
        parts += [frames, circle, frames[-9:]]
        own = [*own, (len(frames), len(frames) + len(circle), "circle")]
        spans += [(first + start, first + stop, label) for start, stop, label in own]
    return np.concatenate(parts), spans


def assert_near(found, spans, frames=4):
    assert [event[2] for event in found] == [span[2] for span in spans]
    assert_allclose([event[:2] for event in found], [span[:2] for span in spans], atol=frames)


def stream_data(**options):
    return StreamDataModule(**{"train": pair(range(6)), "test": pair(range(6, 9))} | options)


def small_stream(**options):
    return rv.StreamRVSML(
        **{"encoder": rv.StreamEncoder(width=16, depth=3, lookahead=8), "lr": 0.02} | options
    )


def fitted_stream():
    return copy.deepcopy(_fitted_once())


@cache
def _fitted_once():
    return fit(small_stream(), stream_data(), 3).eval()
