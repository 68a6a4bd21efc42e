"""The methods of `Fit` for: summaries, draws, diagnostics and questions."""

from functools import cached_property
from typing import TYPE_CHECKING

from phyloformula.results import (
    convergence,
    group_effects,
    hypothesis,
    outliers,
    prior_influence,
    signal,
    summary,
    variables,
)
from phyloformula.results.display import as_html, as_text
from phyloformula.results.posterior import Posterior
from phyloformula.results.printed import fit_page

if TYPE_CHECKING:
    from xarray import DataTree


class Reports(Posterior):
    fixef = summary.fixef
    var_corr = summary.var_corr
    summary = summary.summary
    ranef = group_effects.ranef
    coef = group_effects.coef
    draws = variables.draws
    variables = variables.variables
    diagnose = convergence.diagnose
    hypothesis = hypothesis.hypothesis
    outliers = outliers.outliers
    variance_shares = signal.variance_shares
    signal = signal.signal
    prior_sensitivity = prior_influence.prior_sensitivity
    prior_contraction = prior_influence.prior_contraction

    @cached_property
    def idata(self) -> "DataTree":
        """The fit as ArviZ takes it: numbers under brms's names, and group effects as labelled arrays.

        `log_likelihood`, `log_prior`, `posterior_predictive` and effects that were integrated out are made when read.
        """
        from phyloformula.results.inference_data import inference_data

        return inference_data(self)

    def __repr__(self) -> str:
        return as_text(fit_page(self))

    def _repr_html_(self) -> str:
        return as_html(fit_page(self))
