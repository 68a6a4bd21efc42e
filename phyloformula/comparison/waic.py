"""The widely applicable information criterion."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from phyloformula.comparison.densities import density_batches, describe, plan_integration, scored_rows
from phyloformula.comparison.psis import FEWEST_DRAWS, log_mean_exp
from phyloformula.errors import PhyloformulaError, warn
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import Resp, select_responses

if TYPE_CHECKING:
    from phyloformula.comparison.elpd import Waic

LARGE_PENALTY = 0.4  # Vehtari, Gelman & Gabry (2017)


def waic(fit: Posterior, *, resp: Resp = None, integrate: bool = True) -> "Waic":
    """Estimate how well the model predicts each row, by WAIC (Watanabe 2010). `loo` does so more reliably.

    Group effects are integrated out first (Li et al. 2016), and `resp` and `integrate` are as in `loo`.

    Returns
    -------
    ArviZ's kind of result, with `elpd`, `se`, `p` and `elpd_i`. `waic` is `-2 * elpd`.
    """
    from phyloformula.comparison.elpd import Scored, Waic

    require_flags(integrate=integrate)
    responses = select_responses(fit.design, resp)
    rows, draws = scored_rows(fit, responses), min(part.sampled.count for part in fit.parts)
    if draws < FEWEST_DRAWS:
        raise PhyloformulaError(f"waic() needs at least {FEWEST_DRAWS} draws, not {draws}. Fit with a larger `iter`.")
    found = []
    for part in fit.parts:
        integration = plan_integration(part, responses, integrate=integrate)
        found.append(_pointwise(density_batches(part, integration, rows)))
    elpd, lppd = log_mean_exp(np.array(found))
    if (undefined := ~np.isfinite(elpd)).any():
        raise PhyloformulaError(
            f"In some draws the likelihood is zero or undefined for {fit.design.frame.describe(rows[undefined])}. "
            "Check those draws with log_lik()."
        )
    if (is_bad := lppd - elpd > LARGE_PENALTY).any():
        warn(
            f"p_waic is above {LARGE_PENALTY} in {fit.design.frame.describe(rows[is_bad])}, so those estimates are "
            "unreliable. Use loo()."
        )
    method, note = describe(integration, fit.design)
    scored = Scored.of(fit.design, responses, rows)
    return Waic(
        **scored.totals(elpd, lppd),
        p_waic_i=scored.labelled(lppd - elpd, "p_waic_i"),
        n_samples=fit.sampled.count,
        warning=bool(is_bad.any()),
        good_k=np.nan,
        method=method,
        note=note,
    )


def _pointwise(batches: Iterable[Floats]) -> Floats:
    """Return each row's elpd, and its log density before the penalty, from log densities of shape (draws, rows)."""
    with np.errstate(all="ignore"):
        moments = [
            [np.full(batch.shape[1], len(batch)), log_mean_exp(batch), batch.mean(0), batch.var(0)] for batch in batches
        ]
        counts, logs, means, variances = np.stack(moments, axis=1)
        lppd = special.logsumexp(logs, axis=0, b=counts / counts.sum(axis=0))
        between = (means - np.average(means, axis=0, weights=counts)) ** 2
        return np.array([lppd - (counts * (variances + between)).sum(axis=0) / (counts.sum(axis=0) - 1), lppd])
