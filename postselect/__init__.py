"""Estimation after model selection. The public names are listed in `__init__.pyi`."""

import lazy_loader

# Names load on first use, so that the command starts without SymPy or SciPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
