"""Zero-inflated and hurdle families. A second process adds zeros to the base family's, or makes all of them."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from phyloformula import ops
from phyloformula.families import ranges
from phyloformula.families.base import Family, Given, Support, probability
from phyloformula.families.beta import Beta, BetaBinomial
from phyloformula.families.binomial import Binomial, log_outcome
from phyloformula.families.counts import NegativeBinomial, Poisson
from phyloformula.families.durations import Gamma
from phyloformula.families.normal import Lognormal
from phyloformula.ops import Array, Floats


def _indicator(y: Array, value: float) -> Array:
    return ops.equal(y, value) * np.float64(1)


class WithZeros(Family):
    """With probability `zero` the response is 0; otherwise it follows `base`. Subclasses declare only those."""

    base: ClassVar[Family]
    zero: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "base" in vars(cls):
            support = cls.base.support
            cls.dpars = (*cls.base.dpars, probability(cls.zero))
            cls.support = replace(support, description=support.description.replace("above", "from"), includes_lb=True)
            cls.additions = tuple(addition for addition in cls.base.additions if addition not in ("rate", "mi"))
            cls.required_additions, cls.kind = cls.base.required_additions, cls.base.kind
            cls.has_log_scale = cls.base.has_log_scale

    def on_link_scale(self, y: Floats) -> Floats | None:
        return self.base.with_links({"mu": self.link()}).on_link_scale(y)

    def _log_base_mass(self, given: Given) -> Array:
        """Return the log probability of the part of `base` that is used."""
        return 0.0

    def _base_lower_bound(self, lower: Floats) -> Floats:
        """Return a lower bound, raised to where the part of `base` that is used begins."""
        return lower

    def _log_rest(self, lower: Floats, upper: Floats, given: Given) -> Array:
        """Return the log probability that `base` makes the response, and it is in this range."""
        log_share = given.log_complement(self.zero) - self._log_base_mass(given)
        return log_share + self.base.log_between(self._base_lower_bound(lower), upper, given)

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        if upper:
            return self._log_rest(y, np.full(len(y), np.inf), given)
        return self.log_between(np.full(len(y), -np.inf), y, given)

    def log_between(self, lower: Floats, upper: Floats, given: Given) -> Array:
        has_zero = (lower < 0) & (upper >= 0)
        rest = self._log_rest(lower, upper, given)
        return ops.logaddexp(ops.where(has_zero, given.log(self.zero), -np.inf), rest) if has_zero.any() else rest

    def mean(self, given: Given) -> Floats:
        return np.exp(given.log_complement(self.zero) - self._log_base_mass(given)) * self.base.mean(given)

    def mean_between(self, lower: Floats, upper: Floats, given: Given) -> Floats:
        share = np.exp(self._log_rest(lower, upper, given) - self.log_between(lower, upper, given))
        with np.errstate(invalid="ignore"):
            return np.where(share == 0, 0, share * self.base.mean_between(self._base_lower_bound(lower), upper, given))

    def _simulate_rest(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return self.base.simulate(given, shape, rng)

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        return np.where(rng.random(shape) < given[self.zero], 0.0, self._simulate_rest(given, shape, rng))


class ZeroInflated(WithZeros):
    zero = "zi"

    def log_density(self, y: Array, given: Given) -> Array:
        counted = given.log_complement(self.zero) + self.base.log_density(y, given)
        return ops.where(ops.equal(y, 0), ops.logaddexp(given.log(self.zero), counted), counted)


class Hurdle(WithZeros):
    zero = "hu"

    def _log_base_mass(self, given: Given) -> Array:
        return ops.log1mexp(self.base.log_density(np.zeros(1), given)) if self.support.is_whole else 0.0

    def _base_lower_bound(self, lower: Floats) -> Floats:
        return np.maximum(lower, 0)

    def log_density(self, y: Array, given: Given) -> Array:
        # The base density is not used at zeros, but must be finite there for its gradient to vanish.
        positive_y = ops.where(y > 0, y, 1.0 if self.support.is_whole else 0.5)
        rest = self.base.log_density(positive_y, given) - self._log_base_mass(given)
        return log_outcome(given, self.zero, _indicator(y, 0)) + ops.where(ops.equal(y, 0), 0.0, rest)

    def _simulate_rest(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        if not self.support.is_whole:
            return self.base.simulate(given, shape, rng)
        return ranges.simulate_between(self.base, np.zeros(1), np.full(1, np.inf), given, shape, rng)


class ZeroInflatedPoisson(ZeroInflated):
    name, base = "zero_inflated_poisson", Poisson()


class ZeroInflatedNegativeBinomial(ZeroInflated):
    name, base = "zero_inflated_negbinomial", NegativeBinomial()


class ZeroInflatedBinomial(ZeroInflated):
    name, base = "zero_inflated_binomial", Binomial()


class ZeroInflatedBetaBinomial(ZeroInflated):
    name, base = "zero_inflated_beta_binomial", BetaBinomial()


class ZeroInflatedBeta(Hurdle):
    name, base, zero = "zero_inflated_beta", Beta(), "zi"


class HurdlePoisson(Hurdle):
    name, base = "hurdle_poisson", Poisson()


class HurdleNegativeBinomial(Hurdle):
    name, base = "hurdle_negbinomial", NegativeBinomial()


class HurdleGamma(Hurdle):
    name, base = "hurdle_gamma", Gamma()


class HurdleLognormal(Hurdle):
    name, base = "hurdle_lognormal", Lognormal()


class ZeroOneInflatedBeta(Family):
    """With probability `zoi` the response is 0 or 1, and then it is 1 with probability `coi`."""

    name = "zero_one_inflated_beta"
    dpars = (*Beta.dpars, probability("zoi"), probability("coi", guess=0.5))
    support = Support("numbers from 0 to 1", 0, 1)
    additions = ("weights", "subset")

    def log_density(self, y: Array, given: Given) -> Array:
        is_one = _indicator(y, 1)
        is_extreme = is_one + _indicator(y, 0)
        inside = Beta().log_density(ops.where(is_extreme > 0, 0.5, y), given)
        rest = ops.where(is_extreme > 0, log_outcome(given, "coi", is_one), inside)
        return log_outcome(given, "zoi", is_extreme) + rest

    def log_tail(self, y: Array, given: Given, upper: bool) -> Array:
        start, end = (y, np.full(len(y), np.inf)) if upper else (np.full(len(y), -np.inf), y)
        extreme = given.log("zoi") + (given.log("coi") if upper else given.log_complement("coi"))
        return ops.logaddexp(extreme, given.log_complement("zoi") + Beta().log_between(start, end, given))

    def mean(self, given: Given) -> Floats:
        return given["zoi"] * given["coi"] + given.complement("zoi") * given["mu"]

    def simulate(self, given: Given, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        is_extreme, is_one = rng.random(shape) < given["zoi"], rng.random(shape) < given["coi"]
        return np.where(is_extreme, is_one, Beta().simulate(given, shape, rng))
