"""Summaries of predictions, with a row for each row of the data."""

from functools import partial
from typing import Any, Unpack

import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.families.base import Family
from phyloformula.posterior.arguments import require_choice, require_flags
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import response_named
from phyloformula.prediction import quantities
from phyloformula.prediction.posterior_draws import PredictionOptions, draws_of, read_options

RESIDUAL_METHODS = {"posterior_predict": quantities.outcomes, "posterior_epred": quantities.means}


def fitted(
    fit: Posterior,
    newdata: Any = None,
    re_formula: Any = None,
    *,
    scale: str = "response",
    dpar: str | None = None,
    nlpar: str | None = None,
    summary: bool = True,
    robust: bool = False,
    probs: Any = PROBS,
    hdi: bool = False,
    **options: Unpack[PredictionOptions],
) -> Any:
    """Summarise `posterior_epred`, or with `scale="linear"` `posterior_linpred`.

    Parameters
    ----------
    summary, robust, probs, hdi
        As in `fixef`.

    Returns
    -------
    A data frame with the data's index, and a second index level for any categories or responses.
    """
    require_choice("scale", scale, ("response", "linear"))
    require_flags(summary=summary)
    estimator, is_linear = Estimator(probs, robust, hdi), scale == "linear"
    quantity = quantities.predictor(dpar, nlpar, False) if is_linear else quantities.expected(dpar, nlpar)
    if not summary:
        return draws_of(fit, quantity, newdata, re_formula, options).labelled("linpred" if is_linear else "epred")
    wanted = read_options(fit, newdata, re_formula, options, with_response=False)
    return quantities.summarise(fit, quantity, *wanted, partial(_by_row, estimator))


def predict(
    fit: Posterior,
    newdata: Any = None,
    re_formula: Any = None,
    *,
    summary: bool = True,
    robust: bool = False,
    probs: Any = PROBS,
    hdi: bool = False,
    **options: Unpack[PredictionOptions],
) -> Any:
    """Summarise `posterior_predict`. An ordinal or categorical response gets each category's share. See `fitted`."""
    require_flags(summary=summary)
    estimator = Estimator(probs, robust, hdi)
    if not summary:
        return draws_of(fit, quantities.outcomes, newdata, re_formula, options).labelled("prediction")
    request, selection, rng = read_options(fit, newdata, re_formula, options, with_response=False)
    families = [response_named(fit.design, name).family for name in request.responses]
    has_categories = any(family.kind == "category" for family in families)
    if has_categories and len(families) > 1:
        raise PhyloformulaError("Categories cannot be summarised beside other responses. Choose one with resp=.")
    table = partial(_category_shares, families[0]) if has_categories else partial(_by_row, estimator)
    return quantities.summarise(fit, quantities.outcomes, request, selection, rng, table)


def _category_shares(family: Family, draws: quantities.Evaluated) -> pd.DataFrame:
    codes = enumerate(family.categories, family.first_code)
    return pd.DataFrame({f"P(Y = {label})": (draws.array == code).mean(axis=0) for code, label in codes}, draws.index)


def residuals(
    fit: Posterior,
    newdata: Any = None,
    re_formula: Any = None,
    *,
    method: str = "posterior_predict",
    summary: bool = True,
    robust: bool = False,
    probs: Any = PROBS,
    hdi: bool = False,
    **options: Unpack[PredictionOptions],
) -> Any:
    """Summarise the response minus `method`: `"posterior_predict"` or `"posterior_epred"`. See `fitted`."""
    require_choice("method", method, RESIDUAL_METHODS)
    require_flags(summary=summary)
    estimator, quantity = Estimator(probs, robust, hdi), quantities.errors(RESIDUAL_METHODS[method])
    if not summary:
        return draws_of(fit, quantity, newdata, re_formula, options, True).labelled("residual")
    wanted = read_options(fit, newdata, re_formula, options, with_response=True)
    return quantities.summarise(fit, quantity, *wanted, partial(_by_row, estimator))


def _by_row(estimator: Estimator, draws: quantities.Evaluated) -> pd.DataFrame:
    index = draws.index
    for name, labels in draws.last.items():
        index = pd.MultiIndex.from_product([index.to_flat_index(), labels], names=["obs", name])
    return estimator.table(draws.array.reshape(len(draws.array), -1), index)
