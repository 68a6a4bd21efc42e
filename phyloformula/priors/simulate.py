"""Independent draws from the prior."""

from collections.abc import Sequence

import numpy as np

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats
from phyloformula.priors.distributions import CONSTANT, Distribution
from phyloformula.priors.matching import Priors
from phyloformula.priors.parameter import Parameter, factor_from_partials, partial_correlation_shapes

REJECTION_ROUNDS = 10_000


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
    frozen, bounds = distribution.frozen(), [distribution.lb, distribution.ub]
    # Each tail is inverted from its own side, where the probabilities are not rounded to 1.
    tail, inverse = (frozen.sf, frozen.isf) if frozen.cdf(distribution.lb) > 0.5 else (frozen.cdf, frozen.ppf)
    return inverse(rng.uniform(*np.sort(tail(bounds)), size=count)).clip(*bounds)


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
    kept = np.empty((0, len(distributions)))
    for _ in range(REJECTION_ROUNDS):
        drawn = np.column_stack([draw_number(each, count, rng) for each in distributions])
        if parameter.kind == "ordered":
            drawn = np.sort(drawn) if len(set(distributions)) == 1 else drawn[(np.diff(drawn) > 0).all(axis=1)]
        kept = np.concatenate([kept, drawn])
        if len(kept) >= count:
            return kept[:count].reshape(count, *parameter.shape)
    raise PhyloformulaError(f"The priors for {listing(parameter.names)} almost never put them in order. Change them.")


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
    return guess.reshape(parameter.shape)


def starting_values(parameters: Sequence[Parameter], priors: Priors) -> dict[str, Floats]:
    values: dict[str, Floats] = {}
    for each in parameters:
        values[each.key] = each.derive(values) if each.derive else starting_value(each, priors.by_key[each.key])
    return values


def draw_proper_priors(
    parameters: Sequence[Parameter], priors: Priors, count: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return independent draws of each sampled parameter, with NaN for any element whose prior is improper."""
    values = {}
    for parameter in parameters:
        distributions = priors.by_key[parameter.key]
        if distributions and all(each.is_proper for each in distributions):
            values[parameter.key] = draw_parameter(parameter, priors, count, rng)
        elif parameter.kind == "real" and any(each.is_proper for each in distributions):
            columns = [
                draw_number(each, count, rng) if each.is_proper else np.full(count, np.nan) for each in distributions
            ]
            values[parameter.key] = np.column_stack(columns).reshape(count, *parameter.shape)
    return values
