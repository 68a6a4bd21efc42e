"""K-fold cross-validation."""

from typing import TYPE_CHECKING, Any

import numpy as np

from phyloformula.bound_model import FittedModel
from phyloformula.comparison.densities import log_mean_density, plan_integration, scored_rows
from phyloformula.comparison.folds import assign_folds
from phyloformula.comparison.psis import log_mean_exp
from phyloformula.comparison.refits import Refitter
from phyloformula.posterior.selection import Resp, generator, select_responses

if TYPE_CHECKING:
    from phyloformula.comparison.elpd import KFold


def kfold(
    fit: FittedModel,
    k: int | None = None,
    folds: Any = None,
    group: str | None = None,
    *,
    resp: Resp = None,
    executor: Any = None,
    seed: int | None = None,
    **settings: Any,
) -> "KFold":
    """Refit the model without each fold of rows in turn, and score the predictions for that fold.

    Refits keep the full data's levels, scalings and priors, and predict held-out species through the tree.

    Parameters
    ----------
    k
        The number of folds; 10 by default. brms's `K` works too.
    folds
        `"rows"` deals rows at random. `"grouped"` keeps each level of `group` in one fold, and `"stratified"` spreads
        it over all. `"clades"` holds out whole clades. `"loo"` refits once for each row. Or give each row's fold.
    group
        A column of the data. Without `folds` it means `"grouped"`; without `k` too, a fold for each level, as in brms.
    resp
        The responses to hold out and predict; by default the whole row.
    executor
        A `concurrent.futures.Executor` or Dask client on which to refit. The result does not depend on it.
    seed
        For the folds and the refits. Without one, all models of the same rows get the same folds.
    settings
        `chains`, `iter`, `warmup`, `thin`, `control`, `method`, `cores` and `progress`; by default as in the fit.

    Returns
    -------
    ArviZ's result, with `elpd`, `se`, `p` and `elpd_i`, and each row's fold in `folds`.
    """
    from phyloformula.comparison.elpd import KFold, Scored

    k = settings.pop("K", None) if k is None else k
    refitter, responses = Refitter.of(fit, seed, executor, settings), select_responses(fit.design, resp)
    rows = scored_rows(fit, responses)
    assigned = assign_folds(fit.design, rows, k, folds, group, generator(seed or 0))
    members = np.split(np.argsort(assigned, kind="stable"), np.cumsum(np.bincount(assigned))[:-1])
    plain = [log_mean_density(part, plan_integration(part, responses, integrate=False), rows) for part in fit.parts]
    lppd = log_mean_exp(np.array(plain))
    elpd = np.empty(len(rows))
    elpd[np.concatenate(members)] = np.concatenate(refitter.score([rows[fold] for fold in members], responses))
    scored = Scored.of(fit.design, responses, rows)
    return KFold(
        **scored.totals(elpd, lppd),
        n_samples=fit.sampled.count,
        warning=False,
        good_k=None,  # type: ignore[arg-type]
        n_folds=len(members),
        p_kfold_i=scored.labelled(lppd - elpd, "p_kfold_i"),
        folds=scored.labelled(assigned + 1, "fold"),
    )
