"""Counts without an upper limit."""

from typing import ClassVar

import numpy as np

from phyloformula import ops
from phyloformula.families import ranges, tails
from phyloformula.families.base import COUNT, Dpar, Family, Given, mu, positive
from phyloformula.ops import Array, Floats

COUNT_MEAN = mu("log", "identity", "sqrt", "softplus", "squareplus")
LARGEST_POISSON_MEAN = 1e18


def poisson_draws(mean: Floats, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Wide priors give means that NumPy refuses. At that size a count equals its mean to 9 digits."""
    is_usable = (mean >= 0) & (mean < LARGEST_POISSON_MEAN)
    return np.where(is_usable, rng.poisson(np.where(is_usable, mean, 0), shape), np.where(mean < 0, np.nan, mean))


def _times_exposure(given: Given, name: str) -> Given:
    return given.with_value(name, given.log(name) + np.log(given["rate"]), "log")


class Poisson(Family):
    name = "poisson"
    dpars: ClassVar[tuple[Dpar, ...]] = (COUNT_MEAN,)
    support = COUNT
    kind = "count"
    additions = (*Family.additions, "rate")
    latent_variance_source = (
        "the lognormal approximation at the mean count, as in Nakagawa, Johnson & Schielzeth (2017)"
    )

    def exposed(self, given: Given) -> Given:
        """Return the parameters of the count in `rate` units of exposure."""
        return _times_exposure(given, "mu")

    def log_density(self, y: Array, given: Given) -> Array:
        return y * given.log("mu") - given["mu"] - ops.gammaln(y + 1)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        return tails.log_gamma_tail(ops.log(y + 1), given.log("mu"), not upper)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        return ranges.tilted_mean(self, lower, upper, given, given)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return poisson_draws(given["mu"], shape, rng)

    def latent_variance(self, given: Given) -> Floats | None:
        if self.link() == "sqrt":
            return np.array([0.25])
        return np.log1p(1 / given.mean_over_rows(given["mu"])) if self.link() == "log" else None


class NegativeBinomial(Poisson):
    name = "negbinomial"
    dpars: ClassVar[tuple[Dpar, ...]] = (COUNT_MEAN, positive("shape", "inv_gamma(0.4, 0.3)"))

    def _with_shape(self, given: Given) -> Given:
        return given if "shape" in given else given.with_value("shape", np.ones(1))

    def exposed(self, given: Given) -> Given:
        return _times_exposure(super().exposed(self._with_shape(given)), "shape")

    def log_density(self, y: Array, given: Given) -> Array:
        given = self._with_shape(given)
        shape, log_ratio = given["shape"], given.log("mu") - given.log("shape")
        return ops.log_rising(shape, y) - ops.gammaln(y + 1) + y * log_ratio - (y + shape) * ops.softplus(log_ratio)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        log_shape = self._with_shape(given).log("shape")
        return tails.log_beta_tail(log_shape, ops.log(y + 1), log_shape - given.log("mu"), upper)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        shape = self._with_shape(given)["shape"]
        tilted = given.with_value("shape", shape + 1).with_value("mu", given["mu"] * (1 + 1 / shape))
        return ranges.tilted_mean(self, lower, upper, given, tilted)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        size = self._with_shape(given).positive("shape")
        return poisson_draws(rng.standard_gamma(size, shape) / size * given["mu"], shape, rng)

    def latent_variance(self, given: Given) -> Floats | None:
        excess = 1 / given.mean_over_rows(given["mu"]) + 1 / self._with_shape(given)["shape"]
        return np.log1p(excess) if self.link() == "log" else None


class Geometric(NegativeBinomial):
    """The negative binomial of shape 1."""

    name = "geometric"
    dpars = (COUNT_MEAN,)
