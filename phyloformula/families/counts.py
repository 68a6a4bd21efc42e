"""Counts without an upper limit."""

from typing import ClassVar

import numpy as np

from phyloformula import ops
from phyloformula.families.base import COUNT, Dpar, Family, Given, mu, positive, register
from phyloformula.ops import Array, Floats

COUNT_MEAN = mu("log", "identity", "sqrt", "softplus", "squareplus")
LARGEST_POISSON_MEAN = 1e18


def poisson_draws(mean: Floats, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Wide priors give means that NumPy refuses. At that size a count equals its mean to 9 digits."""
    is_usable = (mean >= 0) & (mean < LARGEST_POISSON_MEAN)
    return np.where(is_usable, rng.poisson(np.where(is_usable, mean, 0), shape), np.where(mean < 0, np.nan, mean))


@register
class Poisson(Family):
    name = "poisson"
    dpars: ClassVar[tuple[Dpar, ...]] = (COUNT_MEAN,)
    support = COUNT
    kind = "count"
    additions = (*Family.additions, "rate")

    def log_density(self, y: Array, given: Given) -> Array:
        return y * given.log("mu") - given["mu"] - ops.gammaln(y + 1)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return poisson_draws(given["mu"], shape, rng)


@register
class NegativeBinomial(Poisson):
    name = "negbinomial"
    dpars = (COUNT_MEAN, positive("shape", "inv_gamma(0.4, 0.3)"))

    def log_density(self, y: Array, given: Given) -> Array:
        shape, log_ratio = given["shape"], given.log("mu") - given.log("shape")
        ways = ops.gammaln(y + shape) - ops.gammaln(shape) - ops.gammaln(y + 1)
        return ways + y * log_ratio - (y + shape) * ops.softplus(log_ratio)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return poisson_draws(rng.gamma(given["shape"], 1 / given["shape"], shape) * given["mu"], shape, rng)
