"""Virtual sequences: what training sequences are pulled towards (section 4.4)."""

from functools import partial

from lightning_rvsml._exports.lazily import find_module

__getattr__ = partial(find_module, __name__)
