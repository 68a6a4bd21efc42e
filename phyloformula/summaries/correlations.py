"""The correlations among group effects and among residuals, as matrices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from phyloformula.columns.matrix import INTERCEPT
from phyloformula.design.correlated import Correlated
from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.posterior.arguments import require_choice
from phyloformula.posterior.estimates import PROBS, Estimator
from phyloformula.posterior.posterior import Posterior
from phyloformula.priors.parameter import Parameter

RESIDUAL = "residual"


class CorrelationMatrix(NamedTuple):
    parameter: Parameter
    labels: list[str]

    def summarise(self, fit: Posterior, estimator: Estimator) -> dict[str, Floats]:
        """Return a whole matrix for each of the estimator's statistics."""
        numbers = estimator.numbers(np.array([fit.columns[name] for name in self.parameter.names]).T)
        size, found = len(self.labels), {}
        for name, column in zip(estimator.names, numbers.T, strict=True):
            lower = np.zeros((size, size))
            lower[np.tril_indices(size, -1)] = column
            found[name] = lower + lower.T
            np.fill_diagonal(found[name], 0 if name == "Est.Error" else 1)
        return found


def correlation_matrices(design: Design) -> dict[str, CorrelationMatrix]:
    """Return them by group: those of related levels first, and the residuals' last."""
    found = {}
    for block in sorted(design.blocks, key=lambda own: not own.covariance.is_related):
        labels = [
            naming.name(coef="" if coef == INTERCEPT and naming.prefix else coef) for naming, coef in block.columns
        ]
        name = block.key.removeprefix("r_") + ("_group" if block.name == RESIDUAL else "")
        for cor, suffix in zip(block.cors, block.strata.suffixes if block.strata else [""], strict=False):
            found[name + suffix] = CorrelationMatrix(cor, labels)
    for likelihood in design.likelihoods:
        if isinstance(likelihood, Correlated):
            found[RESIDUAL] = CorrelationMatrix(likelihood.rescor, [response.name for response in likelihood.responses])
    if not found:
        raise PhyloformulaError(
            "The model has no correlations. Correlate several responses' effects with an ID, as in (1|p|g), or their "
            "residuals with set_rescor(TRUE)."
        )
    return found


def correlations(
    fit: Posterior,
    group: str | None = None,
    statistic: str = "Estimate",
    robust: bool = False,
    probs: Sequence[float] = PROBS,
    hdi: bool = False,
) -> pd.DataFrame:
    """Return the correlations among the responses, or among any correlated effects, as a matrix.

    Parameters
    ----------
    group
        A group's name, or `"residual"`. By default all matrices stand side by side, under their groups' names.
    statistic
        A column of `fixef`: `"Estimate"`, `"Est.Error"`, or an end of the interval such as `"Q2.5"`.
    robust, probs, hdi
        As in `fixef`.
    """
    matrices, estimator = correlation_matrices(fit.design), Estimator(probs, robust, hdi)
    require_choice("statistic", statistic, estimator.names)
    if group is not None:
        require_choice("group", group, matrices)
    tables = {
        name: pd.DataFrame(matrix.summarise(fit, estimator)[statistic], matrix.labels, matrix.labels)
        for name, matrix in matrices.items()
        if group in (None, name)
    }
    return pd.concat(tables, axis=1, names=["group", None]) if group is None else tables[group]
