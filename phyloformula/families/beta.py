"""Proportions, and successes whose probability varies like one."""

import numpy as np

from phyloformula import ops
from phyloformula.families import ranges, tails
from phyloformula.families.base import Family, Given, Support, mu, positive
from phyloformula.families.binomial import Binomial, binomial_draws, log_choose, one_trial_fewer
from phyloformula.families.links import PROBABILITY_LINKS
from phyloformula.ops import Array, Floats

PHI = positive("phi", guess=5.0)


def _shapes(given: Given) -> tuple[Array, Array]:
    phi = given.positive("phi")
    return given.probability("mu") * phi, given.complement("mu") * phi


def _log_shapes(given: Given) -> tuple[Array, Array]:
    return given.log("mu") + given.log("phi"), given.log_complement("mu") + given.log("phi")


def _after_a_success(given: Given) -> Given:
    """Return the parameters of beta(a + 1, b), the size-biased form of beta(a, b)."""
    phi = given["phi"]
    return given.with_value("mu", (given["mu"] * phi + 1) / (phi + 1)).with_value("phi", phi + 1)


class Beta(Family):
    name = "beta"
    dpars = (mu(*PROBABILITY_LINKS), PHI)
    support = Support("numbers above 0 and below 1", 0, 1, includes_lb=False, includes_ub=False)
    additions = (*Family.additions, "mi")

    def log_density(self, y: Array, given: Given) -> Array:
        a, b = _shapes(given)
        log_beta = ops.gammaln(a) + ops.gammaln(b) - ops.gammaln(given["phi"])
        return (a - 1) * ops.log(y) + (b - 1) * ops.log1p(-y) - log_beta

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        return tails.log_beta_tail(*_log_shapes(given), ops.log(y) - ops.log1p(-y), upper)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        return ranges.tilted_mean(self, lower, upper, given, _after_a_success(given))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        a, b = (np.maximum(value, 1e-300) for value in _shapes(given))
        is_usable = np.isfinite(a + b)
        return np.where(is_usable, rng.beta(np.where(is_usable, a, 1), np.where(is_usable, b, 1), shape), np.nan)


class BetaBinomial(Binomial):
    name = "beta_binomial"
    dpars = Beta.dpars
    latent_variance_source = ""

    def log_density(self, y: Array, given: Given) -> Array:
        (a, b), trials = _shapes(given), given["trials"]
        ways = log_choose(trials, y) - ops.log_rising(given["phi"], trials)
        return ways + ops.log_rising(a, y) + ops.log_rising(b, trials - y)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        (log_a, log_b), trials = _log_shapes(given), given["trials"]
        if upper:
            return tails.log_beta_binomial_cdf(log_b, log_a, trials - y - 1, trials)
        return tails.log_beta_binomial_cdf(log_a, log_b, y, trials)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        return ranges.tilted_mean(self, lower, upper, given, one_trial_fewer(_after_a_success(given)))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return binomial_draws(given["trials"], Beta().simulate(given, shape, rng), shape, rng)

    def latent_variance(self, given: Given) -> Floats | None:
        return None
