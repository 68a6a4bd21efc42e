"""The methods of `Fit` for: prediction and model comparison."""

from phyloformula.results import fitted as summaries
from phyloformula.results import posterior_draws, r_squared
from phyloformula.results.posterior import Posterior
from phyloformula.results.validation import kfold as folding
from phyloformula.results.validation import loo as leaving_out


class Predictions(Posterior):
    posterior_linpred = posterior_draws.posterior_linpred
    posterior_epred = posterior_draws.posterior_epred
    posterior_predict = posterior_draws.posterior_predict
    log_lik = posterior_draws.log_lik
    fitted = summaries.fitted
    predict = summaries.predict
    residuals = summaries.residuals
    loo = leaving_out.loo
    kfold = folding.kfold
    bayes_r2 = bayes_R2 = r_squared.bayes_r2
    r2_levels = r_squared.r2_levels
