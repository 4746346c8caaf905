"""Learn a distance between labelled, variable-length sequences (RVSML, by Su and Wu)."""

import lazy_loader

__version__ = "0.3.0"

_PACKAGES = ("baselines", "callbacks", "classifiers", "data", "estimators", "metrics", "plots")

# Importing Lightning takes seconds, so each name in __init__.pyi is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name not in _PACKAGES]
