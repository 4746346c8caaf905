"""DataModules for arrays, for your own files and for public datasets."""

import lazy_loader

# The measures use the readers in here, and must not wait for Lightning.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
