"""Censored Gaussian rows, sampled with their true values, on simulated data."""

import numpy as np
import pytest
from scipy import stats

import phyloformula as pf
from benchmarks.simulate import comparative
from phyloformula.latent import censored_values
from phyloformula.latent.sampling_plan import plan_sampling
from tests.exactness import assert_gradient_is_right

DATA, NEWICK = comparative(12, seed=3)
TREE = pf.vcv(pf.read_tree(NEWICK))
DATA["kind"], DATA["upper"] = ["left", "right", "interval"] + ["none"] * 9, DATA["y"] + 1
FORMULA = "y | cens(kind, upper) ~ 1 + (1|gr(phylo, cov=A))"


def test_the_marginal_likelihood_is_that_of_dense_algebra():
    priors = [
        pf.prior("normal(1, 2)", "Intercept"),
        pf.prior("constant(0.8)", "sd"),
        pf.prior("constant(0.3)", "sigma"),
    ]
    model = pf.Model(FORMULA, DATA, prior=priors, data2={"A": TREE})
    assert isinstance(plan_sampling(model.design)[0].likelihoods[0], censored_values.Completed)
    assert_gradient_is_right(model)
    matrix = 4 + 0.64 * TREE.to_pandas().loc[DATA["phylo"], DATA["phylo"]].to_numpy() + 0.09 * np.eye(12)
    y, weights = DATA["y"].to_numpy(), np.linalg.solve(matrix[3:, 3:], matrix[3:, :3]).T
    given = stats.multivariate_normal(1 + weights @ (y[3:] - 1), matrix[:3, :3] - weights @ matrix[3:, :3], seed=0)
    inside = given.cdf([y[0], np.inf, y[2] + 1], lower_limit=[-np.inf, y[1], y[2]])
    expected = stats.multivariate_normal(np.ones(9), matrix[3:, 3:]).logpdf(y[3:]) + np.log(inside)
    assert model.fit(seed=1).marginal_likelihood(seed=1).logml == pytest.approx(expected, abs=0.05)


def test_both_forms_give_the_same_draws_effects_included(monkeypatch):
    model = pf.Model(FORMULA, DATA, prior=pf.prior("gamma(8, 16)", "sigma"), data2={"A": TREE})
    augmented = model.fit(seed=1).draws()
    monkeypatch.setattr(censored_values, "MOST_CENSORED", 0)
    plain = model.fit(seed=1).draws()
    assert list(augmented) == list(plain)
    gaps = ((augmented.median() - plain.median()) / plain.std()).drop("lp__", errors="ignore")
    assert gaps.abs().max() < 0.15
