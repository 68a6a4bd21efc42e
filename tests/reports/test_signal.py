import json

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.reports.fits import PROPER, tips_table, with_draws
from tests.support import AWKWARD_TREES, conformance_model, outside_data

TIPS = list("abcdef")
TREE = pf.read_tree(AWKWARD_TREES["stem and singletons"])


def without_stem(tree, corr=False):
    """Each row's variance, by dense algebra."""
    matrix = pf.vcv(tree).to_pandas().loc[TIPS, TIPS].to_numpy()
    own = (np.diag(matrix) - matrix.min()) / (np.diag(matrix) if corr else 1)
    return pd.Series(own, TIPS)[tips_table()["sp"]].to_numpy()


def assert_shares(fit, variances):
    found, total = fit.signal(summary=False), sum(variances.values())
    assert list(found) == list(variances)
    for name, variance in variances.items():
        np.testing.assert_allclose(found[name], variance / total, 1e-6)


@pytest.mark.parametrize("as_matrix", [False, True])
@pytest.mark.parametrize("corr", [False, True])
@pytest.mark.parametrize("name", AWKWARD_TREES)
def test_shares_equal_dense_algebra(name, corr, as_matrix):
    tree, data = pf.read_tree(AWKWARD_TREES[name]), tips_table()
    matrix = pf.vcv(tree, corr).to_pandas() if as_matrix else pf.vcv(tree, corr)
    fit = with_draws(pf.Model("y ~ x + (1|g) + (x|gr(sp, cov = A))", data, prior=PROPER, data2={"A": matrix}))
    d, x = fit.draws(), data["x"].to_numpy()[:, None]
    first, slope, cor = d[["sd_sp__Intercept", "sd_sp__x", "cor_sp__Intercept__x"]].to_numpy().T
    rows = (first**2 + 2 * x * cor * first * slope + (x * slope) ** 2) * without_stem(tree, corr)[:, None]
    assert_shares(fit, {"sp": rows.mean(axis=0), "g": d["sd_g__Intercept"] ** 2, "residual": d["sigma"] ** 2})


def test_the_units_and_the_stem_of_a_tree_do_not_matter():
    def share(matrix, sd):
        model = pf.Model("y ~ (1|gr(sp, cov = A))", tips_table(), data2={"A": matrix})
        return with_draws(model, sd_sp=sd, sigma=1.0).signal().loc["sp", "Estimate"]

    ladder = AWKWARD_TREES["ladder"]
    tree, on_stem = pf.read_tree(ladder), pf.read_tree(f"({ladder[:-1]}:20,outgroup:25);")
    found = [share(pf.vcv(tree, True), 2), share(pf.vcv(tree), 2 / 5**0.5), share(pf.vcv(on_stem, True), 2 * 5**0.5)]
    assert found == pytest.approx([0.8] * 3)
    almost = pf.vcv(on_stem, True).to_pandas()
    almost.loc["a", "c"] = almost.loc["c", "a"] = almost.loc["a", "c"] + 1e-3
    assert share(almost, 2 * 5**0.5) == pytest.approx(0.8)


def test_a_modelled_sigma_is_averaged_over_rows():
    data, prior = tips_table(), pf.prior("normal(0, 1)", dpar="sigma")
    formula = "bf(y ~ (1|gr(sp, cov = A)), sigma ~ x + (1|g))"
    fit = with_draws(pf.Model(formula, data, prior=prior, data2={"A": pf.vcv(TREE)}))
    d = fit.draws()
    logs = [
        d["b_sigma_Intercept"] + d["b_sigma_x"] * x + d[f"r_g__sigma[{g},Intercept]"]
        for x, g in zip(data["x"], data["g"], strict=True)
    ]
    tree = d["sd_sp__Intercept"] ** 2 * without_stem(TREE).mean()
    assert_shares(fit, {"sp": tree, "residual": np.exp(2 * np.array(logs)).mean(axis=0)})


def test_several_responses_have_their_own_shares_and_a_correlation():
    formula = "bf(mvbind(y, y2) ~ (1|p|gr(sp, cov = A))) + set_rescor(FALSE)"
    fit = with_draws(pf.Model(formula, tips_table(), data2={"A": pf.vcv(TREE)}))
    found, d = fit.signal(summary=False), fit.draws()
    assert list(found) == ["sp__y", "residual__y", "sp__y2", "residual__y2", "cor_sp__y_Intercept__y2_Intercept"]
    tree = d["sd_sp__y2_Intercept"] ** 2 * without_stem(TREE).mean()
    np.testing.assert_allclose(found["sp__y2"], tree / (tree + d["sigma_y2"] ** 2))


def test_each_tree_of_a_pooled_fit_has_its_own_scale():
    trees = [pf.read_tree(AWKWARD_TREES[name]) for name in ("ladder", "not ultrametric")]
    model = pf.Model("y ~ (1|gr(sp, cov = A))", tips_table(), data2={"A": [pf.vcv(tree) for tree in trees]})
    fit = model.fit(sample_prior="only", iter=10, seed=1)
    d = fit.draws()
    depth = np.repeat([without_stem(tree).mean() for tree in trees], len(d) // 2)
    assert_shares(fit, {"sp": d["sd_sp__Intercept"] ** 2 * depth, "residual": d["sigma"] ** 2})


def test_no_number_is_given_without_a_definition():
    with pytest.raises(pf.PhyloformulaError, match="no accepted residual variance"):
        with_draws(conformance_model("ypos ~ (1|gr(phylo, cov = A))", "gaussian(log)")).signal()
    fit = with_draws(conformance_model("y ~ (1|site)"), sd_site=1.0, sigma=2.0)
    with pytest.raises(pf.PhyloformulaError, match="no term with a tree"):
        fit.signal()
    assert fit.variance_shares()["Estimate"].to_dict() == pytest.approx({"site": 0.2, "residual": 0.8})
    formula = "bf(y ~ (1|gr(phylo, cov = A))) + bf(y2 ~ 1) + set_rescor(FALSE)"
    with pytest.warns(pf.PhyloformulaWarning, match="for y2"):
        assert list(with_draws(conformance_model(formula)).signal().index) == ["phylo__y", "residual__y"]


@pytest.mark.parametrize("name", ["model_simple", "model_repeat1"])
def test_the_brms_vignette(name):
    folder = outside_data("brms_vignette")
    case = json.loads((folder / "published_summaries.json").read_text())[name]
    data = pd.read_csv(folder / case["data"], sep=" ")
    data["spec_mean_cf"] = data.groupby("phylo")["cofactor"].transform("mean")
    priors = [pf.prior(dist, class_) for class_, dist in case["priors"].items()]
    fit = pf.brm(case["formula"], data, prior=priors, data2={"A": pf.vcv(pf.read_tree(folder / "phylo.nex"))}, seed=1)
    squares = fit.draws("^s", regex=True).iloc[:, :-3] ** 2
    by_hand = squares["sd_phylo__Intercept"] / squares.sum(axis=1)
    np.testing.assert_allclose(fit.signal(summary=False)["phylo"], by_hand, 1e-5)
    if name == "model_simple":
        np.testing.assert_allclose(fit.signal().loc["phylo"], list(case["phylogenetic_signal"].values()), atol=0.02)


@pytest.mark.parametrize("name", ["stem and singletons", "not ultrametric"])
@pytest.mark.parametrize("structure", ["ou", "eb", "pagel"])
def test_models_of_evolution_equal_their_formulas(structure, name):
    tree = pf.read_tree(AWKWARD_TREES[name])
    fit = with_draws(pf.Model(f"y ~ (1|gr(sp, cov = {structure}(A)))", tips_table(), data2={"A": pf.vcv(tree)}))
    d, depth = fit.draws(), pf.vcv(tree).to_pandas().max()[tips_table()["sp"]].to_numpy()[:, None]
    since = without_stem(tree)[:, None]
    rate = d.filter(regex="^(alpha|rate|lambda)_sp$").iloc[:, 0].to_numpy()
    rows = {
        "ou": lambda: {"sp": -np.expm1(-2 * rate * since) / (2 * rate)},
        "eb": lambda: {"sp": (np.exp(rate * depth) - np.exp(rate * (depth - since))) / rate},
        "pagel": lambda: {"sp": rate * since, "sp_unrelated": (1 - rate) * depth},
    }[structure]()
    variances = {key: d["sd_sp__Intercept"] ** 2 * each.mean(axis=0) for key, each in rows.items()}
    assert_shares(fit, variances | {"residual": d["sigma"] ** 2})


def test_the_signal_of_pgls_is_lambda():
    data, data2 = tips_table(repeats=1), {"A": pf.vcv(pf.read_tree(AWKWARD_TREES["not ultrametric"]))}
    fit = with_draws(pf.Model("y ~ fcor(pagel(A), gr = sp)", data, data2=data2))
    assert_shares(fit, {"sp": fit.draws()["lambda"], "residual": 1 - fit.draws()["lambda"]})
    with pytest.warns(pf.PhyloformulaWarning, match="an assumption"):
        assert with_draws(pf.Model("y ~ fcor(A, gr = sp)", data, data2=data2)).signal().loc["sp", "Estimate"] == 1


@pytest.mark.parametrize(
    ("response", "family", "values", "residual"),
    [
        ("ybin", "bernoulli", {}, np.pi**2 / 3),
        ("yord", "cumulative(probit)", {}, 1),
        ("y", "student", {"nu": 4.0, "sigma": 3.0}, 18),
        ("y | se(sei, sigma = TRUE)", "gaussian", {"sigma": 3.0}, 9),
    ],
)
def test_each_family_has_its_latent_variance(response, family, values, residual):
    fit = with_draws(conformance_model(f"{response} ~ (1|gr(phylo, cov = A))", family), sd_phylo=2.0, **values)
    assert_shares(fit, {"phylo": 4, "residual": residual})
    assert fit.signal().attrs["sources"]["residual"]


@pytest.mark.parametrize("formulas", ["nu ~ z", "sigma ~ x, nu ~ z"])
def test_each_row_has_its_own_student_variance(formulas):
    prior = [pf.prior("normal(0, 0.1)", "b", dpar=each.split()[0]) for each in formulas.split(",")]
    fit = with_draws(conformance_model(f"bf(y ~ (1|gr(phylo, cov = A)), {formulas})", "student", prior), sd_phylo=2.0)
    sigma, nu = (fit.posterior_epred(dpar=name).to_numpy()[0] for name in ("sigma", "nu"))
    assert_shares(fit, {"phylo": 4, "residual": (sigma**2 * nu / (nu - 2)).mean(axis=1)})


def test_pagel_on_a_matrix_that_no_tree_gives():
    matrix = pd.DataFrame(1 + np.exp(-np.abs(np.subtract.outer(range(6), range(6)))), TIPS, TIPS)
    fit = with_draws(pf.Model("y ~ (1|gr(sp, cov = pagel(A)))", tips_table(), data2={"A": matrix}), sd_sp=1.0)
    share, sigma = fit.draws()["lambda_sp"], fit.draws()["sigma"]
    assert_shares(fit, {"sp": share * (1 - np.exp(-5)), "sp_unrelated": 2 * (1 - share), "residual": sigma**2})


def test_counts_use_the_mean_count():
    fit = with_draws(conformance_model("cnt ~ (1|gr(phylo, cov = A))", "poisson"), sd_phylo=0.5, b_Intercept=1.0)
    count = fit.posterior_epred().mean("obs").to_numpy()[0]
    assert_shares(fit, {"phylo": 0.25, "residual": np.log1p(1 / count)})


def test_strata_student_effects_and_autoregression():
    formula = 'y ~ (1|gr(phylo, cov = A, dist = "student")) + (1|gr(g, by = region)) + ar(time, g, p = 2)'
    model = conformance_model(formula, prior=pf.prior("normal(0, 0.2)", "ar"))
    fit = with_draws(model, sd_phylo=2.0, df_phylo=6.0, sd_g=[1.0, 3.0], sigma=1.0, ar=[0.5, 0.3])
    south = (model.data["region"] == "south").mean()
    stationary = (1 - 0.3) / ((1 + 0.3) * ((1 - 0.3) ** 2 - 0.5**2))
    assert_shares(fit, {"phylo": 4 * 6 / 4, "g": 1 + 8 * south, "residual": stationary})


def test_multiple_membership_equals_dense_algebra():
    data = tips_table().assign(other=lambda d: np.roll(d["sp"], 2))
    fit = with_draws(pf.Model("y ~ (1|mm(sp, other, cov = A))", data, data2={"A": pf.vcv(TREE)}), sd_mmspother=1.0)
    rows = (pd.get_dummies(data["sp"]) / 2 + pd.get_dummies(data["other"]) / 2).to_numpy()
    matrix = pf.vcv(TREE).to_pandas().loc[TIPS, TIPS].to_numpy()
    variance = np.diag(rows @ (matrix - matrix.min()) @ rows.T).mean()
    assert_shares(fit, {"mmspother": variance, "residual": fit.draws()["sigma"] ** 2})
