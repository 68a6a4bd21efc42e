"""Cross-validation under ar(), against dense algebra and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import phyloformula as pf
from phyloformula.comparison.densities import log_densities, plan_integration
from tests.reports.fits import changed, with_draws

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"g": np.repeat(list("abc"), [7, 5, 1]), "t": range(13), "y": RNG.standard_t(3, 13)})
DATA = DATA.assign(x=RNG.uniform(size=13)).sample(frac=1, random_state=1).reset_index(drop=True)
PRIOR = pf.prior("normal(0, 0.6)", "ar") + pf.prior("normal(0, 1)", "b", dpar="sigma")


def series_fit(p, family="gaussian", count=3):
    model = pf.Model(pf.bf(f"y ~ ar(t, g, p = {p})", "sigma ~ 0 + x"), DATA, family, PRIOR)
    return with_draws(model, count)


def whitening(draw):
    """The matrix that turns residuals into standardised innovations, and the residuals."""
    lags = DATA.t.to_numpy()[:, None] - DATA.t.to_numpy()
    same = DATA.g.to_numpy()[:, None] == DATA.g.to_numpy()
    matrix = np.eye(13) - sum(value * same * (lags == k) for k, value in enumerate(draw.filter(like="ar["), 1))
    return matrix / np.exp(draw["b_sigma_x"] * DATA.x.to_numpy())[:, None], DATA.y.to_numpy() - draw["b_Intercept"]


def given(draw, row, known):
    matrix, residuals = whitening(draw)
    covariance = np.linalg.inv(matrix.T @ matrix)
    weights = np.linalg.solve(covariance[np.ix_(known, known)], covariance[known, row])
    variance = covariance[row, row] - weights @ covariance[known, row]
    return stats.norm.logpdf(residuals[row], weights @ residuals[known], np.sqrt(variance))


@pytest.mark.parametrize("p", [1, 3])
def test_a_row_that_is_left_out_is_given_all_the_others(p):
    fit, rows = series_fit(p), np.arange(13)
    expected = [[given(draw, row, rows[rows != row]) for row in rows] for _, draw in fit.draws().iterrows()]
    np.testing.assert_allclose(log_densities(fit, plan_integration(fit, [""]), rows), expected)


@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("times", [[7, 8, 9, 10, 11], [0, 2, 3, 5, 6, 9, 12], [4]])
def test_held_out_rows_are_given_only_the_fitted_ones(p, times):
    fit, training = series_fit(p), ~DATA.t.isin(times).to_numpy()
    rows, known = np.flatnonzero(~training), np.flatnonzero(training)
    expected = [[given(draw, row, known) for row in rows] for _, draw in fit.draws().iterrows()]
    np.testing.assert_allclose(log_densities(fit, plan_integration(fit, [""], training), rows), expected)


def test_a_student_row_is_given_all_the_others():
    fit = series_fit(2, "student", 1)
    fit = changed(fit, stored=fit.sampled.stored | {"nu": np.full((1, 1), 3.0)})
    matrix, residuals = whitening(fit.draws().iloc[0])

    def joint(shift, row):
        return np.prod((1 + (matrix @ residuals + shift * matrix[:, row]) ** 2 / 3) ** -2.0) * 1e9

    expected = [np.log(joint(0, row) / integrate.quad(joint, -60, 60, (row,), epsabs=0)[0]) for row in range(13)]
    np.testing.assert_allclose(log_densities(fit, plan_integration(fit, [""]), np.arange(13))[0], expected, atol=0.01)


@pytest.mark.long
@pytest.mark.parametrize("family", ["gaussian", "student"])
def test_a_held_out_value_does_not_reach_the_refit_or_the_other_scores(family):
    data = pd.DataFrame({"y": np.random.default_rng(0).normal(size=40).cumsum(), "t": range(40)})
    folds, prior = np.arange(40) // 2 % 2, pf.prior("normal(0, 5)", "Intercept") + pf.prior("normal(0, 2)", "sigma")
    scores = [
        pf.brm("y ~ ar(t)", each, family, prior, seed=1, chains=2, cores=1).kfold(folds=folds, cores=1).elpd_i.values
        for each in (data, data.assign(y=data.y + 10 * (data.t == 4)))
    ]
    others = (folds == 0) & (data.t != 4)
    np.testing.assert_allclose(scores[0][others], scores[1][others], atol=0.3)
    # Between two fitted rows, a random walk is a Brownian bridge.
    y, inner = data.y.to_numpy(), np.arange(4, 37, 4)
    bridge = stats.norm.logpdf(y[inner], (2 * y[inner - 1] + y[inner + 2]) / 3, np.diff(y).std() * np.sqrt(2 / 3))
    assert scores[0][inner].mean() == pytest.approx(bridge.mean(), abs=0.15)


def test_a_series_that_cannot_be_held_out_is_refused():
    fit = with_draws(pf.Model("y | weights(x) ~ ar(t, g)", DATA, prior=pf.prior("normal(0, 0.6)", "ar")), 100)
    assert "only the earlier rows" in fit.loo().note
    with pytest.raises(pf.PhyloformulaError, match="cannot be held out"):
        fit.kfold(2)
