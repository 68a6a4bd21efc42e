"""Bayes factors for point hypotheses in a tail and at a bound, against closed forms and quadrature."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import phyloformula as pf

RNG = np.random.default_rng(3)
DATA = pd.DataFrame(RNG.normal(size=(60, 3)), columns=["x", "z", "noise"]).assign(g=np.arange(60) % 10)
DATA["y"] = 0.8 * DATA.x - 0.2 * DATA.z + DATA.noise


def log_ratio(fit, text, **options):
    return np.log(fit.hypothesis(text, **options)["Evid.Ratio"].item())


@cache
def conjugate_fit():
    formula, prior = pf.bf("y ~ 0 + x + z", sigma=1), pf.prior("normal(0, 1)", "b")
    return pf.brm(formula, DATA, prior=prior, sample_prior=True, seed=1, cores=1)


@pytest.mark.parametrize(
    ("text", "weights", "value"),
    [
        ("x = 0", [1, 0], 0),
        ("x - 2 * z = -0.5", [1, -2], -0.5),
        ("z = -0.2", [0, 1], -0.2),
        pytest.param("exp(x) = 1", [1, 0], 0, marks=pytest.mark.long),
        pytest.param("x = 5", [1, 0], 5, marks=pytest.mark.long),
    ],
)
def test_in_a_conjugate_model(text, weights, value):
    columns, weights = DATA[["x", "z"]].to_numpy(), np.array(weights)
    covariance = np.linalg.inv(np.eye(2) + columns.T @ columns)
    posterior = stats.norm(weights @ covariance @ columns.T @ DATA.y, np.sqrt(weights @ covariance @ weights))
    exact = posterior.logpdf(value) - stats.norm.logpdf(value, 0, np.linalg.norm(weights))
    assert log_ratio(conjugate_fit(), text) == pytest.approx(exact, abs=0.15, rel=0.002)


def test_a_curved_hypothesis_in_a_tail_has_none():
    with pytest.warns(pf.PhyloformulaWarning, match="in a tail"):
        assert np.isnan(log_ratio(conjugate_fit(), "x * x - z = 4"))


@pytest.mark.parametrize("spread", [pytest.param(0.0, marks=pytest.mark.long), 1.5])
def test_a_standard_deviation_of_zero(spread):
    data = DATA.assign(y=DATA.noise + spread * np.linspace(-1, 1, 10)[DATA.g])
    same, prior = DATA.g.to_numpy()[:, None] == DATA.g.to_numpy(), pf.prior("exponential(1)", "sd")
    fit = pf.brm(pf.bf("y ~ 0 + (1|g)", sigma=1), data, prior=prior, sample_prior=True, seed=1, cores=1)

    def log_likelihood(sd):
        return stats.multivariate_normal.logpdf(data.y, cov=np.eye(60) + sd**2 * same)

    grid = np.linspace(0, 6, 121)
    ratios = np.exp([log_likelihood(sd) - log_likelihood(0) - sd for sd in grid])
    exact = -np.log(integrate.simpson(ratios, x=grid))
    assert log_ratio(fit, "Intercept = 0", class_="sd", group="g") == pytest.approx(exact, abs=0.2)


@pytest.mark.long
def test_a_heavy_tail_beside_flat_priors():
    """With sigma unknown and few rows, the posterior is Student's t, whose tail a normal would miss by far."""
    data = DATA[:12].assign(y=3 * DATA.x + DATA.noise)
    priors = [pf.prior("", "Intercept"), pf.prior("jeffreys()", "sigma"), pf.prior("normal(0, 100)", "b")]
    line = stats.linregress(data.x, data.y)
    exact = stats.t.logpdf(0, 10, line.slope, line.stderr) - stats.norm.logpdf(0, 0, 100)
    fit = pf.brm("y ~ x", data, prior=priors, sample_prior=True, seed=1, cores=1)
    assert log_ratio(fit, "x = 0") == pytest.approx(exact, abs=0.2)
