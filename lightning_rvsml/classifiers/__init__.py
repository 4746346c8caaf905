"""Classifiers for raw or RVSML-encoded sequences (section 6.5)."""

from lightning_rvsml.classifiers.indrnn import IndRNN
from lightning_rvsml.classifiers.kernelized_cov import KernelizedCOV
from lightning_rvsml.classifiers.ts_lstm import TSLSTM

__all__ = ["TSLSTM", "IndRNN", "KernelizedCOV"]
