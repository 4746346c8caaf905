"""Frame accuracy and segment F1, against counting by sets of frames."""

from itertools import groupby

import numpy as np
import pytest
import torch
from torchmetrics import MetricCollection

import lightning_rvsml as rv
from lightning_rvsml.metrics import FrameAccuracy, SegmentF1


def events(frames):
    runs = groupby(range(len(frames)), frames.__getitem__)
    return [(label, set(members)) for label, members in runs if label != -1]


@pytest.mark.parametrize("overlap", [0.5, 0.75])
@pytest.mark.parametrize("seed", range(10))
def test_scores_over_several_recordings(seed, overlap):
    rng, metrics = (
        np.random.default_rng(seed),
        MetricCollection([FrameAccuracy(), SegmentF1(overlap)]),
    )
    right, matches, count = [], 0, 0
    for _ in range(4):
        found, true = (
            np.repeat(rng.integers(-1, 2, 40), rng.integers(1, 5, 40))[:40] for _ in "ft"
        )
        metrics.update(torch.from_numpy(found), true.tolist())
        right += (found == true).tolist()
        unmatched = events(found)
        count += len(unmatched) + len(events(true))
        for label, own in events(true):
            fits = [
                e
                for e in unmatched
                if e[0] == label and len(own & e[1]) >= overlap * len(own | e[1])
            ]
            matches += bool(fits)
            unmatched = [e for e in unmatched if e not in fits[:1]]
    expected = {"FrameAccuracy": np.mean(right), "SegmentF1": 2 * matches / count}
    assert {name: float(value) for name, value in metrics.compute().items()} == pytest.approx(
        expected
    )


def test_rows_keep_touching_events_apart_and_a_true_event_counts_once():
    halves, whole = [[0, 4, 1], [4, 8, 1]], [[0, 8, 1]]
    assert SegmentF1()(halves, halves) == 1
    assert SegmentF1()(halves, whole) == SegmentF1()(whole, halves) == pytest.approx(2 / 3)
    assert SegmentF1(background=1)(whole, [1] * 8) == 0 == SegmentF1()(np.empty((0, 3)), whole)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: FrameAccuracy()([0, 1], [0]), "shapes"),
        (lambda: FrameAccuracy()([0.5], [0]), "integers"),
        (lambda: SegmentF1()([[0, 4, 1], [3, 5, 0]], [0]), "overlap no other"),
        (lambda: SegmentF1()([[0, 4]], [0]), "rows"),
        (lambda: SegmentF1(0.1), "from 0.5 to 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(rv.InputError, match=message):
        call()
