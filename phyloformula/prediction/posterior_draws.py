"""Draws of predictors, means, outcomes and log-likelihoods."""

from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from phyloformula.posterior.arguments import refuse_unknown, require_choice, require_flags
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import Resp, Selection, generator, select_draws, select_responses
from phyloformula.prediction import quantities
from phyloformula.prediction.context import PredictionRequest
from phyloformula.prediction.new_levels import SAMPLE_NEW_LEVELS

if TYPE_CHECKING:
    from xarray import DataArray


class PredictionOptions(TypedDict, total=False):
    """What every kind of prediction takes. `posterior_epred` describes them."""

    allow_new_levels: bool
    sample_new_levels: str
    data2: Any
    resp: Resp
    ndraws: int | None
    draw_ids: Any
    seed: Any


def read_options(
    fit: Posterior, newdata: Any, re_formula: Any, options: PredictionOptions, with_response: bool
) -> tuple[PredictionRequest, Selection, np.random.Generator]:
    refuse_unknown(options, ["newdata", "re_formula", *PredictionOptions.__annotations__])
    request = PredictionRequest(
        select_responses(fit.design, options.get("resp")),
        with_response,
        newdata,
        re_formula,
        options.get("allow_new_levels", False),
        options.get("sample_new_levels", "gaussian"),
        options.get("data2"),
    )
    require_flags(allow_new_levels=request.allow_new_levels)
    require_choice("sample_new_levels", request.sample_new_levels, SAMPLE_NEW_LEVELS)
    return request, select_draws(fit, options.get("ndraws"), options.get("draw_ids")), generator(options.get("seed"))


def draws_of(
    fit: Posterior,
    quantity: quantities.Quantity,
    newdata: Any,
    re_formula: Any,
    options: PredictionOptions,
    with_response: bool = False,
) -> quantities.Evaluated:
    return quantities.collect(fit, quantity, *read_options(fit, newdata, re_formula, options, with_response))


def posterior_epred(
    fit: Posterior,
    newdata: Any = None,
    re_formula: Any = None,
    *,
    dpar: str | None = None,
    nlpar: str | None = None,
    **options: Unpack[PredictionOptions],
) -> "DataArray":
    """Return draws of the expected response.

    Parameters
    ----------
    newdata
        The rows to predict; by default the fitted ones. A species that is in the tree but had no data is drawn
        given its fitted relatives, jointly with the other new ones.
    re_formula
        None includes all group effects, `"NA"` none, and a formula such as `"~ (1|g)"` those that it names.
    dpar, nlpar
        Return this distributional or non-linear parameter instead.
    allow_new_levels
        Whether to accept levels that were not fitted and that no tree or matrix places.
    sample_new_levels
        How to draw those: from the fitted distribution (`"gaussian"`), as a random fitted level in each draw
        (`"uncertainty"`), or as the same one in all draws (`"old_levels"`).
    data2
        Larger trees or matrices that have the new species, under the model's names for them. A fit pooled over
        trees takes a list, with one for each.
    resp
        One response or a list; by default all.
    ndraws, draw_ids
        How many draws to use, spread evenly over all chains; or which, counted from 0. They make one chain.
    seed
        The same seed gives the same random numbers.

    Returns
    -------
    Dimensions `chain`, `draw` and `obs`, then `category` or `response` if there are several.
    """
    return draws_of(fit, quantities.expected(dpar, nlpar), newdata, re_formula, options).labelled("epred")


def posterior_linpred(
    fit: Posterior,
    newdata: Any = None,
    re_formula: Any = None,
    *,
    transform: bool = False,
    dpar: str | None = None,
    nlpar: str | None = None,
    **options: Unpack[PredictionOptions],
) -> "DataArray":
    """Return draws of the linear predictor, or with `transform` of its inverse link. See `posterior_epred`.

    For ordinal and categorical responses, the inverse link gives each category's probability.
    """
    return draws_of(fit, quantities.predictor(dpar, nlpar, transform), newdata, re_formula, options).labelled("linpred")


def posterior_predict(
    fit: Posterior, newdata: Any = None, re_formula: Any = None, **options: Unpack[PredictionOptions]
) -> "DataArray":
    """Return draws of the response. Categories are numbered from 1. See `posterior_epred`."""
    return draws_of(fit, quantities.outcomes, newdata, re_formula, options).labelled("prediction")


def log_lik(
    fit: Posterior, newdata: Any = None, re_formula: Any = None, **options: Unpack[PredictionOptions]
) -> "DataArray":
    """Return each row's log-likelihood given the group effects, summed over responses. See `posterior_epred`."""
    return draws_of(fit, quantities.log_likelihoods, newdata, re_formula, options, True).labelled("log_lik")
