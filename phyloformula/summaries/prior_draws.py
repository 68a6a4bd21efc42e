"""The prior of each parameter: its log density at the posterior's draws, and draws of its own."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from phyloformula.design.design import Design
from phyloformula.ops import Array, Floats
from phyloformula.posterior.posterior import Posterior
from phyloformula.priors.distributions import Distribution
from phyloformula.priors.parameter import Naming, Parameter, partial_correlation_shapes

PREFIX = "prior_"


def prior_columns(design: Design, drawn: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return draws from the prior under the parameters' own names, leaving out those whose prior is improper."""
    if not drawn:
        return {}
    count, values, rng = len(next(iter(drawn.values()))), dict(drawn), np.random.default_rng(0)
    found: dict[str, Floats] = {}
    for parameter in design.parameters:
        shape = (count, *parameter.shape)
        if parameter.key not in values and parameter.draw:
            values[parameter.key] = parameter.draw(values, count, rng)
        elif parameter.key not in values:
            values[parameter.key] = np.broadcast_to(parameter.derive(values) if parameter.derive else np.nan, shape)
        if parameter.names:
            found |= dict(zip(parameter.names, parameter.to_columns(values[parameter.key]).T, strict=True))
    return {name: column for name, column in found.items() if not np.isnan(column).any()}


def brms_prior_names(design: Design) -> dict[str, str]:
    """Map each `prior_*` column of brms to a parameter that has that prior. A shared prior has one column."""
    table = design.priors.table
    own = table[(table["coef"] != "") & (table["prior"] != "")]
    classes_with_own = set(zip(own["class"], own["resp"], own["dpar"], own["nlpar"], own["group"], strict=True))
    found = {}
    for parameter in design.parameters:
        slots = [element.slot for element in parameter.elements]
        classes = {(slot.class_, slot.resp, slot.dpar, slot.nlpar, slot.group) for slot in slots}
        is_shared = parameter.kind == "correlation" or (parameter.kind == "real" and all(s.coef for s in slots))
        if parameter.names and is_shared and len(classes) == 1 and classes.isdisjoint(classes_with_own):
            class_, resp, dpar, nlpar, group = classes.pop()
            stem = f"{class_}_{group}" if group else Naming(resp, dpar, nlpar).name(class_)
            if PREFIX + stem not in found and (parameter.key == stem or parameter.kind == "correlation"):
                found[PREFIX + stem] = parameter.names[0]
                continue
        found |= {PREFIX + name: name for name in parameter.names if slots}
    return found


def parameters_with_priors(fit: Posterior) -> list[Parameter]:
    """Return the parameters whose priors a user can set, as opposed to the hierarchy below them."""
    return [
        parameter
        for parameter in fit.design.parameters
        if (parameter.elements or parameter.lprior) and parameter.key in fit.sampled.stored
    ]


def unstored_priors(fit: Posterior) -> list[str]:
    """Return the parameters that have a prior but no draws, which `from_draws` allows."""
    with_priors = (
        parameter for parameter in fit.design.parameters if parameter.names and (parameter.elements or parameter.lprior)
    )
    return [parameter.key for parameter in with_priors if parameter.key not in fit.sampled.stored]


def log_prior(fit: Posterior, parameter: Parameter) -> Floats:
    """Return a parameter's log prior density at each draw, as it enters brms's `lprior`."""
    found: list[Array] = []
    for part in fit.parts:
        priors, value = part.design.priors.by_key[parameter.key], part.sampled.stored[parameter.key]
        if parameter.lprior:
            found.append(parameter.lprior(part.sampled.stored))
        elif parameter.kind == "correlation":
            found.append(_log_lkj(value, priors[0].arguments[0]))
        elif parameter.kind == "simplex":
            alpha = np.broadcast_to(priors[0].arguments, parameter.shape)
            constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
            found.append(special.xlogy(alpha - 1, value).sum(axis=1) + constant)
        else:
            columns = value.reshape(len(value), -1)
            alike: dict[Distribution, list[int]] = {}
            for position, prior in enumerate(priors):
                alike.setdefault(prior, []).append(position)
            found.append(sum(prior.log_density(columns[:, places]).sum(axis=1) for prior, places in alike.items()))
    return np.concatenate(found)


def total_log_prior(fit: Posterior) -> Floats:
    return sum((log_prior(fit, parameter) for parameter in parameters_with_priors(fit)), np.zeros(fit.sampled.count))


def _log_lkj(factor: Floats, eta: float) -> Floats:
    """Return the LKJ log density of a Cholesky factor. Lewandowski, Kurowicka & Joe (2009), equation 16, has the
    constant.
    """
    size = factor.shape[-1]
    shapes = partial_correlation_shapes(size, eta)
    constant = np.sum((2 * shapes - 1) * np.log(2) + special.betaln(shapes, shapes))
    powers = size - np.arange(1, size + 1) + 2 * (eta - 1)
    return special.xlogy(powers, np.diagonal(factor, axis1=1, axis2=2)).sum(axis=1) - constant
