"""How the levels of a group are related. Importing a module registers its structures."""

from phyloformula.covariance import car, kronecker, matern, ou_and_early_burst, pagel  # noqa: F401
