"""Distances between sequences of the form <T, D>: a plan T applied to squared frame distances D."""

from functools import partial

from lightning_rvsml._exports.lazily import find_module

__getattr__ = partial(find_module, __name__)
