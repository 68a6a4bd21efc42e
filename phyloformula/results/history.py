"""The methods of `Fit` for: what a fit says of the inner nodes of its tree."""

from phyloformula.results.posterior import Posterior


class History(Posterior):
    pass
