"""The methods of `Fit` for: summaries, draws, diagnostics and questions."""

from phyloformula.results import summary
from phyloformula.results.posterior import Posterior


class Reports(Posterior):
    summary = summary.summary
