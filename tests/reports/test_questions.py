import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from tests.reports.fits import PROPER, birds_fit, slopes_fit, tips_table, with_draws
from tests.support import conformance_model


def test_one_sided_hypothesis_follows_brms():
    draws, table = slopes_fit().draws(), slopes_fit().hypothesis(["x > 2 * z + 0.1", "x:z<-1"])
    difference = draws["b_x"] - 2 * draws["b_z"] - 0.1
    chance = (difference > 0).mean()
    assert list(table) == [
        "Hypothesis",
        "Estimate",
        "Est.Error",
        "CI.Lower",
        "CI.Upper",
        "Evid.Ratio",
        "Post.Prob",
        "Star",
    ]
    assert list(table["Hypothesis"]) == ["(x)-(2*z+0.1) > 0", "(x:z)-(-1) < 0"]
    expected = [difference.mean(), difference.std(), *difference.quantile([0.05, 0.95]), chance / (1 - chance), chance]
    np.testing.assert_allclose(table.iloc[0, 1:7].astype(float), expected)
    assert table.iloc[1, 5:].tolist() == [0, 0, ""]
    assert slopes_fit().hypothesis({"positive": "sigma > 0"}).iloc[0, [0, 5, 7]].tolist() == ["positive", np.inf, "*"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("sigma / 10^Intercept", {}, lambda d: d["sigma"] / 10 ** d["b_Intercept"]),
        ("Intercept > x", {"class_": "sd", "group": "phylo"}, lambda d: d["sd_phylo__Intercept"] - d["sd_phylo__x"]),
        ("Intercept - b_Intercept = 0", {"class_": None}, lambda d: d["Intercept"] - d["b_Intercept"]),
        ("r_phylo[sp02, x] + `b_x:z` > 1e-1", {"class_": ""}, lambda d: d["r_phylo[sp02,x]"] + d["b_x:z"] - 0.1),
        ("sigma^2 / (sigma^2 + pi^2 / 3) = 0", {}, lambda d: d["sigma"] ** 2 / (d["sigma"] ** 2 + np.pi**2 / 3)),
        ("(x > 0 & z > 0) > 0", {}, lambda d: (d["b_x"] > 0) & (d["b_z"] > 0)),
        ("log(exp(x), base = 10) == 0", {}, lambda d: d["b_x"] / np.log(10)),
    ],
)
def test_expressions(text, options, expected):
    found = slopes_fit().hypothesis(text, summary=False, **options)
    np.testing.assert_allclose(found.iloc[:, 0], expected(slopes_fit().draws()), atol=1e-12)


@pytest.mark.parametrize("scope", ["ranef", "coef"])
def test_a_scope_asks_of_each_level(scope):
    table = slopes_fit().hypothesis("x = 0", scope=scope, group="phylo").set_index("Group")
    expected = getattr(slopes_fit(), scope)(groups="phylo", pars="x").droplevel(["group", "coef"])
    assert list(table.index) == list(expected.index)
    np.testing.assert_allclose(table.iloc[:, 1:5], expected)


def test_savage_dickey_equals_the_exact_bayes_factor():
    data = tips_table()
    model = pf.Model("bf(y ~ 0 + x, sigma = 3)", data, prior=PROPER)
    x, noise = data["x"].to_numpy(), 9 * np.eye(len(data))
    exact = stats.multivariate_normal.pdf(data["y"], cov=noise) / stats.multivariate_normal.pdf(
        data["y"], cov=noise + np.outer(x, x)
    )
    row = model.fit(seed=1, iter=20_000, sample_prior=True).hypothesis("x = 0").iloc[0]
    assert row["Evid.Ratio"] == pytest.approx(exact, rel=0.08)
    assert row["Post.Prob"] == pytest.approx(row["Evid.Ratio"] / (1 + row["Evid.Ratio"]))
    assert np.isnan(birds_fit().hypothesis("size = 0")["Evid.Ratio"].item())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Intercep > 0", {}, "Did you mean 'Intercept'"),
        ("Intercept > 0", {"class_": "sd", "group": "nowhere"}, "sd_nowhere__"),
        ("0 < x < 1", {}, "one comparison"),
        ("1 > 0", {}, "names no parameter"),
        ("log(z) > 0", {}, "not a number"),
        ("system('ls') > x", {}, "not supported"),
        ("x > 0", {"scope": "coef"}, "group="),
        ("x > 0", {"alpha": 0.95}, "no interval"),
        ("x >", {}, "Syntax error"),
        ([], {}, "no hypothesis"),
    ],
)
def test_bad_hypotheses_are_named(text, options, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        slopes_fit().hypothesis(text, **options)


def test_outliers_among_the_birds():
    chances = birds_fit().outliers(k=2)["Probability"].sort_values(ascending=False)
    assert chances[:4].to_dict() == pytest.approx(
        {"Raven": 1, "Jackdaw": 0.98, "Skylark": 0.61, "Snipe": 0.4}, abs=0.02
    )
    assert chances.iloc[4] < 0.125


def test_outliers_of_counts_use_the_whole_step():
    data = pd.DataFrame({"y": [0, 1, 4, 9, 20]})
    fit = with_draws(pf.Model("y ~ 1", data, "poisson"), b_Intercept=np.log(4))
    lower, upper = stats.poisson.cdf([data["y"] - 1, data["y"]], 4)
    scores = stats.norm.ppf(np.linspace(lower, upper, 20_001))
    np.testing.assert_allclose(fit.outliers()["Probability"], np.mean(np.abs(scores) > 2, axis=0), atol=1e-3)


def test_contraction_equals_the_conjugate_answer():
    data = tips_table().assign(tiny=lambda d: d["y2"] * 1e-6)
    table = pf.brm("bf(y ~ 0 + x + tiny, sigma = 3)", data, prior=PROPER, seed=1, iter=8000).prior_contraction()
    exact = 1 - 1 / (1 + (data["x"] ** 2).sum() / 9)
    np.testing.assert_allclose(table["Contraction"], [exact, 0], atol=0.06)
    assert birds_fit().prior_contraction()["Contraction"].isna().all()


def test_sensitivity_finds_a_conflict_and_an_idle_parameter():
    priors = [pf.prior("normal(-1, 0.1)", coef="x"), pf.prior("normal(0, 1)")]
    data = tips_table(repeats=10).assign(tiny=lambda d: d["y2"] * 1e-6)
    table = pf.brm("y ~ x + tiny", data, prior=priors, seed=1).prior_sensitivity()
    assert table.loc["b_x", "diagnosis"] == "potential prior-data conflict"
    assert table.loc["b_tiny", "diagnosis"] == "potential strong prior / weak likelihood"
    assert (birds_fit().prior_sensitivity()["diagnosis"] == "").all()
    assert (conformance_model("y ~ 0 + x + offset(z)").fit(seed=1).prior_sensitivity()["prior"] < 0.05).all()


def test_outliers_allow_for_each_rows_variance_and_for_censoring():
    tree = pf.read_tree("((a:1,b:8):1,c:100);")
    data = pd.DataFrame({"sp": list("abc"), "y": [3.0, -7, 7], "lost": ["none", "none", "right"]})
    model = pf.Model("y ~ fcor(A, gr = sp)", data, data2={"A": pf.vcv(tree)})
    table = with_draws(model, b_Intercept=0.0, sigma=1.0).outliers()
    assert table[["Below", "Above"]].to_numpy().tolist() == [[0, 1], [1, 0], [0, 0]]
    censored = with_draws(pf.Model("y | cens(lost) ~ 1", data), b_Intercept=0.0, sigma=7.0).outliers()
    np.testing.assert_allclose(censored["Probability"], [0, 0, stats.norm.sf(2) / stats.norm.sf(1)])


def test_outliers_of_a_binary_response():
    fit = with_draws(pf.Model("y ~ 1", pd.DataFrame({"y": [0, 1]}), "bernoulli(probit)"), b_Intercept=1.0)
    np.testing.assert_allclose(fit.outliers()["Probability"], stats.norm.sf(2) / stats.norm.cdf([-1, 1]))
    with_gap = pf.Model("y | mi() ~ 1", pd.DataFrame({"y": [0, np.nan, 1]}), "bernoulli(probit)")
    found = with_gap.from_draws(pd.DataFrame({"b_Intercept": [1.0] * 4, "Ymi[2]": 1.0})).outliers()["Probability"]
    np.testing.assert_allclose(found, stats.norm.sf(2) / stats.norm.cdf([-1, np.nan, 1]))
    with pytest.raises(pf.PhyloformulaError, match="no order"):
        with_draws(conformance_model("ycat ~ 1", "categorical")).outliers()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("hypothesis", {"hypothesis": "max(x, z) > 0"}, "combine different draws"),
        ("hypothesis", {"hypothesis": "max(x, z) > sigma"}, "combine different draws"),
        ("hypothesis", {"hypothesis": "mean(x) > 0", "scope": "coef", "group": "phylo"}, "combine different draws"),
        ("hypothesis", {"hypothesis": "x > 0", "scope": "ranef", "group": ["site", "phylo"]}, "one name"),
        *[(each, {"regex": "x"}, "variable='x', regex=True") for each in ("summary", "draws", "prior_sensitivity")],
        *[(each, {"summary": "FALSE"}, "True or False") for each in ("fixef", "ranef", "fitted", "ancestral_states")],
        ("summary", {"robust": 0.9}, "True or False"),
        ("predict", {"allow_new_levels": "no"}, "True or False"),
        ("loo", {"k_threshold": np.nan}, "must be a number"),
        ("ancestral_states", {"group": ["phylo"]}, "must name a term"),
    ],
)
def test_arguments_that_would_be_misread_are_refused(method, arguments, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        getattr(slopes_fit(), method)(**arguments)


def test_outliers_with_masses_at_zero_and_one():
    model = pf.Model("y ~ 1", pd.DataFrame({"y": [0, 0.02, 0.5, 0.99, 1]}), "zero_one_inflated_beta")
    draws = pd.DataFrame({"b_Intercept": [0.0] * 2, "phi": 6.0, "zoi": 0.2, "coi": 0.25})
    tail = stats.norm.cdf(-1.2)
    inside = 0.15 + 0.8 * stats.beta(3, 3).cdf([0.02, 0.5, 0.99])
    expected = [tail / 0.15, *map(float, (inside < tail) | (inside > 1 - tail)), 1]
    assert model.from_draws(draws).outliers(1.2)["Probability"].sort_index().tolist() == pytest.approx(expected)
