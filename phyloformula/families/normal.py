"""The normal distribution and its close relatives."""

from typing import ClassVar

import numpy as np

from phyloformula import ops
from phyloformula.families import ranges, tails
from phyloformula.families.base import POSITIVE, SIGMA, Dpar, Family, Given, mu
from phyloformula.families.links import CDF_LINKS, REAL_LINKS
from phyloformula.ops import Array, Floats

LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2
NU = Dpar("nu", ("logm1", "identity"), 1, np.inf, "gamma(2, 0.1)", "normal(2.7, 0.8)", guess=10, lowest_lb=0)
SHARPNESS = 4.0  # of the softplus that keeps the weight of a Student row positive
RESIDUAL_VARIANCE = "the residual variance, as in Lynch (1991)"


def standardised(y: Array, given: Given) -> Array:
    return (y - given["mu"]) * (1 / given["sigma"])


class Gaussian(Family):
    name = "gaussian"
    dpars: ClassVar[tuple[Dpar, ...]] = (mu(*REAL_LINKS, *CDF_LINKS), SIGMA)
    additions = (*Family.additions, "se", "mi")
    has_residuals = True
    latent_variance_source = RESIDUAL_VARIANCE

    @property
    def is_linear_normal(self) -> bool:
        return type(self) is Gaussian and self.link() == "identity"  # subclasses change the density

    def log_density(self, y: Array, given: Given) -> Array:
        return -0.5 * ops.square(standardised(y, given)) - (given.log("sigma") + LOG_ROOT_TWO_PI)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        z = (y - given["mu"]) * (1 / given.positive("sigma"))
        return ops.log_ndtr(-z if upper else z)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        log_mass = self.log_between(lower, upper, given)
        left, right = (ranges.height(self, bound, given, log_mass) for bound in (lower, upper))
        return given["mu"] + given["sigma"] ** 2 * (left - right)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return given["mu"] + given.positive("sigma") * rng.standard_normal(shape)

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        return (y, ops.square(1 / given["sigma"])) if given.link("mu") == "identity" else None

    def latent_variance(self, given: Given) -> Floats | None:
        return given["sigma"] ** 2 if self.link() == "identity" else None


class Lognormal(Gaussian):
    name = "lognormal"
    has_log_scale = True
    dpars = (mu("identity", "inverse"), SIGMA)
    support = POSITIVE
    additions = (*Family.additions, "mi")
    has_residuals = False
    latent_variance_source = "the residual variance of the log response, as in Lynch (1991)"

    def on_link_scale(self, y: Floats) -> Floats | None:
        return np.log(np.where(y == 0, 0.1, y))

    def log_density(self, y: Array, given: Given) -> Array:
        return super().log_density(ops.log(y), given) - ops.log(y)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        return super().log_tail(ops.log(y), given, upper)

    def mean(self, given: Given) -> Floats:
        return np.exp(given["mu"] + given["sigma"] ** 2 / 2)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        return ranges.tilted_mean(self, lower, upper, given, given.with_value("mu", given["mu"] + given["sigma"] ** 2))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return np.exp(super().simulate(given, shape, rng))

    def normal_form(self, y: Array, given: Given) -> tuple[Array, Array] | None:
        return super().normal_form(ops.log(y), given)


class Student(Family):
    name = "student"
    dpars = (*Gaussian.dpars, NU)
    additions = Gaussian.additions
    has_residuals = True
    latent_variance_source = "the variance of the t-distributed residuals, sigma^2 nu / (nu - 2)"

    @property
    def is_scale_mixture(self) -> bool:
        return type(self) is Student and self.link() == "identity"

    def mixing_weights(self, scores: Array, given: Given) -> tuple[Array, Array]:
        """A weight is gamma(nu / 2, nu / 2), so its cube root is nearly normal (Wilson & Hilferty 1931)."""
        shape = given["nu"] / 2
        sd = 1 / (3 * ops.sqrt(shape))
        moved = np.log(np.expm1(SHARPNESS)) + SHARPNESS * sd * (scores - sd)
        root = ops.softplus(moved) / SHARPNESS
        log_root, log_slope = ops.log(root), moved - SHARPNESS * root  # the slope of a softplus is a sigmoid
        constant = (shape - 0.5) * ops.log(shape) - ops.gammaln(shape)
        return 3 * log_root, (3 * shape - 1) * log_root - shape * root * ops.square(root) + log_slope + constant

    def log_density(self, y: Array, given: Given) -> Array:
        nu = given["nu"]
        constant = ops.log_rising(nu / 2, 0.5) - ops.log(nu * np.pi) / 2 - given.log("sigma")
        return constant - (nu + 1) / 2 * ops.log1p(ops.square(standardised(y, given)) * (1 / nu))

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        t = (y - given["mu"]) * (1 / given.positive("sigma"))
        return tails.log_student_cdf(given.log("nu"), -t if upper else t)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        log_mass, nu = self.log_between(lower, upper, given), given["nu"]

        def edge(bound: Floats) -> Floats:
            z = standardised(np.where(np.isfinite(bound), bound, 0), given)
            moment = (nu + z**2) * ranges.height(self, bound, given, log_mass)
            return np.where(np.isfinite(bound) | (nu > 1), moment, np.nan)

        return given["mu"] + given["sigma"] ** 2 * (edge(lower) - edge(upper)) / (nu - 1)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return given["mu"] + given.positive("sigma") * rng.standard_t(given.positive("nu"), shape)

    def latent_variance(self, given: Given) -> Floats | None:
        if self.link() != "identity":
            return None
        nu, square = given["nu"], given["sigma"] ** 2
        return np.where(nu > 2, square * nu / np.where(nu > 2, nu - 2, 1), np.where(square > 0, np.inf, 0))
