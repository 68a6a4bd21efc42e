"""How the levels of a group are related. Importing a module registers its structures."""

from phyloformula.covariance import matern, pagel, timed  # noqa: F401
