"""The plain model works with PyMC's own sampling, prior prediction and log-likelihood."""

import numpy as np
import pandas as pd
import pytest

from tests.support import conformance_model

PRIOR = "prior(normal(0, 0.5), b)"
QUICK = ("thresholds", "horseshoe")
MODELS = {
    "student": ("y | se(sei, sigma = TRUE) ~ x + (x|g)", "student", PRIOR),
    "ordinal": ("yord ~ z + cs(x)", "sratio", PRIOR),
    "thresholds": ("yord ~ x", "cumulative(probit)", PRIOR + " + prior(constant(0), Intercept, coef = 2)"),
    "censored": (
        "ypos | cens(censored, ypos + 1) + trunc(ub = 500) ~ x",
        "Gamma(log)",
        PRIOR + " + prior(gamma(4, 2), shape)",
    ),
    "hurdle": ("cnt0 ~ x", "hurdle_negbinomial", "prior(skew_normal(0, 1, 2), lb = 0)"),
    "categorical": ("ycat ~ 1", "categorical", None),
    "multinomial": ("cbind(c1, c2, c3) | trials(n) ~ 1", "multinomial", None),
    "mixture": ("ymix ~ 1", "mixture(gaussian, gaussian)", None),
    "horseshoe": ("y ~ x + z", "gaussian", "prior(horseshoe(3)) + prior(jeffreys(), sigma, lb = 0.1, ub = 10)"),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name not in QUICK)) for name in MODELS]
)
@pytest.mark.parametrize("is_compiled", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.filterwarnings("ignore")
def test_pymc_samples_predicts_and_scores_the_plain_model(name, is_compiled):
    import pymc as pm
    import pytensor

    model = conformance_model(*MODELS[name])
    # PyMC's defaults compile for 15 s or more, so the quick test runs each Op in Python, for a few steps.
    flags = {} if is_compiled else {"mode": "FAST_COMPILE", "cxx": ""}
    settings = {"tune": 100} if is_compiled else {"tune": 1, "nuts_sampler": "pymc", "nuts": {"max_treedepth": 1}}
    with pytensor.config.change_flags(**flags), model.to_pymc() as plain:
        (observed,) = (each.name for each in plain.observed_RVs)
        predicted = pm.sample_prior_predictive(20, random_seed=1).prior_predictive[observed]
        idata = pm.sample(3, **settings, chains=1, random_seed=1, progressbar=False, compute_convergence_checks=False)
        log_lik = pm.compute_log_likelihood(idata, progressbar=False).log_likelihood[observed]
    assert predicted.shape[:3] == (1, 20, model.nobs) and np.isfinite(predicted).all()
    columns = {name: each.to_numpy()[0] for name, each in idata.posterior.data_vars.items()}
    draws = {name: each for name, each in columns.items() if each.ndim == 1}
    for block in model.design.blocks:
        for (i, j), _ in np.ndenumerate(columns[block.key][0]):
            draws[f"r_g[{block.levels[i]},{block.columns[j][1]}]"] = columns[block.key][:, i, j]
    np.testing.assert_allclose(log_lik, model.from_draws(pd.DataFrame(draws)).log_lik(), atol=1e-8)
