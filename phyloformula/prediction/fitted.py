"""Summaries of predictions, with a row for each row of the data."""

from typing import Any, Unpack

import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.posterior.arguments import require_choice, require_flags
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import response_named, select_responses
from phyloformula.prediction import quantities
from phyloformula.prediction.posterior_draws import (
    Options,
    draws_of,
)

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
    **options: Unpack[Options],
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
    draws = draws_of(fit, quantity, newdata, re_formula, options)
    return _by_row(draws, estimator) if summary else draws.labelled("linpred" if is_linear else "epred")


def predict(
    fit: Posterior,
    newdata: Any = None,
    re_formula: Any = None,
    *,
    summary: bool = True,
    robust: bool = False,
    probs: Any = PROBS,
    hdi: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Summarise `posterior_predict`. An ordinal or categorical response gets each category's share. See `fitted`."""
    require_flags(summary=summary)
    estimator, draws = Estimator(probs, robust, hdi), draws_of(fit, quantities.outcomes, newdata, re_formula, options)
    if not summary:
        return draws.labelled("prediction")
    families = [response_named(fit.design, name).family for name in select_responses(fit.design, options.get("resp"))]
    if all(family.kind != "category" for family in families):
        return _by_row(draws, estimator)
    if len(families) > 1:
        raise PhyloformulaError("Categories cannot be summarised beside other responses. Choose one with resp=.")
    shares = {
        f"P(Y = {label})": (draws.array == code).mean(axis=0)
        for code, label in enumerate(families[0].categories, families[0].first_code)
    }
    return pd.DataFrame(shares, index=draws.index)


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
    **options: Unpack[Options],
) -> Any:
    """Summarise the response minus `method`: `"posterior_predict"` or `"posterior_epred"`. See `fitted`."""
    require_choice("method", method, RESIDUAL_METHODS)
    require_flags(summary=summary)
    estimator, quantity = Estimator(probs, robust, hdi), quantities.errors(RESIDUAL_METHODS[method])
    draws = draws_of(fit, quantity, newdata, re_formula, options, True)
    return _by_row(draws, estimator) if summary else draws.labelled("residual")


def _by_row(draws: quantities.Evaluated, estimator: Estimator) -> pd.DataFrame:
    index = draws.index
    for name, labels in draws.last.items():
        index = pd.MultiIndex.from_product([index.to_flat_index(), labels], names=["obs", name])
    return estimator.table(draws.array.reshape(len(draws.array), -1), index)
