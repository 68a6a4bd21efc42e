"""The methods of `Fit` for: summaries, draws, diagnostics and questions."""

from phyloformula.results import convergence, group_effects, summary, variables
from phyloformula.results.display import as_html, as_text
from phyloformula.results.posterior import Posterior
from phyloformula.results.printed import fit_page


class Reports(Posterior):
    fixef = summary.fixef
    var_corr = summary.var_corr
    summary = summary.summary
    ranef = group_effects.ranef
    coef = group_effects.coef
    draws = variables.draws
    variables = variables.variables
    diagnose = convergence.diagnose

    def __repr__(self) -> str:
        return as_text(fit_page(self))

    def _repr_html_(self) -> str:
        return as_html(fit_page(self))
