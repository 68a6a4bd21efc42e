"""The kinds of term that add up to a predictor. Importing a module registers its kinds."""

from phyloformula.terms import autoregression, category_specific, gaussian_process, offset, products, smooth  # noqa: F401
