"""Successes out of one trial or several."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from phyloformula import ops
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.families import ranges, tails
from phyloformula.families.base import COUNT, Dpar, Family, Given, Support, mu
from phyloformula.families.links import CDF_LINKS, LINKS, PROBABILITY_LINKS
from phyloformula.ops import Array, Floats
from phyloformula.rlang.values import Vector, as_factor, as_numeric, is_factor, is_missing, is_text, with_levels


def log_outcomes(given: Given, name: str, successes: Array, failures: Array) -> Array:
    """Return `successes * log(p) + failures * log(1 - p)`, where `p` is the parameter `name`."""
    link, linear = given.link(name), given.linear[name]
    if link == "logit":
        return successes * linear - (successes + failures) * ops.softplus(linear)
    if link in CDF_LINKS or ops.is_single(linear):
        hits, misses = given.log(name), given.log_complement(name)
        return successes * ops.where(successes > 0, hits, 0.0) + failures * ops.where(failures > 0, misses, 0.0)
    # Here p can be exactly 0 or 1, where the term that does not count has an infinite gradient.
    p = given.probability(name)
    return successes * ops.log(ops.where(successes > 0, p, 1.0)) + failures * ops.log1p(
        -ops.where(failures > 0, p, 0.0)
    )


def log_outcome(given: Given, name: str, is_success: Array) -> Array:
    """Return log(p) where `is_success` is 1, and log(1 - p) where it is 0."""
    link = LINKS[given.link(name)]
    if link.is_symmetric and given.link(name) != "logit":
        return link.log((2 * is_success - 1) * given.linear[name])
    return log_outcomes(given, name, is_success, 1 - is_success)


def log_choose(n: Array, k: Array) -> Array:
    return ops.gammaln(n + 1) - ops.gammaln(k + 1) - ops.gammaln(n - k + 1)


def binomial_draws(trials: Floats, p: Floats, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    is_usable = np.isfinite(p) & np.isfinite(trials)
    drawn = rng.binomial(np.where(is_usable, trials, 0).astype(np.int64), np.where(is_usable, p, 0), shape)
    return np.where(is_usable, drawn, np.nan)


def one_trial_fewer(given: Given) -> Given:
    return given.with_value("trials", np.maximum(given["trials"] - 1, 0))


def link_variance(link: str) -> Floats | None:
    variance = LINKS[link].latent_variance
    return None if variance is None else np.array([variance])


@dataclass(frozen=True)
class Bernoulli(Family):
    name = "bernoulli"
    dpars = (mu(*PROBABILITY_LINKS),)
    support = Support("0 and 1, or two categories", lb=0, ub=1, is_whole=True)
    additions = ("weights", "subset")
    kind = "binary"
    latent_variance_source = "the variance of the link's distribution, as in Nakagawa, Johnson & Schielzeth (2017)"

    levels: tuple[str, ...] = ()  # failure and success, when the response is not 0 and 1

    @property
    def outcome_labels(self) -> tuple[str, ...]:
        return self.levels or super().outcome_labels

    @property
    def coding(self) -> str:
        return f"'{self.levels[1]}' counts as 1, and '{self.levels[0]}' as 0" if self.levels else ""

    def learn(self, response: Vector) -> Family:
        if not (is_text(response) or is_factor(response)) and np.isin(as_numeric(response), (0, 1)).all():
            return replace(self, levels=())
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
        return log_outcome(given, "mu", y)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        p = given.probability("mu")
        return np.where(np.isnan(p), np.nan, rng.random(shape) < p)

    def latent_variance(self, given: Given) -> Floats | None:
        return link_variance(self.link())


class Binomial(Family):
    name = "binomial"
    dpars: ClassVar[tuple[Dpar, ...]] = Bernoulli.dpars
    support = COUNT
    kind = "count"
    additions = (*Family.additions, "trials")
    required_additions = ("trials",)
    latent_variance_source = Bernoulli.latent_variance_source

    def log_density(self, y: Array, given: Given) -> Array:
        return log_outcomes(given, "mu", y, given["trials"] - y) + log_choose(given["trials"], y)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        log_odds = given.log("mu") - given.log_complement("mu")
        return tails.log_beta_tail(ops.log(y + 1), ops.log(given["trials"] - y), log_odds, not upper)

    def mean(self, given: Given) -> Floats:
        return given["mu"] * given["trials"]

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        return ranges.tilted_mean(self, lower, upper, given, one_trial_fewer(given))

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return binomial_draws(given["trials"], given.probability("mu"), shape, rng)

    def latent_variance(self, given: Given) -> Floats | None:
        return link_variance(self.link())
