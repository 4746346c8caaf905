"""Networks from sequences to sequences."""

from functools import partial

from lightning_rvsml._exports.lazily import find_module

__getattr__ = partial(find_module, __name__)
