"""Scores as torchmetrics, for any module that gives distances or finds events."""

from lightning_rvsml.metrics.scores import KNNAccuracy, MeanAveragePrecision
from lightning_rvsml.metrics.segments import FrameAccuracy, SegmentF1

__all__ = ["FrameAccuracy", "KNNAccuracy", "MeanAveragePrecision", "SegmentF1"]
