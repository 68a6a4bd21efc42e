"""Successes out of one trial or several."""

from dataclasses import dataclass, replace

import numpy as np

from phyloformula import ops
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.families.base import COUNT, Family, Given, Support, mu, register
from phyloformula.families.links import PROBABILITY_LINKS
from phyloformula.ops import Array, Floats
from phyloformula.rlang.values import Vector, as_factor, as_numeric, is_factor, is_missing, is_text, with_levels


def log_outcomes(given: Given, name: str, successes: Array, failures: Array) -> Array:
    """Return `successes * log(p) + failures * log(1 - p)` for the probability `name`."""
    if given.link(name) == "logit":
        return successes * given.linear[name] - (successes + failures) * ops.softplus(given.linear[name])
    hits, misses = given.log(name), given.log_complement(name)
    return successes * ops.where(successes > 0, hits, 0.0) + failures * ops.where(failures > 0, misses, 0.0)


def log_choose(n: Array, k: Array) -> Array:
    return ops.gammaln(n + 1) - ops.gammaln(k + 1) - ops.gammaln(n - k + 1)


@register
@dataclass(frozen=True)
class Bernoulli(Family):
    name = "bernoulli"
    dpars = (mu(*PROBABILITY_LINKS),)
    support = Support("0 and 1, or two categories", lb=0, ub=1, is_whole=True)
    additions = ("weights", "subset")
    kind = "binary"

    levels: tuple[str, ...] = ()  # failure and success, when the response is not 0 and 1

    def learn(self, response: Vector) -> Family:
        if not (is_text(response) or is_factor(response)) and np.isin(as_numeric(response), (0, 1)).all():
            return self
        levels = tuple(as_factor(response).categories)
        if len(levels) != 2:
            raise PhyloformulaError(
                f"bernoulli needs {self.support.description}, but the values are {listing(levels)}."
            )
        return replace(self, levels=levels)

    def encode(self, response: Vector) -> Floats:
        if not self.levels:
            return as_numeric(response)
        return np.where(is_missing(response), np.nan, with_levels(response, self.levels).codes)

    def log_density(self, y: Array, given: Given) -> Array:
        if given.link("mu") in ("probit", "probit_approx", "cauchit"):
            return given.with_value("mu", (2 * y - 1) * given.linear["mu"], given.link("mu")).log("mu")
        return log_outcomes(given, "mu", y, 1 - y)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return (rng.random(shape) < given["mu"]).astype(float)


@register
class Binomial(Family):
    name = "binomial"
    dpars = (mu(*PROBABILITY_LINKS),)
    support = COUNT
    kind = "count"
    additions = (*Family.additions, "trials")
    required_additions = ("trials",)

    def log_density(self, y: Array, given: Given) -> Array:
        return log_outcomes(given, "mu", y, given["trials"] - y) + log_choose(given["trials"], y)

    def mean(self, given: Given) -> Floats:
        return given["mu"] * given["trials"]

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return rng.binomial(given["trials"].astype(np.int64), given["mu"], shape).astype(float)
