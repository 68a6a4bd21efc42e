"""The Bayes factor for a point hypothesis: the posterior's density there over the prior's (Dickey & Lientz 1970).

Among the draws a kernel estimate gives the posterior's density. In a tail or at a bound there are too few draws for
that, so the density is found as a ratio of two marginal likelihoods: with and without one more observation, which
says that the quantity is 0 with a tiny error.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.comparison.evidence import ANNEALING, DRAWS, WARMUP
from phyloformula.comparison.psis import log_mean_exp
from phyloformula.design.design import Design
from phyloformula.executors import ONE_BLAS_THREAD
from phyloformula.ops import Array, Floats, Values
from phyloformula.posterior.posterior import Posterior
from phyloformula.priors.distributions import CONSTANT, Distribution
from phyloformula.priors.parameter import Parameter
from phyloformula.summaries.convergence import is_prior_only
from phyloformula.summaries.prior_draws import prior_columns

TAIL = 0.05  # with a smaller share of the draws on one side, a kernel estimate is too rough
KEY = "hypothesis"

type Quantity = Callable[[Mapping[str, Floats]], Floats]  # of the draws of some parameters, by name


class Plane(NamedTuple):
    """A hypothesis in the form `constant + sum(slope * parameter) = 0`."""

    constant: float
    slopes: dict[str, float]

    def __call__(self, columns: Mapping[str, Array]) -> Array:
        return self.constant + sum(slope * columns[name] for name, slope in self.slopes.items())


def savage_dickey(fit: Posterior, quantity: Quantity, priors: Mapping[str, Floats]) -> float | None:
    """Return the Bayes factor for `quantity = 0`, or None if it lies in a tail whose density cannot be found.

    `priors` has draws from the prior of each parameter that the quantity reads.
    """
    columns = {name: fit.columns[name] for name in priors}
    draws, before = quantity(columns), quantity(priors)
    if not np.isfinite(before).all() or not np.ptp(before) or not np.ptp(draws):
        return np.nan
    if is_prior_only(fit):
        return 1.0
    if (plane := _as_plane(quantity, columns, priors)) is None:
        return _kernel_density(draws) / _kernel_density(before) if _is_among(draws) and _is_among(before) else None
    draws, before = plane(columns), plane(priors)
    # The error must be small beside the distance over which the density changes, which shrinks along a tail.
    is_at_bound = not before.min() < 0 < before.max() and _has_bound_at_zero(fit.design, plane)
    error = draws.std() * (1e-3 if is_at_bound else 0.2 / max(4, abs(draws.mean()) / draws.std()))
    exact = [_log_prior_density(part, plane, error) for part in fit.parts]
    if None in exact and not _is_among(before):
        return None
    log_prior = np.log(_kernel_density(before)) if None in exact else _log_mean(exact)
    if log_prior == -np.inf:  # the prior rules the value out
        return np.nan
    if _is_among(draws):
        return float(np.exp(np.log(_kernel_density(draws)) - log_prior))
    return float(np.exp(_log_mean([_log_posterior_density(part, plane, error) for part in fit.parts]) - log_prior))


def _log_mean(logs: Any) -> float:
    return float(log_mean_exp(np.array(logs)))


def _is_among(draws: Floats) -> bool:
    return bool(TAIL <= np.mean(draws < 0) <= 1 - TAIL)


def _kernel_density(draws: Floats) -> float:
    """Return the density at 0, with a Gaussian kernel and the bandwidth of Silverman's rule, which is R's default."""
    spread = draws.std(ddof=1)
    width = 0.9 * (min(spread, np.ptp(np.quantile(draws, [0.25, 0.75])) / 1.34) or spread) * len(draws) ** -0.2
    return float(np.mean(np.exp(-0.5 * (draws / width) ** 2)) / (width * np.sqrt(2 * np.pi)))


def _as_plane(quantity: Quantity, columns: Mapping[str, Floats], priors: Mapping[str, Floats]) -> Plane | None:
    """Return the quantity as a linear function, or None. One of a single parameter, such as `exp(x) - 1`, counts if it
    has one root.
    """
    both = {name: np.append(columns[name], priors[name]) for name in columns}
    values, matrix = quantity(both), np.column_stack([np.ones(len(next(iter(both.values())))), *both.values()])
    sizes = np.abs(matrix).max(axis=0).clip(1e-300)
    constant, *slopes = np.linalg.lstsq(matrix / sizes, values)[0] / sizes
    if np.allclose(matrix @ [constant, *slopes], values, rtol=0, atol=1e-9 * np.abs(values).max()):
        is_rounding = abs(constant) < 1e-12 * np.abs(values).max()
        return Plane(0.0 if is_rounding else constant, dict(zip(both, slopes, strict=True)))
    if len(both) > 1:
        return None
    from scipy.optimize import brentq

    ((name, draws),) = both.items()
    grid = np.sort(draws)
    crossings = np.flatnonzero(np.diff(quantity({name: grid}) > 0))
    if len(crossings) != 1:
        return None
    return Plane(-brentq(lambda x: quantity({name: np.array([x])})[0], *grid[crossings[0] :][:2]), {name: 1.0})


def _free_numbers(design: Design, plane: Plane) -> Iterator[tuple[Parameter, int, Distribution]]:
    """Yield the numbers with a prior of their own that may move the plane: those in it, and centred intercepts."""
    for parameter in design.parameters:
        if parameter.kind != "real":
            continue
        for position, (name, prior) in enumerate(
            zip(parameter.names, design.priors.by_key[parameter.key], strict=False)
        ):
            if (name in plane.slopes or not parameter.is_needed) and prior.is_proper and prior.name != CONSTANT:
                yield parameter, position, prior


def _has_bound_at_zero(design: Design, plane: Plane) -> bool:
    return len(plane.slopes) == 1 and any(
        np.isclose(plane({name: np.array([prior.lb, prior.ub])}), 0).any()
        for parameter, position, prior in _free_numbers(design, plane)
        if (name := parameter.names[position]) in plane.slopes
    )


def _log_prior_density(part: Posterior, plane: Plane, error: float) -> float | None:
    """Average, over the other parameters' draws, the density of the value that one of them then needs."""
    drawn, best, widest = part.sampled.prior, None, 0.0
    values = plane(prior_columns(part.design, drawn))
    for parameter, position, prior in _free_numbers(part.design, plane):
        own = drawn[parameter.key].reshape(len(values), -1)
        step = np.ptp(np.quantile(own[:, position], [0.25, 0.75]))
        moved = (own + step * (np.arange(own.shape[1]) == position)).reshape(drawn[parameter.key].shape)
        change = abs(signed := np.median(plane(prior_columns(part.design, {**drawn, parameter.key: moved})) - values))
        if change > widest:
            best, widest = (prior, own[:, position], signed / step), change
    if best is None:
        return None
    prior, current, slope = best
    needed, blur = current - values / slope, error / abs(slope)
    with np.errstate(all="ignore"):
        inside = np.log(special.ndtr((prior.ub - needed) / blur) - special.ndtr((prior.lb - needed) / blur))
        logs = prior.log_density(needed.clip(prior.lb + 0.8 * blur, prior.ub - 0.8 * blur)) + inside
    return _log_mean(logs) - np.log(abs(slope))


def _log_posterior_density(part: Posterior, plane: Plane, error: float) -> float:
    design, seed = part.design, part.sampled.settings.seed if part.sampled.settings else 0
    owners = {name: parameter for parameter in design.parameters for name in parameter.names if name in plane.slopes}

    def standardised(values: Values) -> Array:
        columns = {name: part.columns[name][0] for name in plane.slopes}  # for those that are fixed
        return plane(columns | {name: _number(parameter, name, values) for name, parameter in owners.items()}) / error

    observation = Parameter(
        KEY, (1,), "derived", derive=standardised, density=lambda values: -ops.square(values[KEY]) / 2
    )
    priors = replace(design.priors, by_key=design.priors.by_key | {KEY: ()})
    pinned = replace(design, parameters=(*design.parameters, observation), priors=priors)
    nuts = {"target_accept": part.sampled.attempts[-1].adapt_delta if part.sampled.attempts else 0.8}
    seeds = np.random.SeedSequence([seed or 0, 2])
    with ONE_BLAS_THREAD:
        ratio = _log_integral(pinned, nuts, seeds) - _log_integral(design, nuts, seeds)
    return ratio - np.log(error * np.sqrt(2 * np.pi))


def _log_integral(design: Design, nuts: dict[str, float], seeds: np.random.SeedSequence) -> float:
    """Return the log marginal likelihood, but for constants that do not depend on the hypothesis."""
    from phyloformula.comparison.bridge import log_integral
    from phyloformula.inference.chain import Tuning
    from phyloformula.inference.positions import sample_positions

    target, positions, statistics = sample_positions(design, Tuning(WARMUP, DRAWS, 1, nuts), seeds)
    gradients, rng = ANNEALING * statistics["n_steps"].sum(), np.random.default_rng(seeds.spawn(1)[0])
    return log_integral(target, positions, gradients, rng).log_integral


def _number(parameter: Parameter, name: str, values: Values) -> Array:
    """Return one named number of a parameter, with shape (1,)."""
    value, position = values[parameter.key], parameter.names.index(name)
    if parameter.kind != "correlation":
        return value.reshape((-1,))[position : position + 1]
    row, column = (int(indices[position]) for indices in np.tril_indices(parameter.shape[0], -1))
    return (value[row] * value[column]).sum(axis=-1, keepdims=True)
