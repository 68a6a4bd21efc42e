"""Skewed distributions on the whole line."""

from dataclasses import replace

import numpy as np

from phyloformula import ops
from phyloformula.families import ranges, tails
from phyloformula.families.base import SIGMA, Dpar, Family, Given, mu, positive, probability
from phyloformula.families.links import REAL_LINKS
from phyloformula.families.normal import LOG_ROOT_TWO_PI, RESIDUAL_VARIANCE, Gaussian, standardised
from phyloformula.ops import Array, Floats

ALPHA = Dpar(
    "alpha", ("identity", "log", "softplus", "squareplus"), prior="normal(0, 4)", intercept_prior="normal(0, 4)"
)
BETA = replace(positive("beta", "gamma(1, 0.1)", guess=None), intercept_prior="normal(1.7, 1.3)")


class SkewNormal(Family):
    """`mu` and `sigma` are the mean and the standard deviation."""

    name = "skew_normal"
    dpars = (*Gaussian.dpars, ALPHA)
    additions = Gaussian.additions
    latent_variance_source = RESIDUAL_VARIANCE

    def _moments(self, given: Given) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of the standard skew normal."""
        mean = np.sqrt(2 / np.pi) * given["alpha"] / ops.sqrt(1 + ops.square(given["alpha"]))
        return mean, ops.sqrt(1 - ops.square(mean))

    def _standardised(self, y: Array, given: Given) -> Array:
        mean, sd = self._moments(given)
        return mean + (y - given["mu"]) * (sd / given.positive("sigma"))

    def log_density(self, y: Array, given: Given) -> Array:
        z, constant = self._standardised(y, given), ops.log(2 * self._moments(given)[1]) - LOG_ROOT_TWO_PI
        return ops.log_ndtr(given["alpha"] * z) - 0.5 * ops.square(z) + (constant - given.log("sigma"))

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        sign = -1.0 if upper else 1.0
        return tails.log_skew_normal_cdf(sign * self._standardised(y, given), sign * given["alpha"])

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        """Flecher, Allard & Naveau (2010), Truncated skew-normal distributions."""
        (mean, sd), log_mass = self._moments(given), self.log_between(lower, upper, given)
        low, high = (self._standardised(bound, given) * np.hypot(1, given["alpha"]) for bound in (lower, upper))
        log_normal = ranges.log_difference(lambda z, side: ops.log_ndtr(-z if side else z), low, high)
        left, right = (ranges.height(self, bound, given, log_mass) for bound in (lower, upper))
        scale = given["sigma"] / sd
        return given["mu"] + scale * (scale * (left - right) + mean * np.expm1(log_normal - log_mass))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        (mean, sd), (folded, plain) = self._moments(given), rng.standard_normal((2, *shape))
        z = (given["alpha"] * np.abs(folded) + plain) / np.hypot(1, given["alpha"])
        return given["mu"] + given.positive("sigma") * (z - mean) / sd

    def latent_variance(self, given: Given) -> Floats | None:
        return given["sigma"] ** 2 if self.link() == "identity" else None


class ExGaussian(Family):
    """A normal plus an exponential of mean `beta`; `mu` is the mean of their sum."""

    name = "exgaussian"
    dpars = (mu(*REAL_LINKS), SIGMA, BETA)
    additions = (*Family.additions, "mi")
    latent_variance_source = RESIDUAL_VARIANCE

    def _parts(self, y: Array, given: Given) -> tuple[Array, Array]:
        """Return the normal part's z, and the log of beta times the density."""
        ratio = given.positive("sigma") / given.positive("beta")
        z = standardised(y + given["beta"], given)
        is_left = z < ratio
        # Each form would lose its digits to cancellation on the other's side.
        left = ops.log(ops.erfcx(ops.where(is_left, ratio - z, 0.0) * np.sqrt(0.5)) / 2) - 0.5 * ops.square(z)
        right = ratio * (ratio / 2 - z) + ops.log1p(-ops.ndtr(ops.where(is_left, 0.0, ratio - z)))
        return z, ops.where(is_left, left, right)

    def log_density(self, y: Array, given: Given) -> Array:
        return self._parts(y, given)[1] - given.log("beta")

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        z, delayed = self._parts(y, given)
        return ops.logaddexp(ops.log_ndtr(-z), delayed) if upper else ops.logdiffexp(ops.log_ndtr(z), delayed)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        """Integrate by parts, since the density plus beta times its slope is the normal part's density."""
        log_mass, centre = self.log_between(lower, upper, given), given["mu"] - given["beta"]

        def edge(bound: Floats) -> Floats:
            normal = ranges.height(Gaussian(), bound, given.with_value("mu", centre), log_mass)
            distance = np.where(np.isfinite(bound), bound, 0) - centre
            return given["sigma"] ** 2 * normal + given["beta"] * distance * ranges.height(self, bound, given, log_mass)

        return given["mu"] + edge(lower) - edge(upper)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        delay = given.positive("beta") * (rng.standard_exponential(shape) - 1)
        return given["mu"] + given.positive("sigma") * rng.standard_normal(shape) + delay

    def latent_variance(self, given: Given) -> Floats | None:
        return given["sigma"] ** 2 + given["beta"] ** 2 if self.link() == "identity" else None


class AsymmetricLaplace(Family):
    """`mu` is the `quantile` of the response."""

    name = "asym_laplace"
    dpars = (mu(*REAL_LINKS), SIGMA, probability("quantile", guess=0.5))
    additions = ExGaussian.additions
    latent_variance_source = RESIDUAL_VARIANCE

    def log_density(self, y: Array, given: Given) -> Array:
        z, share = standardised(y, given), given["quantile"]
        constant = given.log("quantile") + given.log_complement("quantile") - given.log("sigma")
        return constant - z * ops.where(z < 0, share - 1, share)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        z, share = (y - given["mu"]) * (1 / given.positive("sigma")), given.probability("quantile")
        z, share = (-z, 1 - share) if upper else (z, share)
        beyond = ops.where(z < 0, ops.log(share) + (1 - share) * z, ops.log1p(-share) - share * z)
        return ops.where(z < 0, beyond, ops.log1mexp(beyond))

    def mean(self, given: Given) -> Floats:
        return given["mu"] + given["sigma"] * (1 / given["quantile"] - 1 / given.complement("quantile"))

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        """On each side of `mu`, the part within the range is a truncated exponential."""
        low, high = (standardised(bound, given) for bound in (lower, upper))
        log_masses, means = [], []
        for sign, rate, near, far in (
            (-1, given.complement("quantile"), -high, -low),
            (1, given["quantile"], low, high),
        ):
            start = np.maximum(near, 0)
            # The limits keep an empty side and an endless one finite.
            width = np.clip(rate * (far - start), 1e-300, 700)
            log_masses.append(np.where(far > start, np.log(-np.expm1(-width) / rate) - rate * start, -np.inf))
            means.append(sign * (start + (1 - width / np.expm1(width)) / rate))
        log_odds = log_masses[1] - log_masses[0]
        return given["mu"] + given["sigma"] * (ops.sigmoid(-log_odds) * means[0] + ops.sigmoid(log_odds) * means[1])

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        up, down = rng.standard_exponential((2, *shape))
        return given["mu"] + given.positive("sigma") * (up / given["quantile"] - down / given.complement("quantile"))

    def latent_variance(self, given: Given) -> Floats | None:
        variance = given["sigma"] ** 2 * (given["quantile"] ** -2 + given.complement("quantile") ** -2)
        return variance if self.link() == "identity" else None
