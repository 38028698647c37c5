"""Weak-lensing cosmology beyond two-point statistics.

The public names are listed in `__init__.pyi`. Each is imported on first use, so the command starts quickly.
"""

from importlib.metadata import version

import lazy_loader

__version__ = version("lensfield")
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
