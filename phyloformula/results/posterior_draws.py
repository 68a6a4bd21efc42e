"""Draws of predictors, means, outcomes and log-likelihoods."""

from typing import TYPE_CHECKING, Any

from phyloformula.results import quantities
from phyloformula.results.posterior import Posterior
from phyloformula.results.scene import Request
from phyloformula.results.selection import Resp, generator, select_draws, select_responses

if TYPE_CHECKING:
    from xarray import DataArray


def _draws(
    fit: Posterior, quantity: Any, is_density: bool, resp: Resp = None, ndraws: Any = None, seed: Any = None
) -> "DataArray":
    request = Request(select_responses(fit.design, resp), is_density)
    return quantities.evaluate(fit, quantity, request, select_draws(fit, ndraws), generator(seed), is_density)


def posterior_linpred(
    fit: Posterior, *, transform: bool = False, dpar: str | None = None, nlpar: str | None = None, **options: Any
) -> "DataArray":
    return _draws(fit, quantities.predictor(dpar, nlpar, transform), False, **options)


def posterior_epred(
    fit: Posterior, *, dpar: str | None = None, nlpar: str | None = None, **options: Any
) -> "DataArray":
    quantity = quantities.means if dpar is None and nlpar is None else quantities.predictor(dpar, nlpar, True)
    return _draws(fit, quantity, False, **options)


def posterior_predict(fit: Posterior, **options: Any) -> "DataArray":
    return _draws(fit, quantities.outcomes, False, **options)


def log_lik(fit: Posterior, **options: Any) -> "DataArray":
    return _draws(fit, quantities.log_likelihoods, True, **options)
