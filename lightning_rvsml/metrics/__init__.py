"""Retrieval scores as torchmetrics, for any module that can give distances."""

from lightning_rvsml.metrics.scores import KNNAccuracy, MeanAveragePrecision

__all__ = ["KNNAccuracy", "MeanAveragePrecision"]
