"""The widely applicable information criterion."""

from typing import TYPE_CHECKING

import numpy as np

from phyloformula.comparison.densities import describe, log_densities, plan_integration, scored_rows
from phyloformula.comparison.psis import FEWEST_DRAWS, log_mean_exp
from phyloformula.errors import PhyloformulaError, warn
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import Resp, select_responses
from phyloformula.posterior.threads import in_threads

if TYPE_CHECKING:
    from phyloformula.comparison.elpd import Waic

LARGE_PENALTY = 0.4  # Vehtari, Gelman & Gabry (2017)
BATCH_NUMBERS = 2**18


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
        densities = log_densities(part, integration, rows)
        batches = np.array_split(densities, min(len(rows), 1 + densities.size // BATCH_NUMBERS), axis=1)
        found.append(np.concatenate(in_threads(_pointwise, batches), axis=1))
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
    return Waic(
        **Scored.of(fit.design, responses, rows).totals(elpd, lppd),
        n_samples=fit.sampled.count,
        warning=bool(is_bad.any()),
        good_k=None,
        method=method,
        note=note,
    )


def _pointwise(log_densities: Floats) -> Floats:
    """Return each row's elpd, and its log density before the penalty."""
    with np.errstate(invalid="ignore"):
        lppd = log_mean_exp(log_densities)
        return np.array([lppd - log_densities.var(axis=0, ddof=1), lppd])
