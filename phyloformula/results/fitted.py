"""Summaries of predictions, with a row for each row of the data."""

from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.results import quantities
from phyloformula.results.estimates import PROBS, Estimator
from phyloformula.results.posterior import Posterior
from phyloformula.results.posterior_draws import (
    Options,
    draws_of,
    posterior_epred,
    posterior_linpred,
    posterior_predict,
)
from phyloformula.results.selection import response_named, select_responses

if TYPE_CHECKING:
    from xarray import DataArray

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
    **options: Unpack[Options],
) -> Any:
    """Summarise `posterior_epred`, or with `scale="linear"` `posterior_linpred`.

    Parameters
    ----------
    summary
        False returns the draws.
    robust
        Whether to give the median and MAD instead of the mean and standard deviation.
    probs
        The quantiles to give.

    Returns
    -------
    A data frame with the data's index, and a second index level for any categories or responses.
    """
    _require("scale", scale, ("response", "linear"))
    method: Any = posterior_epred if scale == "response" else posterior_linpred
    draws = method(fit, newdata, re_formula, dpar=dpar, nlpar=nlpar, **options)
    return _by_row(draws, probs, robust) if summary else draws


def predict(
    fit: Posterior,
    newdata: Any = None,
    re_formula: Any = None,
    *,
    summary: bool = True,
    robust: bool = False,
    probs: Any = PROBS,
    **options: Unpack[Options],
) -> Any:
    """Summarise `posterior_predict`. An ordinal or categorical response gets each category's share. See `fitted`."""
    draws = posterior_predict(fit, newdata, re_formula, **options)
    if not summary:
        return draws
    families = [response_named(fit.design, name).family for name in select_responses(fit.design, options.get("resp"))]
    if all(family.kind != "category" for family in families):
        return _by_row(draws, probs, robust)
    if len(families) > 1:
        raise PhyloformulaError("Categories cannot be summarised beside other responses. Choose one with resp=.")
    codes = draws.to_numpy()
    shares = {
        f"P(Y = {label})": (codes == code).mean((0, 1))
        for code, label in enumerate(families[0].categories, families[0].first_code)
    }
    return pd.DataFrame(shares, index=pd.Index(draws["obs"].to_numpy()))


def residuals(
    fit: Posterior,
    newdata: Any = None,
    re_formula: Any = None,
    *,
    method: str = "posterior_predict",
    summary: bool = True,
    robust: bool = False,
    probs: Any = PROBS,
    **options: Unpack[Options],
) -> Any:
    """Summarise the response minus `method`: `"posterior_predict"` or `"posterior_epred"`. See `fitted`."""
    _require("method", method, tuple(RESIDUAL_METHODS))
    quantity = quantities.errors(RESIDUAL_METHODS[method])
    draws = draws_of(fit, quantity, newdata, re_formula, options, True).rename("residual")
    return _by_row(draws, probs, robust) if summary else draws


def _require(name: str, value: Any, known: tuple[str, ...]) -> None:
    if value not in known:
        raise PhyloformulaError(f"{name} = {value!r} is not known. Use {listing(known)}.")


def _by_row(draws: "DataArray", probs: Any, robust: bool) -> pd.DataFrame:
    labels = [draws[name].to_numpy() for name in draws.dims[2:]]
    index = pd.Index(labels[0]) if len(labels) == 1 else pd.MultiIndex.from_product(labels, names=draws.dims[2:])
    return Estimator(probs, robust).table(draws.to_numpy().reshape(draws.shape[0] * draws.shape[1], -1), index)
