"""A distribution between two bounds: its probability, mean and random draws. Ranges are `lower < Y <= upper`."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.families.dpar_values import Given
from phyloformula.ops import Array, Floats, Indices

EVERYTHING, ABOVE, BELOW, BETWEEN, NOTHING = range(5)
MOST_TERMS = 100_000
# The trapezoid rule converges geometrically in the log of the distance from a density's centre.
NEAREST, FURTHEST, FIRST_STEP, HALVINGS = -18, 20, 0.3, 4
LEAST_ACCEPTANCE = 0.01
BISECTIONS, SMALLEST, LARGEST = 52, 1e-50, 1e100


def log_between(family: Any, lower: Floats, upper: Floats, given: Given) -> Array:
    """Return log P(lower < Y <= upper).

    Each row evaluates only the tails that it needs, so a bound outside the support never reaches a gradient.
    """
    support = family.support
    if support.is_whole:
        lower, upper = np.floor(lower), np.floor(upper)
    top = given.linear.get("trials", support.ub)

    def is_under_all(bound: Floats) -> np.ndarray:
        return (bound < support.lb) | (bound == -np.inf) | ((bound == support.lb) & (not support.includes_lb))

    has_lower, has_upper = ~is_under_all(lower), upper < top
    cases = np.select([has_lower & has_upper, has_lower, has_upper], [BETWEEN, ABOVE, BELOW], EVERYTHING)
    cases[(lower >= upper) | (lower >= top) | is_under_all(upper)] = NOTHING

    def compute(case: int, rows: Indices) -> Array:
        if case in (EVERYTHING, NOTHING):
            return 0.0 if case == EVERYTHING else -np.inf
        some = given.at_rows(rows) if len(rows) < len(cases) else given
        if case == BELOW:
            return family.log_tail(upper[rows], some, False)
        if case == BETWEEN:
            return log_difference(lambda y, side: family.log_tail(y, some, side), lower[rows], upper[rows])
        if support.is_whole and (lower[rows] == support.lb).all():
            return ops.log1mexp(family.log_density(lower[rows], some))
        return family.log_tail(lower[rows], some, True)

    return ops.by_rows(cases, compute)


def log_difference(log_tail: Callable[[Array, bool], Array], lower: Array, upper: Array) -> Array:
    """Return log P(lower < Y <= upper) from `log_tail(y, upper)`, on the side where the tails are not near 1."""
    below, above = log_tail(upper, False), log_tail(lower, True)
    is_left = below < above
    smaller = ops.where(is_left, log_tail(lower, False), log_tail(upper, True))
    return ops.logdiffexp(ops.where(is_left, below, above), smaller)


def height(family: Any, bound: Floats, given: Given, log_mass: Floats) -> Floats:
    """Return the density at a bound over the mass of the range, which is 0 where the bound is infinite."""
    is_finite = np.isfinite(bound)
    if not is_finite.any():
        return np.zeros(1)
    log_density = family.log_density(np.where(is_finite, bound, 0), given)
    return np.exp(np.where(is_finite, log_density - log_mass, -np.inf))


def tilted_mean(family: Any, lower: Floats, upper: Floats, given: Given, tilted: Given) -> Floats:
    """Return the mean within a range, from the size-biased distribution `y * density(y) / mean`.

    `tilted` holds the parameters at which the family is that distribution (for counts, the distribution of y - 1).
    """
    shift = float(family.support.is_whole)
    share = family.log_between(lower - shift, upper - shift, tilted) - family.log_between(lower, upper, given)
    return family.mean(given) * np.exp(share)


def summed_mean(family: Any, lower: Floats, upper: Floats, given: Given) -> Floats:
    """Return the mean of a count within a range, by summing until the range's probability is used up."""
    log_mass = family.log_between(lower, upper, given)
    first = np.maximum(np.floor(lower) + 1, family.support.lb)
    upper = np.minimum(upper, given.linear.get("trials", family.support.ub))
    total, seen = np.zeros(1), np.zeros(1)
    for step in range(MOST_TERMS):
        y = first + step
        share = np.where(y <= upper, np.exp(family.log_density(np.minimum(y, upper), given) - log_mass), 0)
        total, seen = total + y * share, seen + share
        if not np.any(seen < 1 - 1e-10):
            break
    return np.where(seen > 1 - 1e-6, total, np.nan)


def integrated_mean(family: Any, lower: Floats, upper: Floats, given: Given) -> Floats:
    """Return the mean within a range by the trapezoid rule, working outwards from the distribution's own mean."""
    lower, upper = np.maximum(lower, family.support.lb), np.minimum(upper, family.support.ub)
    centre = np.clip(family.mean(given), lower, upper)
    log_mass = family.log_between(lower, upper, given)
    width = np.minimum(ops.exp(log_mass - family.log_density(centre, given)), upper - lower)
    mass = moment = np.zeros(1)
    for halvings in range(HALVINGS + 1):
        step = FIRST_STEP / 2**halvings
        new_nodes = np.arange(NEAREST + step, FURTHEST, 2 * step if halvings else step)
        for (sign, room), node in itertools.product(((-1, centre - lower), (1, upper - centre)), new_nodes):
            with np.errstate(all="ignore"):
                # The distance grows as exp(node), until it nears the bound.
                free = special.expit(np.log(room / width) - node)
                distance = width * np.exp(node) * free
                share = distance * free * np.exp(family.log_density(centre + sign * distance, given) - log_mass)
            share = np.where(np.isfinite(share), share, 0)
            mass, moment = mass + share, moment + sign * distance * share
        # The mass is known, so it shows whether a kink or a steep edge needs a finer step.
        if not np.any(np.abs(mass * step - 1) > 1e-7):
            break
    return centre + moment * step


def simulate_between(
    distribution: Any, lower: Floats, upper: Floats, given: Given, shape: tuple[int, ...], rng: np.random.Generator
) -> Floats:
    """Draw from a truncated distribution by rejection or, where that seldom succeeds, by inverting its CDF."""
    y = np.array(distribution.simulate(given, shape, rng))
    is_outside = (y <= lower) | (y > upper)
    places, given = np.flatnonzero(is_outside), given.at_cells(is_outside)
    lower, upper = (np.broadcast_to(bound, shape)[is_outside] for bound in (lower, upper))
    failures = 0
    while len(places) and failures < 20:
        y.flat[places] = drawn = distribution.simulate(given, (len(places),), rng)
        again = np.flatnonzero((drawn <= lower) | (drawn > upper))
        if len(again) > (1 - LEAST_ACCEPTANCE) * len(places):
            failures += 1
        places, lower, upper, given = places[again], lower[again], upper[again], given.at_rows(again)
    if len(places):
        y.flat[places] = _quantile(distribution, lower, upper, given, rng.random(len(places)))
    return y


def _quantile(distribution: Any, lower: Floats, upper: Floats, given: Given, shares: Floats) -> Floats:
    """Invert the truncated CDF by bisection, on an arcsinh scale so that the response's units do not matter."""
    with np.errstate(all="ignore"):
        wanted = np.log(shares) + distribution.log_between(lower, upper, given)
        low, high = (np.arcsinh(bound.clip(-LARGEST, LARGEST) / SMALLEST) for bound in (lower, upper))
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            reached = distribution.log_between(lower, SMALLEST * np.sinh(middle), given)
            is_past = np.where(np.isnan(reached), middle > 0, reached >= wanted)
            low, high = np.where(is_past, low, middle), np.where(is_past, middle, high)
    y = np.where(np.abs(high) < 1, 0, SMALLEST * np.sinh(high))
    return np.where(np.isfinite(wanted), y.round() if distribution.support.is_whole else y.clip(lower, upper), np.nan)
