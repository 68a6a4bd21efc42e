"""The methods of `Fit` for: prediction and model comparison."""

from phyloformula.results.posterior import Posterior


class Predictions(Posterior):
    pass
