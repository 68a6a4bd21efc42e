"""The methods of `Fit` for: prediction and model comparison."""

from phyloformula.results import fitted as summaries
from phyloformula.results import posterior_draws
from phyloformula.results.posterior import Posterior


class Predictions(Posterior):
    posterior_linpred = posterior_draws.posterior_linpred
    posterior_epred = posterior_draws.posterior_epred
    posterior_predict = posterior_draws.posterior_predict
    log_lik = posterior_draws.log_lik
    fitted = summaries.fitted
    predict = summaries.predict
    residuals = summaries.residuals
