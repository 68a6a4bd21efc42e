"""The methods of `Fit` for: pictures."""

from phyloformula.results.posterior import Posterior


class Plots(Posterior):
    pass
