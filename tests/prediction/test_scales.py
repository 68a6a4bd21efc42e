"""Each number after the fit is on the scale that it claims, however the model is written."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import phyloformula as pf
from tests.prediction.helpers import assert_normal, flat
from tests.reports.fits import changed, tips_table, with_draws
from tests.support import AWKWARD_TREES

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
DATA = tips_table().assign(rank=np.resize([1, 2, 3], 13), diet=np.resize(["a b", "c", "d"], 13), es=range(13))
DATA = DATA.assign(s=np.linspace(0.2, 0.8, 13), count=np.arange(13) % 4)
TREE = pf.read_tree(AWKWARD_TREES["balanced"])
PHYLO = "(1|gr(sp, cov = A))"
V = pd.DataFrame(np.diag(DATA.s**2), DATA.es, DATA.es)
B = pf.prior("normal(0, 1)", "b")


def model(formula, family="gaussian", prior=None, data=DATA):
    return pf.Model(formula, data, family, prior, {"A": TREE, "V": V})


def test_ordinal_ancestors_are_probabilities():
    fit = with_draws(model(f"rank ~ x + {PHYLO}", "cumulative", B))
    latent, thresholds = fit.ancestral_states(transform=False, summary=False), fit.draws("b_Intercept").iloc[:, :2]
    below = special.expit(thresholds.to_numpy()[:, None] - latent.to_numpy()[..., None])
    shares = fit.ancestral_states(summary=False)
    np.testing.assert_allclose(shares.to_numpy().reshape(6, -1, 3), np.diff(below, prepend=0, append=1))
    assert list(fit.ancestral_states().Estimate.loc[0].index) == ["1", "2", "3"]


def test_categorical_ancestors_are_the_softmax_of_all_predictors():
    fit = with_draws(model("diet ~ 1 + (1|p|gr(sp, cov = A))", "categorical"))
    odds = fit.ancestral_states(transform=False, summary=False).to_numpy().reshape(6, -1, 2)
    shares = fit.ancestral_states(summary=False)
    expected = special.softmax(np.pad(odds, ((0, 0), (0, 0), (1, 0))), axis=-1)
    np.testing.assert_allclose(shares.to_numpy().reshape(6, -1, 3), expected)
    np.testing.assert_allclose(fit.ancestral_states(dpar="mud", transform=True, summary=False), expected[..., 2])
    np.testing.assert_allclose(fit.posterior_linpred(transform=True), fit.posterior_epred())
    pies = [each for each in fit.plot_tree(ancestral=True).axes[0].get_children() if each.get_gid() == "ancestors"]
    assert len(pies[0].get_paths()) > len(odds[0])
    assert "'a b' is the reference" in str(fit.model)


def test_a_slope_is_no_probability():
    fit = with_draws(model("I(y > 1) ~ x + (x|gr(sp, cov = A))", "bernoulli", B))
    with pytest.raises(pf.PhyloformulaError, match="no value on the scale"):
        fit.ancestral_states(coef="x", transform=True)


def test_mixture_shares_are_shares():
    formula = pf.bf("y ~ 1", f"theta2 ~ x + {PHYLO}")
    fit = with_draws(model(formula, "mixture(gaussian, gaussian)", pf.prior("normal(0, 1)", "b", dpar="theta2")))
    share = special.expit(fit.posterior_linpred(dpar="theta2"))
    np.testing.assert_allclose(fit.posterior_epred(dpar="theta2"), share)
    np.testing.assert_allclose(fit.posterior_epred(dpar="theta1"), 1 - share)
    linear, shares = (fit.ancestral_states(transform=each, summary=False) for each in (False, True))
    np.testing.assert_allclose(shares, special.expit(linear))
    assert "theta1" not in fit.variables()
    fixed = with_draws(model(pf.bf("y ~ 1", theta1=1, theta2=3), "mixture(gaussian, gaussian)"))
    assert fixed.fitted(dpar="theta2").Estimate.iloc[0] == pytest.approx(0.75) == fixed.draws()["theta2"].iloc[0]


@pytest.mark.parametrize(("family", "sign"), [("cumulative", 1), ("sratio", 1), ("cratio", -1), ("acat", -1)])
def test_coef_has_the_sign_that_brms_gives(family, sign):
    fit = with_draws(model("rank ~ 1 + (1|g)", family))
    expected = sign * (fit.draws()["b_Intercept[1]"] - fit.draws()["r_g[u,Intercept]"])
    np.testing.assert_allclose(fit.coef(summary=False)["g", "u", "Intercept[1]"], expected)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
def test_a_weight_counts_a_row_that_many_times(response, family):
    data = DATA.assign(w=[1, 2, 0, 3, 0, 1, 1, 2, 1, 0, 1, 1, 0])
    right = "~ x + (x|gr(sp, cov = A))"
    weighted = with_draws(model(f"{response} | weights(w) {right}", family, B, data), 40)
    repeated = model(f"{response} {right}", family, B, data.loc[data.index.repeat(data.w)]).from_draws(weighted.draws())
    for method in ("bayes_r2", "signal", "ancestral_states", "r2_levels"):
        one, other = (getattr(each, method)().iloc[:, :2] for each in (weighted, repeated))
        np.testing.assert_allclose(one, other, atol=1e-9, err_msg=method)
    assert list(weighted.loo(integrate=False).elpd_i.obs) == list(data.index[data.w > 0])


@pytest.mark.parametrize(
    ("formula", "prior"),
    [
        (f"y ~ {PHYLO} + (1|g) + (1|gr(es, cov = V))", pf.prior("constant(1)", "sd", group="es")),
        (f"y ~ {PHYLO} + (1|g) + (0 + s|es)", pf.prior("constant(1)", "sd", group="es")),
        (f"bf(y ~ {PHYLO} + (1|g) + fcor(V, gr = es), sigma = 1)", None),
        (f"y ~ {PHYLO} + (1|g) + fcor(V, gr = es)", pf.prior("constant(1)", "sigma")),
    ],
)
def test_known_sampling_error_is_no_heterogeneity(formula, prior):
    fit = with_draws(model(formula, prior=prior))
    with_se = model(f"y | se(s, sigma = {'FALSE' if 'fcor' in formula else 'TRUE'}) ~ {PHYLO} + (1|g)")
    pd.testing.assert_frame_equal(fit.signal(), with_se.from_draws(fit.draws()).signal())


def test_a_tree_with_a_fixed_scale_is_no_sampling_error():
    data, prior = DATA.drop_duplicates("sp"), pf.prior("constant(1)", "sd")
    for tree in (TREE, pf.vcv(TREE, corr=True).to_pandas()):
        fit = with_draws(pf.Model(f"y ~ {PHYLO}", data, prior=prior, data2={"A": tree}))
        assert list(fit.signal().index) == ["sp", "residual"]


@pytest.mark.parametrize("newdata", [None, DATA])
def test_a_measured_species_under_fcor_follows_its_own_rows(newdata):
    fit = with_draws(model("y | se(s, sigma = TRUE) ~ 1 + fcor(A, gr = sp)"), 4000)
    fit = changed(fit, stored={key: np.ones_like(each) for key, each in fit.sampled.stored.items()})
    related, errors = pf.vcv(TREE, corr=True).to_pandas().loc[DATA.sp, DATA.sp].to_numpy(), np.diag(DATA.s**2)
    weights = np.linalg.solve(related + errors, related)
    mean = 1 + (DATA.y.to_numpy() - 1) @ weights
    np.testing.assert_allclose(fit.fitted(newdata, ndraws=2).Estimate, mean)
    assert_normal(flat(fit.posterior_predict(newdata, seed=1)), mean, related - related @ weights + errors)
    np.testing.assert_allclose(fit.fitted(newdata, "NA", ndraws=2).Estimate, 1)
    if newdata is None:
        state = fit.design.state(fit.design.rows, fit.sampled.at(np.arange(1)))
        np.testing.assert_allclose(flat(fit.log_lik(ndraws=1)), fit.design.likelihoods[0].log_lik(state))


def test_standard_errors_of_elpd_divide_by_n_minus_1():
    one, other = (with_draws(model(formula, prior=B), 100).loo() for formula in ("y ~ x", "y ~ y2"))
    assert one.se == pytest.approx(np.sqrt(13) * one.elpd_i.values.std(ddof=1))
    gaps = (one.elpd_i - other.elpd_i).values
    assert pf.loo_compare(one, other).se_diff.iloc[1] == pytest.approx(np.sqrt(13) * gaps.std(ddof=1))


def test_the_category_that_counts_as_1_is_named():
    data = DATA.assign(habit=np.where(DATA.y > 1, "resident", "migrant"))
    assert "'resident' counts as 1" in str(with_draws(model("habit ~ x", "bernoulli", B, data)))


def test_a_noisy_measurement_in_new_data_is_shrunk():
    built = model("y ~ 0 + me(x, s) + me(y2, s)")
    values = {"bsp_mexs": 1, "bsp_mey2s": 0, "sigma": 1, "meanme_mex": 1, "meanme_mey2": -1, "sdme_mex": 1}
    values |= {"sdme_mey2": 2, "corme__mex__mey2": 0.5}
    values |= {f"Xme_me{name}[{row}]": 0 for name in ("x", "y2") for row in range(1, 14)}
    fit, covariance = built.from_draws(pd.DataFrame([values] * 4000)), np.array([[1, 1], [1, 4]])
    gain = covariance @ np.linalg.inv(covariance + 4 * np.eye(2))
    true = flat(fit.posterior_epred({"x": [5.0], "y2": 3.0, "s": 2.0}, seed=1))[:, 0]
    assert true.mean() == pytest.approx(1 + gain[0] @ [4, 4], abs=0.06)
    assert true.var() == pytest.approx((covariance - gain @ covariance)[0, 0], rel=0.1)


def test_a_predictive_ribbon_under_ar_has_the_variance_of_the_series():
    values = {"b_Intercept": 0, "b_x": 0, "sigma": 1, "ar[1]": 0.8}
    fit = model("y ~ x + ar(es)").from_draws(pd.DataFrame([values] * 1000))
    table = fit.conditional_table(method="posterior_predict", robust=False)
    assert table["se__"].mean() == pytest.approx(1 / 0.6, rel=0.02)


def test_a_noisy_imputed_predictor_in_new_data_is_shrunk():
    built = model(pf.bf("y ~ 0 + mi(x)") + pf.bf("x | mi(s) ~ 1") + pf.set_rescor(False))
    values = {"bsp_y_mix": 1, "sigma_y": 1, "b_x_Intercept": 1, "sigma_x": 1}
    fit = built.from_draws(pd.DataFrame([values | {f"Yl_x[{row}]": 0 for row in range(1, 14)}] * 4000))
    true = flat(fit.posterior_epred({"x": [5, 5, np.nan], "s": [2.0, 0, 1]}, resp="y", seed=1))
    assert_normal(true, np.array([1.8, 5, 1]), np.diag([0.8, 0, 1]))
