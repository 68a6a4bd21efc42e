"""A `Spec` bound to data: what was learned from them, and the one function that assembles predictors."""

from phyloformula.design import residual_covariance  # noqa: F401 (registers fcor)
