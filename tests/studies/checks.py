"""What each notebook must have computed. A check runs in the notebook's kernel, and takes its variables by name."""

import numpy as np
import pandas as pd
from scipy import stats

from tests.support import assert_same_posterior


def bird_extinction(birds, fit, kinds, means, new_species, outliers, **_):
    """Least squares gives the exact posterior."""
    x, y = birds.assign(one=1)[["one", "nesting", "size", "status"]].to_numpy(), birds["logtime"].to_numpy()
    unscaled, df = np.linalg.inv(x.T @ x), len(y) - 4
    b = unscaled @ x.T @ y
    variance = np.sum((y - x @ b) ** 2) / df

    def assert_quantiles(found, exact):
        error = np.asarray(found).T - exact.ppf([[0.05], [0.5], [0.95]])
        assert np.abs(error / exact.std()).max() < 0.05

    quantiles = fit.summary(prob=0.9, robust=True)[["l-90% CI", "Estimate", "u-90% CI"]]
    assert_quantiles(quantiles.iloc[:4], stats.t(df, b, np.sqrt(variance * unscaled.diagonal())))
    assert_quantiles(quantiles.loc[["sigma"]] ** 2, stats.invgamma(df / 2, scale=df * variance / 2))
    new = np.column_stack([np.ones(4), kinds])
    leverage = (new @ unscaled @ new.T).diagonal()
    for table, spread in [(means, leverage), (new_species, 1 + leverage)]:
        assert_quantiles(table[["Q5", "Estimate", "Q95"]], stats.t(df, new @ b, np.sqrt(variance * spread)))
    assert list(outliers.index[:4]) == ["Raven", "Jackdaw", "Skylark", "Snipe"]
    np.testing.assert_allclose(outliers["Probability"], [1.00, 0.98, 0.61, 0.40, 0.10], atol=0.015)


def african_p(fits, tutorial, effects, ranking, changed, **_):
    # The tutorial's figures have Monte Carlo error of their own, and two decimals.
    for (model, name), (mean, sd) in tutorial.dropna().iterrows():
        assert_same_posterior(fits[model].summary(), {name: (mean, sd, 1000)})
    assert abs(fits["family"].fixef().loc["Intercept", "Estimate"] - 1.73) < 0.1
    np.testing.assert_allclose(effects.loc[["ngam1268", "kaby1243"], "Estimate"], [2.69, -3.44], atol=0.25)
    assert list(ranking.index) == ["tree", "family", "plain"]
    assert round(changed.to_numpy().mean(), 3) == 0.007


def beetle_spiracles(fits, quadrature, least_squares, **_):
    assert len(fits) == 32 and (fits.table["problems"] == "").all()
    assert len(quadrature) == 16
    for (response, spiracle, name), (mean, sd) in quadrature.iterrows():
        assert_same_posterior(fits[response, spiracle].summary(), {name: (mean, sd, np.inf)})
    # The authors' slope by least squares.
    assert least_squares["area/depth", "S"].low < 0.43005 < least_squares["area/depth", "S"].high


def alpine_soundscapes(fits, sleep_fits, recovered, levels, lme4, **_):
    assert (len(fits), len(sleep_fits)) == (8, 6)
    assert (pd.concat([fits.table, sleep_fits.table])["problems"] == "").all()
    assert recovered["truth"].between(recovered["l-95% CI"], recovered["u-95% CI"]).all()
    assert levels.loc["site__Intercept", "R2"] < 0.6 < 0.8 < levels.loc["site__weeks", "R2"]
    summary = sleep_fits["both"].summary()
    distances = ((summary["Estimate"] - pd.Series(lme4)) / summary["Est.Error"]).abs()
    # The design is balanced, so the coefficients' posterior means are lme4's estimates; the sds' are not.
    assert distances[["b_Intercept", "b_Days"]].max() < 0.1
    assert (distances < 0.5).all()


def all_birds(fit, phylolm, scores, **_):
    summary = fit.summary()
    assert fit.model.nobs == 9993
    assert ((summary["Estimate"] - phylolm["Estimate"]).abs() < 0.15 * summary["Est.Error"]).all()
    np.testing.assert_allclose(summary["Est.Error"].filter(like="b_"), phylolm["Est.Error"].dropna(), rtol=0.1)
    assert scores.loc["tree", "mean absolute error"] < 0.5 * scores.loc["mass alone", "mean absolute error"]
    assert 0.92 < scores.loc["tree", "coverage"] < 0.98
