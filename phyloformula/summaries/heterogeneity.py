"""I²: the share of the variation among a meta-analysis's effects that is not due to sampling error."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.posterior.selection import Resp, response_label, response_named
from phyloformula.prediction.true_effects import meta_analysed, sampling_variances
from phyloformula.summaries.variance_components import RESIDUAL, Undefined, variance_components

TOTAL = "total"


def typical_variance(variances: Floats) -> float:
    """Return the typical sampling variance of Higgins & Thompson (2002), equation 9."""
    weights = 1 / variances
    if len(weights) == 1:
        return float(variances[0])
    return float((len(weights) - 1) * weights.sum() / (weights @ (weights.sum() - weights)))


def heterogeneity(
    fit: Posterior,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    hdi: bool = False,
    *,
    resp: Resp = None,
) -> pd.DataFrame:
    """Return I² for each level of a meta-analysis, as a share between 0 and 1 (Nakagawa & Santos 2012).

    A level's I² is its variance, as `signal` defines it, over the sum of all levels' variances and the typical
    sampling variance. With moderators, it is of the variation that they leave. The arguments are those of `fixef`.

    Returns
    -------
    DataFrame
        A row for each group, `residual` if the model has a `sigma`, and their sum `total`. With several responses
        the rows are named like `total__y`. `attrs["sampling_variance"]` has each response's typical one.
    """
    estimator, found, typical = Estimator(probs, robust, hdi), dict[str, Floats](), {}
    for name in meta_analysed(fit, resp):
        by_part, variances = zip(*(_shares(part, name) for part in fit.parts), strict=True)
        found |= {
            "__".join(filter(None, [level, name])): np.concatenate([shares[level] for shares in by_part])
            for level in by_part[0]
        }
        typical[response_label(response_named(fit.design, name))] = float(np.mean(variances))
    table = estimator.table(np.column_stack([*found.values()]), list(found), summary)
    table.attrs["sampling_variance"] = typical
    return table


def _shares(part: Posterior, name: str) -> tuple[dict[str, Floats], float]:
    response = response_named(part.design, name)
    known = sampling_variances(part, response)
    sampling = typical_variance(known[(known > 0) & (part.design.rows.observed[name].weights > 0)])
    try:
        variances = variance_components(part, response, needs_tree=False)
    except Undefined as reason:
        raise PhyloformulaError(f"There is no I² for {response_label(response)}: {reason}.") from None
    if not variances[RESIDUAL].any():
        del variances[RESIDUAL]
    if not variances:
        raise PhyloformulaError(
            "This model assumes that all studies have the same true effect. To estimate their heterogeneity, add "
            "sigma = TRUE to se(), or a term such as (1|study)."
        )
    # A Student distribution with nu <= 2 has an infinite variance, which in the limit is the whole.
    is_infinite = np.isinf(sum(variances.values()))
    sizes = {
        f"{level}_group" if level == TOTAL else level: np.where(is_infinite, np.isinf(variance), variance)
        for level, variance in variances.items()
    }
    total = sum(sizes.values())
    whole = total + np.where(is_infinite, 0, sampling)
    return {level: size / whole for level, size in (sizes | {TOTAL: total}).items()}, sampling
