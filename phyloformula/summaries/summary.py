"""Summaries of the parameters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import chosen
from phyloformula.posterior.estimates import PROBS, Estimator, labelled_index
from phyloformula.posterior.posterior import Posterior, by_part
from phyloformula.priors.parameter import Naming
from phyloformula.summaries.convergence import mixing_by_part
from phyloformula.summaries.variables import COEFFICIENTS, Catalogue, class_of, reported_names, stacked

BETWEEN = "Between_Share"


def summary(
    fit: Posterior,
    prob: float = 0.95,
    robust: bool = False,
    hdi: bool = False,
    variable: str | Sequence[str] | None = None,
    regex: bool = False,
) -> pd.DataFrame:
    """Return one row for each parameter, indexed by its brms name.

    Parameters
    ----------
    prob
        The probability that the interval holds.
    robust
        Give the median and the median absolute deviation, in place of the mean and the standard deviation.
    hdi
        Give the shortest interval, in place of the one with equal tails.
    variable, regex
        Other variables to summarise, chosen as in `draws`.

    Returns
    -------
    DataFrame
        `Estimate`, `Est.Error`, the interval, `Rhat`, `Bulk_ESS` and `Tail_ESS`; the last three are NaN for a constant.
        For a fit pooled over trees or data sets, `Rhat` is the worst within any of them, the effective sizes are
        summed, and `Between_Share` is the share of the posterior variance that lies between them.
    """
    estimator, catalogue = Estimator.central(prob, robust, hdi), Catalogue(fit)
    names = catalogue.select(variable, regex, reported_names(fit))
    draws = catalogue.draws(names)
    table = estimator.table(draws, names).set_axis(["Estimate", "Est.Error", *estimator.interval_names], axis=1)
    rhat, bulk, tail = mixing_by_part(fit, draws)
    table = table.assign(Rhat=np.fmax.reduce(rhat), Bulk_ESS=bulk.sum(axis=0), Tail_ESS=tail.sum(axis=0))
    return table.assign(**{BETWEEN: _share_between(fit, draws)}) if len(fit.parts) > 1 else table


def _share_between(fit: Posterior, draws: Floats) -> Floats:
    centred = draws - np.median(draws, axis=0)
    within = sum(len(own) * own.var(axis=0) for own in by_part(fit, centred)) / len(draws)
    with np.errstate(invalid="ignore"):
        return (1 - within / centred.var(axis=0)).clip(0)


def coefficient_names(fit: Posterior) -> dict[str, str]:
    """Map each population-level coefficient, as `fixef` labels it, to its variable."""
    names = [name for name in reported_names(fit) if class_of(name) in COEFFICIENTS]
    labels = [name.partition("_")[2] for name in names]
    is_repeated = pd.Index(labels).duplicated()
    return {name if repeated else label: name for name, label, repeated in zip(names, labels, is_repeated, strict=True)}


def fixef(
    fit: Posterior,
    summary: bool = True,
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    pars: str | Sequence[str] | None = None,
    hdi: bool = False,
) -> pd.DataFrame:
    """Return the population-level coefficients, intercepts first.

    Parameters
    ----------
    summary
        False returns the draws, with a column for each row of the summary.
    robust
        Give the median and the median absolute deviation, in place of the mean and the standard deviation.
    probs
        The quantiles to give.
    pars
        The coefficients to keep; by default all.
    hdi
        Give the shortest interval that holds as much as lies between the two `probs`.
    """
    names = coefficient_names(fit)
    labels = chosen("pars", pars, list(names))
    return Estimator(probs, robust, hdi).table(stacked(fit, [names[label] for label in labels]), labels, summary)


def var_corr(
    fit: Posterior, summary: bool = True, robust: bool = False, probs: Sequence[float] = PROBS, hdi: bool = False
) -> pd.DataFrame:
    """Return the standard deviations, correlations and covariances of each group's effects and of the residuals.

    The arguments are those of `fixef`.

    Returns
    -------
    DataFrame
        Indexed by `group`, `kind` (`sd`, `cor` or `cov`), `coef` and `other`, which is blank for an `sd`.
        As in brms, the residuals are the group `residual__`, and their `coef` is the response.
    """
    found: dict[tuple[str, str, str, str], Floats] = {}
    for block in fit.design.blocks:
        sds = {name.removeprefix(f"sd_{block.name}__"): fit.columns[name] for name in block.sd.names}
        found |= _spreads(fit, block.name, sds, f"cor_{block.name}")
    sigmas = {response.name: Naming(response.name).name("sigma") for response in fit.design.responses}
    sds = {resp: fit.columns[name] for resp, name in sigmas.items() if name in fit.columns}
    found |= _spreads(fit, "residual__", sds, "rescor")
    if not found:
        raise PhyloformulaError("The model has no group terms and no single residual sigma. Use fit.summary().")
    groups = list(dict.fromkeys(key[0] for key in found))
    keys = sorted(found, key=lambda key: (groups.index(key[0]), ("sd", "cor", "cov").index(key[1])))
    index = labelled_index(dict(zip(["group", "kind", "coef", "other"], zip(*keys, strict=True), strict=True)))
    return Estimator(probs, robust, hdi).table(np.column_stack([found[key] for key in keys]), index, summary)


def _spreads(fit: Posterior, group: str, sds: dict[str, Floats], stem: str) -> dict[tuple[str, str, str, str], Floats]:
    found = {(group, "sd", coef, ""): sd for coef, sd in sds.items()}
    for coef in sds:
        for other in sds:
            if (name := f"{stem}__{coef}__{other}") in fit.columns:
                found[group, "cor", coef, other] = fit.columns[name]
                found[group, "cov", coef, coef] = sds[coef] ** 2
                found[group, "cov", coef, other] = fit.columns[name] * sds[coef] * sds[other]
                found[group, "cov", other, other] = sds[other] ** 2
    return found
