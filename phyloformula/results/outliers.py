"""Rows that lie far out in their own distribution."""

from numbers import Real

import numpy as np
import pandas as pd
from scipy import special

from phyloformula.design.likelihood import State
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.results.posterior import Posterior
from phyloformula.results.selection import response_label, response_named, select_responses
from phyloformula.results.states import training_states


def _chances(response: Response, state: State, tail: float) -> tuple[Floats, Floats]:
    """Return the chance that each row's probability integral transform is below `tail`, and above `1 - tail`."""
    observed, family = state.observed[response.name], response.family
    given, y = response.given(observed, state.linear, state.values), np.asarray(observed.y)

    def cdf(at: Floats) -> Floats:
        return np.exp(response.distribution.log_cdf(at, given))

    upper = lower = cdf(y)
    support = family.support
    if family.kind != "continuous" or np.isin(y, [support.lb, support.ub]).any():
        # A value that has a probability of its own stands for the whole step of the distribution function.
        before = np.nextafter(y, -np.inf) if family.kind == "continuous" else y - 1
        lower = np.where(y > support.lb, cdf(np.maximum(before, support.lb)), 0.0)
    step = upper - lower
    return (
        np.where(step > 0, ((tail - lower) / step).clip(0, 1), upper < tail),
        np.where(step > 0, ((upper - 1 + tail) / step).clip(0, 1), lower > 1 - tail),
    )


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
    totals: list[Floats | float] = [0.0, 0.0]
    for part in fit.parts:
        response = response_named(part.design, names[0])
        frame = part.design.rows.observed[response.name].frame
        for count, state in training_states(part):
            try:
                with np.errstate(all="ignore"):
                    chances = _chances(response, state, float(special.ndtr(-k)))
            except NotImplementedError:
                raise PhyloformulaError(
                    f"The family {response.family.name} gives {response_label(response)} no order, so it has no "
                    "residuals. The pointwise values of fit.loo() show which rows are hard to predict."
                ) from None
            totals = [
                total + np.broadcast_to(chance, (count, len(frame))).sum(axis=0)
                for total, chance in zip(totals, chances, strict=True)
            ]
    below, above = (total / fit.sampled.count for total in totals)
    return pd.DataFrame(
        {"Probability": below + above, "Below": below, "Above": above}, frame.scope.data.index[frame.rows]
    )
