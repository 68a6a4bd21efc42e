"""brms's formulas for Python, on PyMC, made for data related by a tree."""

import lazy_loader

from phyloformula import environment

environment.provide_cache_folders()

# The public names are listed in __init__.pyi, and each module is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
