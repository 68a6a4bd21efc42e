"""Durations, sizes and other positive numbers, each with `mu` as its mean."""

from typing import ClassVar

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.families import ranges, tails
from phyloformula.families.base import POSITIVE, Dpar, Family, Given, mu, positive
from phyloformula.families.normal import LOG_ROOT_TWO_PI
from phyloformula.ops import Array, Floats

POSITIVE_MEAN = mu("log", "identity", "inverse", "softplus", "squareplus")
SHAPE = positive("shape", guess=2.0)


class Gamma(Family):
    name = "gamma"
    dpars = (POSITIVE_MEAN, SHAPE)
    support = POSITIVE
    additions = (*Family.additions, "mi")
    latent_variance_source = "trigamma(shape), as in Nakagawa, Johnson & Schielzeth (2017)"

    def log_density(self, y: Array, given: Given) -> Array:
        shape, log_ratio = given["shape"], ops.log(y) - given.log("mu")
        constant = shape * given.log("shape") - ops.gammaln(shape)
        return shape * (log_ratio - ops.exp(log_ratio)) + constant - ops.log(y)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        return tails.log_gamma_tail(given.log("shape"), ops.log(y) + given.log("shape") - given.log("mu"), upper)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        tilted = given.with_value("shape", given["shape"] + 1).with_value("mu", given["mu"] * (1 + 1 / given["shape"]))
        return ranges.tilted_mean(self, lower, upper, given, tilted)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return rng.standard_gamma(given.positive("shape"), shape) / given["shape"] * given.positive("mu")

    def latent_variance(self, given: Given) -> Floats | None:
        return special.polygamma(1, given["shape"]) if self.link() == "log" else None


class Weibull(Family):
    name = "weibull"
    dpars: ClassVar[tuple[Dpar, ...]] = (POSITIVE_MEAN, SHAPE)
    support = POSITIVE
    additions = Gamma.additions
    latent_variance_source = "the variance of the log response, pi^2 / (6 shape^2)"

    def _shape(self, given: Given) -> Array:
        return given.positive("shape")

    def _log_hazard(self, y: Array, given: Given) -> Array:
        """Return the log of the cumulative hazard."""
        shape = self._shape(given)
        return shape * (ops.log(y) - given.log("mu") + ops.gammaln(1 + 1 / shape))

    def log_density(self, y: Array, given: Given) -> Array:
        log_hazard = self._log_hazard(y, given)
        return log_hazard - ops.exp(log_hazard) + ops.log(self._shape(given)) - ops.log(y)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        log_hazard = self._log_hazard(y, given)
        if upper:
            return -ops.exp(log_hazard)
        return ops.where(log_hazard < -40, log_hazard, ops.log1mexp(-ops.exp(ops.maximum(log_hazard, -41.0))))

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        def log_tail(y: Floats, side: bool) -> Floats:
            return tails.log_gamma_tail(np.log1p(1 / self._shape(given)), self._log_hazard(y, given), side)

        log_share = ranges.log_difference(log_tail, np.maximum(lower, 0), upper)
        return given["mu"] * np.exp(log_share - self.log_between(lower, upper, given))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        power = 1 / self._shape(given)
        return ops.exp(given.log("mu") - ops.gammaln(1 + power) + power * np.log(rng.standard_exponential(shape)))

    def latent_variance(self, given: Given) -> Floats | None:
        return np.pi**2 / 6 / self._shape(given) ** 2 if self.link() == "log" else None


class Exponential(Weibull):
    name = "exponential"
    dpars = (POSITIVE_MEAN,)
    latent_variance_source = "the variance of the log response, pi^2 / 6"

    def _shape(self, given: Given) -> Array:
        return np.ones(1)


class InverseGaussian(Family):
    name = "inverse.gaussian"
    dpars = (mu("1/mu^2", "inverse", "identity", "log", "softplus", "squareplus"), SHAPE)
    support = POSITIVE
    additions = Gamma.additions

    def log_density(self, y: Array, given: Given) -> Array:
        distance = ops.square(y / given.positive("mu") - 1) * (0.5 / y)
        return (given.log("shape") / 2 - LOG_ROOT_TWO_PI) - given["shape"] * distance - 1.5 * ops.log(y)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        root, ratio = ops.sqrt(given["shape"] / y), y / given.positive("mu")
        z = root * (ratio - 1)
        reflected = ops.log(ops.erfcx(root * (ratio + 1) * np.sqrt(0.5)) / 2) - 0.5 * ops.square(z)
        return ops.logdiffexp(ops.log_ndtr(-z), reflected) if upper else ops.logaddexp(ops.log_ndtr(z), reflected)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        """Use the size-biased distribution: `y * density(y) / mu` is the density of mu^2 / Y."""

        def log_tail(y: Floats, side: bool) -> Floats:
            is_inside = (y > 0) & (y < np.inf)
            inside = self.log_tail(given["mu"] ** 2 / np.where(is_inside, y, 1), given, not side)
            return np.where(is_inside, inside, np.where((y > 0) == side, -np.inf, 0))

        log_share = ranges.log_difference(log_tail, lower, upper) - self.log_between(lower, upper, given)
        return given["mu"] * np.exp(log_share)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Draw by the method of Michael, Schucany & Haas (1976), with the root that avoids cancellation."""
        mean = given.positive("mu")
        half = mean * rng.standard_normal(shape) ** 2 / (2 * given.positive("shape"))
        factor = 1 + half + np.sqrt(half) * np.sqrt(half + 2)
        return mean * np.where(rng.random(shape) * (1 + factor) < 1, factor, 1 / factor)
