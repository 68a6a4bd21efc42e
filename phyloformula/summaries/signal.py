"""The share of variance that is due to the tree, to each other group, and to the residuals."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from phyloformula.design.design import Design
from phyloformula.design.response import Response
from phyloformula.errors import PhyloformulaError, listing, warn
from phyloformula.formula.spec import MAIN
from phyloformula.latent.related import has_known_residuals, is_sampling_error
from phyloformula.ops import Floats
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.priors.parameter import Naming
from phyloformula.summaries.variance_components import RESIDUAL, Undefined, shared_predictors, variance_components

MOST_INFINITE = 0.5


def _shares(fit: Posterior, position: int, dpar: str, needs_tree: bool) -> dict[str, Floats]:
    by_part = [variance_components(part, part.design.responses[position], needs_tree, dpar) for part in fit.parts]
    variances = {name: np.concatenate([own[name] for own in by_part]) for name in by_part[0]}
    total = sum(variances.values())
    if not np.all(total > 0):
        raise Undefined("nothing makes it vary in some draws")
    # Student's t with nu <= 2 and a series that is not stationary have no finite variance. The limit gives them all.
    is_infinite = np.isinf(total)
    if is_infinite.mean() > MOST_INFINITE:
        raise Undefined(f"its variance is infinite in {is_infinite.mean():.0%} of the draws")
    sizes = {name: np.where(is_infinite, np.isinf(variance), variance) for name, variance in variances.items()}
    return {name: size / sum(sizes.values()) for name, size in sizes.items()}


def _correlations(fit: Posterior, needs_tree: bool) -> dict[str, Floats]:
    """Return the correlations between the effects of different responses, or of different categories."""
    found: dict[str, Floats] = {}
    shared = {response.name: shared_predictors(response) for response in fit.design.responses}
    for block in fit.design.blocks:
        if needs_tree and not block.covariance.is_related:
            continue
        responses = np.array(
            [
                _suffix(naming.resp, naming.dpar if naming.dpar in shared[naming.resp] else "")
                for naming, _ in block.columns
            ]
        )
        rows, columns = np.tril_indices(len(responses), -1)
        differs = responses[rows] != responses[columns]
        for cor in block.cors:
            found |= {name: fit.columns[name] for name in itertools.compress(cor.names, differs)}
    return found


def _suffix(resp: str, dpar: str) -> str:
    """Return how the names of a predictor's rows end."""
    prefix = Naming(resp, "" if dpar == MAIN else dpar).prefix
    return f"__{prefix}" if prefix else ""


def _residual_source(design: Design, response: Response) -> str:
    known = [block.name for block in design.blocks if is_sampling_error(design, block)]
    if has_known_residuals(design, response):
        known.append("fcor()")
    source = response.distribution.latent_variance_source
    return f"{source}, without the known sampling error of {listing(known, quote=False)}" if known else source


def _table(fit: Posterior, estimator: Estimator, summary: bool, needs_tree: bool) -> pd.DataFrame:
    found: dict[str, Floats] = {}
    sources, remarks = {}, []
    wanted = [(i, own, dpar) for i, own in enumerate(fit.design.responses) for dpar in shared_predictors(own)]
    for position, response, dpar in wanted:
        label = response.plan.spec.variable.text + ("" if dpar == MAIN else f" ({dpar})")
        suffix = _suffix(response.name, dpar)
        try:
            shares = _shares(fit, position, dpar, needs_tree)
        except Undefined as reason:
            remarks.append(f"No share of variance is given for {label}: {reason}.")
            continue
        if len(shares) == 2 and not shares[RESIDUAL].any():
            remarks.append(
                f"The share of 1 for {label} is an assumption, not an estimate: the model has no other source of "
                "variance. Add one, with pagel() in fcor() or with sigma = TRUE in se()."
            )
        found |= {name + suffix: share for name, share in shares.items()}
        sources[RESIDUAL + suffix] = _residual_source(fit.design, response)
    correlations = _correlations(fit, needs_tree)
    if not found and not correlations:
        raise PhyloformulaError(" ".join(remarks))
    if remarks:
        warn(" ".join(remarks))
    found |= correlations
    table = estimator.table(np.column_stack([*found.values()]), list(found), summary)
    table.attrs["sources"] = sources
    return table


def signal(
    fit: Posterior, summary: bool = True, robust: bool = False, probs: Sequence[float] = PROBS, hdi: bool = False
) -> pd.DataFrame:
    """Return the posterior share of variance that is due to the tree, and the other shares.

    Variances are on the link scale and averaged over the rows. They allow for the diagonal of each covariance, and
    leave out the population-level effects and the stem that all fitted tips share. The arguments are those of `fixef`.

    Returns
    -------
    DataFrame
        A row for each group, the tree's first, and then `residual`; in each draw they add up to 1. With several
        responses the rows are named like `phylo__y`, and the phylogenetic correlations between responses follow.
        A categorical response has rows such as `phylo__muB` for each category's odds against the reference.
        `attrs["sources"]` says how each residual variance is defined.

    Raises
    ------
    PhyloformulaError
        If the model has no tree, or no accepted definition of the share. If that is so of only some responses, they
        are left out with a warning.
    """
    return _table(fit, Estimator(probs, robust, hdi), summary, needs_tree=True)


def variance_shares(
    fit: Posterior, summary: bool = True, robust: bool = False, probs: Sequence[float] = PROBS, hdi: bool = False
) -> pd.DataFrame:
    """Return the shares of `signal` for any multilevel model. Without a tree, they are intraclass correlations."""
    return _table(fit, Estimator(probs, robust, hdi), summary, needs_tree=False)
