"""Real data sets: small ones that come with the package, and the case studies', which are fetched."""

from phyloformula.datasets.bundled import load, load_tree
from phyloformula.datasets.outside import fetch, fetch_tree

__all__ = ["fetch", "fetch_tree", "load", "load_tree"]
