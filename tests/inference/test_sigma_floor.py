"""A modelled sigma that is tiny beside the tree's effects, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.inference.sampling import prepare
from tests.structures.dense import fit_at, given_others
from tests.structures.simulated import tree

RNG = np.random.default_rng(0)
TREE = pf.vcv(tree(30, RNG, "t"), corr=True)
MATRIX = TREE.to_pandas()
DATA = pd.DataFrame({"sp": MATRIX.index, "y": np.linalg.cholesky(MATRIX) @ RNG.normal(size=30)})
LOG_SIGMAS = [-3, -12, -20, -40, -1000]


def model():
    priors = [pf.prior("", "Intercept"), pf.prior("", "Intercept", dpar="sigma"), pf.prior("constant(1)", "sd")]
    return pf.Model("bf(y ~ 1 + (1|gr(sp, cov=A)), sigma ~ 1)", DATA, prior=priors, data2={"A": TREE})


def covariance(log_sigma):
    return MATRIX.to_numpy() + np.exp(2.0 * log_sigma) * np.eye(len(DATA))


@pytest.mark.parametrize("log_sigma", LOG_SIGMAS)
def test_the_density_and_its_slope_in_the_mean(log_sigma):
    target = prepare(model().design, "auto")[0]
    home = target.density(np.array([0.3, 0.0]))[0]
    density, (slope, _) = target.density(np.array([0.3, log_sigma]))
    there, here = (stats.multivariate_normal.logpdf(DATA.y - 0.3, cov=covariance(at)) for at in (log_sigma, 0))
    assert density - home == pytest.approx(there - here, abs=1e-6)
    assert slope == pytest.approx(np.linalg.solve(covariance(log_sigma), DATA.y - 0.3).sum(), abs=1e-4)


@pytest.mark.parametrize("log_sigma", LOG_SIGMAS[1:])
def test_results_at_such_draws(log_sigma):
    fit = fit_at(model(), 100, Intercept=0.3, b_Intercept=0.3, Intercept_sigma=log_sigma, b_sigma_Intercept=log_sigma)[
        0
    ]
    np.testing.assert_allclose(fit.fitted()["Estimate"], DATA.y, atol=1e-5)
    np.testing.assert_allclose(fit.loo().elpd_i, given_others(DATA.y - 0.3, covariance(log_sigma)), atol=1e-6)
