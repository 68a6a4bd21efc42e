"""brms's methods that a fit lacks, and what to use instead."""

from phyloformula.errors import PhyloformulaError

_PAIRS = {
    "add_criterion add_ic": "Nothing needs storing: pf.loo_compare() and pf.model_weights() take fits",
    "as_draws as_draws_df as_draws_list as_draws_matrix as_data_frame as_matrix posterior_samples": "Use fit.draws()",
    "as_draws_array as_draws_rvars as_array as_mcmc": "Use fit.idata.posterior, or fit.draws()",
    "bayes_factor": "Use pf.bayes_factor(fit, other)",
    "bridge_sampler": "Use fit.marginal_likelihood()",
    "emmeans emtrends": "Use fit.marginal_means(), fit.contrasts() or fit.slopes()",
    "conditional_smooths marginal_effects marginal_smooths": "Use fit.conditional_effects()",
    "control_params": "print(fit) shows the sampler's settings",
    "default_prior get_prior prior_summary": "Use fit.model.priors",
    "expose_functions inits stancode standata": "No Stan is involved; fit.model.to_pymc() gives the PyMC model",
    "family valid_dpars": "Use fit.model.family",
    "formula getCall autocor": "Use fit.model.formula",
    "launch_shinystan": "Use fit.plot() and fit.diagnose(), or pass fit.idata to ArviZ",
    "log_posterior nuts_params": "Use fit.idata.sample_stats",
    "logLik": "Use fit.log_lik()",
    "LOO loo_subsample psis": "Use fit.loo()",
    "loo_compare": "Use pf.loo_compare(fit, other)",
    "loo_epred loo_linpred loo_predict loo_predictive_interval loo_pit": (
        "fit.check_residuals(summary=False) places each row in its leave-one-out prediction"
    ),
    "loo_model_weights model_weights": "Use pf.model_weights(fit, other)",
    "loo_moment_match reloo": "Use fit.loo(reloo=True)",
    "loo_R2": "Use fit.bayes_r2(), or compare models with fit.loo()",
    "mcmc_plot stanplot": "Use fit.plot_estimates()",
    "model_frame data": "Use fit.model.data",
    "nchains ndraws niterations nsamples": "Use fit.idata.posterior.sizes",
    "neff_ratio rhat posterior_summary posterior_interval": "Use fit.summary()",
    "ngrps": "print(fit) counts each group's levels, and fit.ranef() lists them",
    "nobs": "Use fit.model.nobs",
    "nvariables parnames": "Use fit.variables()",
    "pairs": "Use fit.plot_pairs()",
    "post_prob": 'Use pf.model_weights(fit, other, method="bma")',
    "posterior_average pp_average": "Use pf.average(fit, other)",
    "posterior_smooths": "Use fit.posterior_linpred() with newdata that varies only the smooth's variable",
    "pp_mixture": "fit.posterior_epred(dpar=...) gives each component's parameters",
    "predictive_error": "Use fit.residuals(summary=False)",
    "predictive_interval": "Use fit.predict(probs=...)",
    "prepare_predictions": "Use fit.posterior_linpred() or fit.posterior_epred()",
    "print": "Use print(fit)",
    "prior_draws prior_samples": "Fit with sample_prior=True, and read fit.idata.prior",
    "restructure": "pf.load() brings a saved fit up to date",
    "VarCorr": "Use fit.var_corr()",
    "vcov": "Use fit.fixef(summary=False).cov()",
    "WAIC": "Use fit.waic()",
}
ADVICE = {name: advice for names, advice in _PAIRS.items() for name in names.split()}


class AbsentMethodError(PhyloformulaError, AttributeError):
    """A brms method that a fit lacks. It is also an AttributeError, so that `hasattr` answers False."""


def refuse_brms_method(name: str) -> None:
    if name in ADVICE:
        raise AbsentMethodError(f"A fit has no {name}(), unlike one of brms. {ADVICE[name]}.")
