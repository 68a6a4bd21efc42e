"""Independent draws from the prior."""

import itertools
from collections.abc import Sequence

import numpy as np

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats
from phyloformula.priors.distributions import CONSTANT, Distribution
from phyloformula.priors.matching import Priors
from phyloformula.priors.parameter import Parameter, factor_from_partials, partial_correlation_shapes

REJECTION_ROUNDS = 2_000
SMALLEST = 1e-300


def require_proper(parameters: Sequence[Parameter], priors: Priors) -> None:
    improper = [
        f"({element.slot})"
        for parameter in parameters
        for element, distribution in zip(parameter.elements, priors.by_key[parameter.key], strict=True)
        if not distribution.is_proper
    ]
    if improper:
        raise PhyloformulaError(
            f"The prior cannot be sampled, because it is flat or improper for {listing(improper, quote=False)}. "
            'Give each a proper prior, such as pf.prior("normal(0, 1)", "b").'
        )


def draw_number(distribution: Distribution, count: int, rng: np.random.Generator) -> Floats:
    if distribution.name == CONSTANT:
        return np.full(count, distribution.arguments[0])
    frozen, lb, ub = distribution.frozen(), distribution.lb, distribution.ub
    with np.errstate(all="ignore"):
        drawn = frozen.rvs(count, random_state=rng)
        if (is_outside := (drawn < lb) | (drawn > ub)).any():
            # Each tail is inverted from its own side, where the probabilities are not rounded to 1.
            tail, inverse = (frozen.sf, frozen.isf) if frozen.cdf(lb) > 0.5 else (frozen.cdf, frozen.ppf)
            drawn[is_outside] = inverse(rng.uniform(*np.sort(tail([lb, ub])), size=is_outside.sum()))
    # A prior as wide as gamma(0.01, 0.01) rounds some draws to its bound.
    return drawn.clip(lb + SMALLEST, ub - SMALLEST)


def draw_ordered(distributions: Sequence[Distribution], count: int, rng: np.random.Generator) -> Floats:
    """Draw an increasing vector. Neighbours with the same prior are sorted, and the rest is rejection sampling."""
    runs = [list(run) for _, run in itertools.groupby(distributions)]
    kept = np.empty((0, len(distributions)))
    for _ in range(REJECTION_ROUNDS):
        size = max(count, 1000)
        drawn = np.hstack([np.sort(np.column_stack([draw_number(prior, size, rng) for prior in run])) for run in runs])
        kept = np.concatenate([kept, drawn[(np.diff(drawn) > 0).all(axis=1)]])
        if len(kept) >= count:
            return kept[:count]
    raise PhyloformulaError(
        "The priors of thresholds or mixture components almost never put them in order. Change them."
    )


def draw_parameter(parameter: Parameter, priors: Priors, count: int, rng: np.random.Generator) -> Floats:
    """Return `count` draws of a parameter that is not derived and has a proper prior."""
    distributions = priors.by_key[parameter.key]
    if parameter.kind == "normal":
        return rng.standard_normal((count, *parameter.shape))
    if parameter.kind == "simplex":
        return rng.dirichlet(np.broadcast_to(distributions[0].arguments, parameter.shape), count)
    if parameter.kind == "correlation":
        shapes = partial_correlation_shapes(parameter.shape[0], distributions[0].arguments[0])
        return factor_from_partials(parameter.shape[0], rng.beta(shapes, shapes, (count, len(shapes))))
    if parameter.kind == "ordered":
        return draw_ordered(distributions, count, rng)
    return np.column_stack([draw_number(distribution, count, rng) for distribution in distributions]).reshape(
        count, *parameter.shape
    )


def draw_prior(
    parameters: Sequence[Parameter], priors: Priors, count: int, rng: np.random.Generator
) -> dict[str, Floats]:
    values: dict[str, Floats] = {}
    for parameter in parameters:
        if parameter.draw:
            value = parameter.draw(values, count, rng)
        else:
            value = parameter.derive(values) if parameter.derive else draw_parameter(parameter, priors, count, rng)
        values[parameter.key] = np.broadcast_to(value, (count, *parameter.shape))
    return values


def starting_value(parameter: Parameter, priors: Sequence[Distribution]) -> Floats:
    """Return the parameter's guess, moved well inside its bounds."""
    if parameter.kind == "correlation":
        return np.eye(parameter.shape[0])
    if parameter.kind == "simplex":
        return np.full(parameter.shape, 1 / parameter.shape[0])
    guess = np.broadcast_to(parameter.guess, parameter.shape).astype(float).ravel()
    spread = np.broadcast_to(parameter.spread, parameter.shape).ravel()
    for i, prior in enumerate(priors):
        if prior.name == CONSTANT:
            guess[i] = prior.arguments[0]
        elif not prior.lb < guess[i] < prior.ub:
            step = min(spread[i], prior.ub - prior.lb) / 2
            guess[i] = prior.lb + step if guess[i] <= prior.lb else prior.ub - step
    if parameter.kind == "ordered" and not (np.diff(guess) > 0).all():
        return _increasing(guess, priors)
    return guess.reshape(parameter.shape)


def _increasing(guess: Floats, priors: Sequence[Distribution]) -> Floats:
    for i, prior in enumerate(priors[1:], start=1):
        if guess[i] <= guess[i - 1]:
            guess[i] = guess[i - 1] + min(1, (prior.ub - guess[i - 1]) / (len(guess) - i + 1))
    return guess


def starting_values(parameters: Sequence[Parameter], priors: Priors) -> dict[str, Floats]:
    values: dict[str, Floats] = {}
    for parameter in parameters:
        values[parameter.key] = (
            parameter.derive(values) if parameter.derive else starting_value(parameter, priors.by_key[parameter.key])
        )
    return values


def draw_proper_priors(
    parameters: Sequence[Parameter], priors: Priors, count: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return independent draws of each sampled parameter, with NaN for any element whose prior is improper."""
    values = {}
    for parameter in parameters:
        distributions = priors.by_key[parameter.key]
        if (distributions or parameter.kind == "normal") and all(
            distribution.is_proper for distribution in distributions
        ):
            values[parameter.key] = draw_parameter(parameter, priors, count, rng)
        elif parameter.kind == "real" and any(distribution.is_proper for distribution in distributions):
            columns = [
                draw_number(distribution, count, rng) if distribution.is_proper else np.full(count, np.nan)
                for distribution in distributions
            ]
            values[parameter.key] = np.column_stack(columns).reshape(count, *parameter.shape)
    return values
