"""The normal distribution and its close relatives."""

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.families.base import POSITIVE, SIGMA, Dpar, Family, Given, mu, register
from phyloformula.families.links import REAL_LINKS
from phyloformula.ops import Array, Floats

LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2
NU = Dpar("nu", ("logm1", "identity"), lb=1, prior="gamma(2, 0.1)", intercept_prior="normal(2.7, 0.8)", guess=10)


def standardised(y: Array, given: Given) -> Array:
    return (y - given["mu"]) * (1 / given["sigma"])


@register
class Gaussian(Family):
    name = "gaussian"
    dpars = (mu(*REAL_LINKS, "logit", "probit", "cloglog", "cauchit"), SIGMA)
    additions = (*Family.additions, "se", "mi")
    latent_variance_source = "the residual variance, as in Lynch (1991)"

    def log_density(self, y: Array, given: Given) -> Array:
        return -0.5 * ops.square(standardised(y, given)) - (given.log("sigma") + LOG_ROOT_TWO_PI)

    def log_cdf(self, y: Array, given: Given) -> Array:
        return ops.log_ndtr(standardised(y, given))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return given["mu"] + given["sigma"] * rng.standard_normal(shape)

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        return (y, ops.square(1 / given["sigma"])) if given.link("mu") == "identity" else None

    def latent_variance(self, given: Given) -> Floats | None:
        return given["sigma"] ** 2 if given.link("mu") == "identity" else None


@register
class Lognormal(Gaussian):
    name = "lognormal"
    dpars = (mu("identity", "inverse"), SIGMA)
    support = POSITIVE
    additions = (*Family.additions, "mi")

    def on_link_scale(self, y: Floats) -> Floats | None:
        return np.log(np.where(y == 0, 0.1, y))

    def log_density(self, y: Array, given: Given) -> Array:
        return super().log_density(ops.log(y), given) - ops.log(y)

    def log_cdf(self, y: Array, given: Given) -> Array:
        return super().log_cdf(ops.log(y), given)

    def mean(self, given: Given) -> Floats:
        return np.exp(given["mu"] + given["sigma"] ** 2 / 2)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return np.exp(super().simulate(given, shape, rng))

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        return super().normal_form(ops.log(y), given)


@register
class Student(Family):
    name = "student"
    dpars = (*Gaussian.dpars, NU)
    additions = Gaussian.additions

    def log_density(self, y: Array, given: Given) -> Array:
        nu = given["nu"]
        constant = ops.gammaln((nu + 1) / 2) - ops.gammaln(nu / 2) - ops.log(nu * np.pi) / 2 - given.log("sigma")
        return constant - (nu + 1) / 2 * ops.log1p(ops.square(standardised(y, given)) * (1 / nu))

    def log_cdf(self, y: Array, given: Given) -> Array:
        return np.log(special.stdtr(given["nu"], standardised(y, given)))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return given["mu"] + given["sigma"] * rng.standard_t(given["nu"], shape)
