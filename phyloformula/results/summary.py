"""Summaries of the parameters."""

import numpy as np
import pandas as pd

from phyloformula.results.posterior import Posterior


def summary(fit: Posterior, prob: float = 0.95) -> pd.DataFrame:
    """Return one row for each parameter, indexed by its brms name."""
    from arviz_stats.base import array_stats

    names = [name for parameter in fit.design.parameters if parameter.section for name in parameter.names]
    draws = np.array([fit.columns[name] for name in names])
    chains = draws.reshape(len(names), fit.sampled.chains, -1)
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=1)
    table = {
        "Estimate": draws.mean(axis=1),
        "Est.Error": draws.std(axis=1, ddof=1),
        f"l-{100 * prob:g}% CI": lower,
        f"u-{100 * prob:g}% CI": upper,
        "Rhat": array_stats.rhat(chains),
        "Bulk_ESS": array_stats.ess(chains),
        "Tail_ESS": array_stats.ess(chains, method="tail", prob=(0.05, 0.95)),
    }
    return pd.DataFrame(table, index=names)
