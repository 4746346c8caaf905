"""Neighbours in time, for one sequence of (frames, features) in a graph."""

from collections.abc import Sequence

from lightning_rvsml.retrieval.onnx.graph import Value


def rows_around(frames: Value, lags: Sequence[int], centers: Value | None = None) -> Value:
    """(centers, lags) rows of `frames`, by default around each. Edge frames are repeated."""
    centers = frames.length().range() if centers is None else centers
    return (centers.unsqueeze(1) + list(lags)).apply("Max", 0).apply("Min", frames.length() - 1)


def around(frames: Value, lags: Sequence[int]) -> Value:
    """Each frame's neighbours at these lags, side by side."""
    return frames.take(rows_around(frames, lags)).reshape(0, -1)


def halved(frames: Value, kind: str = "Mean") -> Value:
    """The Mean or Max of each pair of adjacent frames."""
    firsts = ((frames.length() + 1) / 2).range() * 2
    return frames.take(rows_around(frames, (0, 1), firsts)).reduce(kind, 1, keep=False)
