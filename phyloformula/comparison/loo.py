"""Leave-one-out cross-validation."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from phyloformula.bound_model import FittedModel
from phyloformula.comparison.densities import (
    BATCH_NUMBERS,
    density_batches,
    describe,
    plan_integration,
    scored_rows,
)
from phyloformula.comparison.psis import FEWEST_DRAWS, Smoothed, good_k, log_mean_exp, smooth
from phyloformula.comparison.refits import Refitter
from phyloformula.errors import PhyloformulaError, warn
from phyloformula.ops import Floats, Indices
from phyloformula.posterior.arguments import require_flags
from phyloformula.posterior.memory import has_separable_rows
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import Resp, select_responses

if TYPE_CHECKING:
    from phyloformula.comparison.elpd import Loo

# Rows in one pass over the draws. Each keeps its least densities, some 200 of them.
ROWS_PER_PASS = 2**19


def loo(
    fit: FittedModel,
    *,
    resp: Resp = None,
    integrate: bool = True,
    reloo: bool = False,
    k_threshold: float | None = None,
    executor: Any = None,
    seed: int | None = None,
    **settings: Any,
) -> "Loo":
    """Estimate how well the model predicts each row from the others, by Pareto-smoothed importance sampling.

    A species with one row says nearly all that is known of its own effect, and importance sampling cannot take
    that back. So group effects are integrated out first: exactly in Gaussian models, and by quadrature in others.

    Parameters
    ----------
    resp
        The responses to leave out and predict; by default the whole row.
    integrate
        False conditions on the drawn effects, as brms does. It estimates the same thing, less reliably.
    reloo
        Whether to refit without each row whose Pareto k is too high.
    k_threshold
        What counts as too high; by default 0.7, or less with fewer than 2,200 draws.
    executor, seed, settings
        For the refits, as in `kfold`.

    Returns
    -------
    ArviZ's result, with `elpd`, `se`, `p`, `elpd_i` and `pareto_k`. `method` and `note` say what was integrated out.
    """
    from phyloformula.comparison.elpd import Loo, Scored

    require_flags(integrate=integrate, reloo=reloo)
    refitter, responses = Refitter.of(fit, seed, executor, settings), select_responses(fit.design, resp)
    rows, draws = scored_rows(fit, responses), min(part.sampled.count for part in fit.parts)
    if draws < FEWEST_DRAWS:
        raise PhyloformulaError(f"loo() needs at least {FEWEST_DRAWS} draws, not {draws}. Fit with a larger `iter`.")
    if k_threshold is not None and (not isinstance(k_threshold, Real) or np.isnan(k_threshold)):
        raise PhyloformulaError(f"`k_threshold` must be a number, such as 0.7, not {k_threshold!r}.")
    threshold = good_k(draws) if k_threshold is None else k_threshold
    (elpd, influence, lppd), (method, note) = _estimate(fit, responses, rows, integrate)
    is_bad = influence > threshold
    if is_bad.any() and reloo:
        elpd[is_bad] = np.concatenate(refitter.score(list(rows[is_bad, None]), responses))
        note = f"{note} Rows that were refitted: {is_bad.sum():,}.".strip()
    elif is_bad.any():
        warn(
            f"Pareto k is above {threshold:.2f} in {fit.design.frame.describe(rows[is_bad])}, so those estimates "
            "are unreliable. Refit them with loo(reloo=True) or, if they are many, use kfold()."
        )
    scored = Scored.of(fit.design, responses, rows)
    return Loo(
        **scored.totals(elpd, lppd),
        n_samples=fit.sampled.count,
        warning=bool(is_bad.any() and not reloo),
        good_k=threshold,
        pareto_k=scored.labelled(np.where(is_bad & reloo, 0, influence), "pareto_k"),
        influence_pareto_k=scored.labelled(influence, "pareto_k"),
        p_loo_i=scored.labelled(lppd - elpd, "p_loo_i"),
        method=method,
        note=note,
        refitted=scored.rows.index[is_bad & reloo],
    )


def _estimate(fit: Posterior, responses: list[str], rows: Indices, integrate: bool) -> tuple[Smoothed, tuple[str, str]]:
    """Return the estimates and how they were made. The predictive densities of pooled parts are averaged with equal
    weights.
    """
    found: list[Floats] = []
    for part in fit.parts:
        integration = plan_integration(part, responses, integrate=integrate)
        # Without group effects, a few rows cost only their share of a pass.
        is_cheap = not part.design.blocks and has_separable_rows(part.design)
        size = max(1, BATCH_NUMBERS // part.sampled.count) if is_cheap else ROWS_PER_PASS
        passes = [
            smooth(density_batches(part, integration, rows[start : start + size]), part.sampled.count)
            for start in range(0, len(rows), size)
        ]
        found.append(np.concatenate(passes, axis=1))
        if (undefined := np.isnan(found[-1][2])).any():
            raise PhyloformulaError(
                f"In some draws the likelihood is undefined for {part.design.frame.describe(rows[undefined])}. "
                "Check those draws with log_lik()."
            )
    elpd, pareto_k, lppd = np.stack(found, axis=1)
    return Smoothed(log_mean_exp(elpd), pareto_k.mean(axis=0), log_mean_exp(lppd)), describe(integration, fit.design)
