"""Callbacks for any Trainer."""

from lightning_rvsml.callbacks.knn import KNNEvaluation
from lightning_rvsml.callbacks.wandb_report import WandbReport
from lightning_rvsml.callbacks.word_alignment import WordAlignment
from lightning_rvsml.callbacks.zero_shot import ZeroShotEvaluation

__all__ = ["KNNEvaluation", "WandbReport", "WordAlignment", "ZeroShotEvaluation"]
