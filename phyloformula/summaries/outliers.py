"""Rows that lie far out in their own distribution."""

from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from phyloformula.design.design import Design
from phyloformula.design.likelihood import Likelihood, State
from phyloformula.design.missing import ERRORS
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError
from phyloformula.families.base import Given
from phyloformula.ops import Floats
from phyloformula.posterior.posterior import Posterior, require_same_rows, training_states
from phyloformula.posterior.selection import response_named, select_responses


def _marginal(likelihood: Likelihood, response: Response, state: State) -> Given:
    """Return each row's own distribution, with its variance under `fcor()` and its known error under `mi()`."""
    observed, family = state.observed[response.name], response.family
    given = response.given(observed, state.linear, state.values)
    if term := likelihood.residual_term:
        given = given.with_value(
            "sigma", given["sigma"] * np.sqrt(term.covariance.variances(state.values)[..., term.codes])
        )
    if np.any(observed.data.get(ERRORS, 0)):
        if not family.has_residuals or family.normal_form(observed.y, given) is None:
            raise PhyloformulaError("Under mi(se), only a Gaussian response has residuals of a known distribution.")
        given = given.with_value("sigma", np.hypot(given["sigma"], given[ERRORS]))
    return given


def _step(response: Response, given: Given, y: Floats) -> tuple[Floats, Floats]:
    """Return the distribution function just below and at each row's value, or at the ends of its censored range."""
    family = response.family
    if family.kind in ("binary", "category"):
        codes = range(0 if family.kind == "binary" else family.first_code, int(np.nanmax(y)) + 1)
        lower = upper = np.zeros(len(y))
        for code in codes:
            chance = np.exp(family.log_density(np.full(len(y), float(code)), given))
            lower, upper = lower + chance * (code < y), upper + chance * (code <= y)
        return lower, upper

    def cdf(at: Floats) -> Floats:
        return np.exp(response.distribution.log_between(np.full(len(y), -np.inf), at, given))

    before, at = np.nextafter(y, -np.inf), y
    if "cens" in given:
        before, at = np.where(given["cens"], [given["cens_lower"], given["cens_upper"]], [before, at])
    elif family.support.is_whole and "weights" not in given:
        upper = cdf(at)  # which costs far more than a density
        return (upper - np.exp(response.distribution.log_density(y, given))).clip(0), upper
    elif not family.support.is_whole and not np.isin(y, [family.support.lb, family.support.ub]).any():
        upper = cdf(at)
        return upper, upper
    return cdf(before), cdf(at)


def _chances(design: Design, response: Response, state: State, tail: float) -> list[Floats]:
    """Return the chance that a point drawn evenly from each row's step is below `tail`, and above `1 - tail`."""
    with np.errstate(all="ignore"):
        given = _marginal(design.likelihood_for(response), response, state)
        lower, upper = _step(response, given, np.asarray(state.observed[response.name].y))
        width = np.maximum(upper - lower, np.finfo(float).tiny)
        return [((tail - lower) / width).clip(0, 1), ((upper - 1 + tail) / width).clip(0, 1)]


def outliers(fit: Posterior, k: float = 2, resp: str | None = None) -> pd.DataFrame:
    """Return the posterior probability that each row's residual is more than `k` standard deviations from 0.

    For a Gaussian model the residual is `(y - mu) / sigma` (Chaloner & Brant 1988), with the group effects in `mu`.
    For another family it is the quantile residual, the normal score of `y` in its distribution (Dunn & Smyth 1996).

    Parameters
    ----------
    k
        At most 7. A row of a correct model has the prior probability `2 * Phi(-k)`, which is 0.046 for 2.
    resp
        The response, if there are several.

    Returns
    -------
    DataFrame
        Indexed like the data: `Probability`, which is the sum of `Below` and `Above`.
    """
    if isinstance(k, bool) or not isinstance(k, Real) or not 0 < float(k) <= 7:
        raise PhyloformulaError(f"`k` must be a number of standard deviations above 0 and at most 7, not {k!r}.")
    names = select_responses(fit.design, resp)
    if len(names) > 1:
        raise PhyloformulaError(f"The model has several responses. Choose one, as in resp='{names[0]}'.")
    family = response_named(fit.design, names[0]).family
    if family.kind in ("category", "composition") and not family.threshold_count:
        raise PhyloformulaError(
            f"The values of the family {family.name} have no order, so they have no residuals. "
            "The pointwise values of fit.loo() show which rows are hard to predict."
        )
    require_same_rows(fit)
    observed = fit.design.rows.observed[names[0]]
    totals = np.zeros((2, len(observed.frame)))
    for part in fit.parts:
        for count, state in training_states(part):
            chances = _chances(part.design, response_named(part.design, names[0]), state, float(special.ndtr(-k)))
            totals += [np.broadcast_to(chance, (count, totals.shape[1])).sum(axis=0) for chance in chances]
    below, above = np.where(np.isnan(np.asarray(observed.y)), np.nan, totals / fit.sampled.count)
    index = observed.frame.scope.data.index[observed.frame.rows]
    return pd.DataFrame({"Probability": below + above, "Below": below, "Above": above}, index)
