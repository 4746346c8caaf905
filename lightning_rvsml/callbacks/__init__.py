"""Callbacks for any Trainer."""

from lightning_rvsml.callbacks.knn import KNNEvaluation
from lightning_rvsml.callbacks.wandb_report import WandbReport
from lightning_rvsml.zero_shot.evaluation import ZeroShotEvaluation
from lightning_rvsml.zero_shot.gate import NoveltyGate
from lightning_rvsml.zero_shot.word_alignment import WordAlignment

__all__ = ["KNNEvaluation", "NoveltyGate", "WandbReport", "WordAlignment", "ZeroShotEvaluation"]
