"""Effective draws a second, beside brms, MCMCglmm and Bambi."""

import numpy as np
import pandas as pd

from benchmarks.cases import FEATURES
from benchmarks.ours import run_ours
from benchmarks.peers import run_peer

SEEDS = [1, 2, 3]


def speed(runs):
    """A chain that never moved has no ESS, and counts as 0."""
    return np.median([min((row["ess_bulk"] for row in run["table"]), default=0) / run["seconds"] for run in runs])


def worst_rhat(runs):
    return max(row["rhat"] for run in runs for row in run["table"])


def disagreement(ours, theirs):
    """Return the largest gap between the two programs' posterior means, in Monte Carlo standard errors."""

    def pooled(runs):
        groups = pd.DataFrame([row for run in runs for row in run["table"]]).groupby("variable")
        return groups["mean"].mean(), groups["sd"].mean() ** 2 / groups["ess_bulk"].sum()

    (mean, variance), (their_mean, their_variance) = pooled(ours), pooled(theirs)
    return ((mean - their_mean).abs() / np.sqrt(variance + their_variance)).max()


def measure(case, reuse_peers):
    """Yield a row for each of the case's peers, or one row if it has none."""
    ours = run_ours(case, SEEDS)
    row = {
        "case": case.name,
        "ESS/s": speed(ours),
        "seconds": np.median([run["seconds"] for run in ours]),
        "compile": np.median([run["compile"] for run in ours]),
        "R-hat": worst_rhat(ours),
        **dict.fromkeys(["peer", "peer ESS/s", "ratio", "target", "gap"], np.nan),
    }
    if not case.targets:
        yield row
    for peer, target in case.targets.items():
        theirs = run_peer(peer, case, SEEDS, chains=1 if case in FEATURES else 2, reuse=reuse_peers)
        # Only brms has the same priors.
        gap = disagreement(ours, theirs) if peer == "brms" else np.nan
        ratio = speed(ours) / speed(theirs)
        yield row | {"peer": peer, "peer ESS/s": speed(theirs), "ratio": ratio, "target": target, "gap": gap}
