"""The normalising constant of the prior. The sampler's density omits the constants of truncation and ordering."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from phyloformula.ops import Floats
from phyloformula.priors.distributions import CONSTANT, Distribution
from phyloformula.priors.matching import Priors

# The probabilities at which each ordered element's prior is cut into cells, finer towards the tails.
SHARES = special.ndtr(np.linspace(-8, 8, 4001))


def log_prior_mass(priors: Priors) -> float:
    """Return the log of the integral of the sampler's prior density. All priors must be proper."""
    total = 0.0
    for parameter in priors.parameters:
        if parameter.kind in ("real", "ordered"):
            free = [prior for prior in priors.by_key[parameter.key] if prior.name != CONSTANT]
            total += sum(free.count(prior) * _log_mass(prior) for prior in dict.fromkeys(free))
            total += _log_chance_of_order(free) if parameter.kind == "ordered" else 0.0
    return total


def _log_mass(prior: Distribution) -> float:
    if prior.name == "flat":
        return float(np.log(prior.ub - prior.lb))
    return 0.0 if (prior.lb, prior.ub) == prior.support else prior.log_mass()


def _log_chance_of_order(priors: Sequence[Distribution]) -> float:
    """Return the log probability that independent draws increase, by integrating out one after another."""
    if len(set(priors)) <= 1:
        return -float(special.gammaln(len(priors) + 1))
    edges = np.unique(np.concatenate([_quantiles(prior) for prior in set(priors)]))
    so_far, total = np.ones(len(edges)), 0.0  # the chance that those before are in order and below each edge
    for prior in priors:
        cells = _cell_masses(prior, edges)
        so_far = np.concatenate([[0], np.cumsum(cells / cells.sum() * (so_far[1:] + so_far[:-1]) / 2)])
        total, so_far = total + np.log(so_far[-1]), so_far / so_far[-1]
    return float(total)


def _quantiles(prior: Distribution) -> Floats:
    frozen = prior.frozen()
    tail, inverse = (frozen.sf, frozen.isf) if frozen.cdf(prior.lb) > 0.5 else (frozen.cdf, frozen.ppf)
    first, last = tail([prior.lb, prior.ub])
    return np.append(inverse(first + SHARES * (last - first)).clip(prior.lb, prior.ub), [prior.lb, prior.ub])


def _cell_masses(prior: Distribution, edges: Floats) -> Floats:
    """Return the probability between neighbouring edges, each from the nearer tail to avoid rounding to 1."""
    frozen, inside = prior.frozen(), edges.clip(prior.lb, prior.ub)
    below = frozen.cdf(inside)
    return np.where(below[1:] < 0.5, np.diff(below), -np.diff(frozen.sf(inside)))
