"""Predictions on fitted and new rows, their arguments, and draws from elsewhere."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import phyloformula as pf
from tests.prediction.helpers import flat, pooled
from tests.support import conformance_cases, conformance_model, conformance_objects

DATA = conformance_objects()["d"]


def case(name, formula):
    values = conformance_cases()[name]["one_draw"]["values"]
    return conformance_model(formula), values


@pytest.fixture(scope="module")
def slopes():
    model, values = case("m013", "y ~ x * z + (x|g) + (1|site:h)")
    table = pd.DataFrame([values] * 40).assign(b_x=np.linspace(0, 1, 40), **{".chain": [1, 2] * 20})
    return model.from_draws(table), values


def test_chains_and_draws(slopes):
    fit, _ = slopes
    draws = fit.posterior_epred()
    assert draws.sizes == {"chain": 2, "draw": 20, "obs": 120}
    np.testing.assert_allclose(fit.columns["b_x"][:20], np.linspace(0, 1, 40)[::2])
    some = fit.posterior_epred(ndraws=7)
    np.testing.assert_allclose(flat(some), flat(draws)[some["draw"]])
    ids = [30, 3, 17, 3]
    assert list(fit.posterior_epred(draw_ids=ids)["draw"]) == ids
    np.testing.assert_allclose(flat(fit.posterior_epred(draw_ids=ids)), flat(draws)[ids])
    np.testing.assert_allclose(fit.bayes_r2(draw_ids=ids, summary=False), fit.bayes_r2(summary=False).iloc[ids])


def test_re_formula(slopes):
    fit, values = slopes
    none = fit.posterior_linpred(re_formula="NA")
    for spelling in (np.nan, pd.NA, "~0", "~ 1", False):
        np.testing.assert_array_equal(fit.posterior_linpred(re_formula=spelling), none)
    np.testing.assert_allclose(fit.posterior_linpred(DATA[["x", "z"]], "NA"), none)
    intercepts = np.array([values[f"r_g[{level},Intercept]"] for level in DATA["g"]])
    np.testing.assert_allclose(fit.posterior_linpred(DATA[["x", "z", "g"]], "~ (1|g)"), none + intercepts)
    np.testing.assert_allclose(fit.posterior_linpred(re_formula="(1|h:site) + (x|g)"), fit.posterior_linpred())


def test_new_rows_reuse_scalings_and_levels():
    model, values = case("m003", "y ~ scale(log(body.mass)) * f + island + (1|gr(phylo, cov = A)) + (1|site)")
    fit, rows = model.from_draws(values), [50, 3, 3]
    np.testing.assert_allclose(fit.log_lik(DATA.iloc[rows]), fit.log_lik()[..., rows])
    assert list(fit.fitted(DATA.iloc[rows]).index) == rows


def test_summaries_keep_the_index(slopes):
    for data in (DATA.rename_axis("id"), DATA.set_index(["g", "phylo"], drop=False)):
        pd.testing.assert_index_equal(slopes[0].fitted(data).index, data.index)


def test_pooled_data_sets_with_different_rows_have_no_results_by_row():
    model = pf.Model("y | subset(sub) ~ x", [DATA.assign(sub=DATA.index != row) for row in (0, 9)])
    fit = pooled(model, {"b_Intercept": 0, "b_x": 1, "sigma": 1}, 30)
    for method in (fit.residuals, fit.log_lik, fit.outliers, fit.r2_levels, fit.loo):
        with pytest.raises(pf.PhyloformulaError, match="different rows"):
            method()
    np.testing.assert_allclose(fit.fitted(DATA.assign(sub=True))["Estimate"], DATA["x"])


def test_summaries(slopes):
    fit, values = slopes
    means = flat(fit.posterior_epred())
    expected = [means.mean(0), means.std(0, ddof=1), *np.quantile(means, [0.025, 0.975], axis=0)]
    np.testing.assert_allclose(fit.fitted().T, expected)
    shortest = array_stats.hdi(means.T, prob=0.5, axis=-1)
    np.testing.assert_allclose(
        np.ptp(fit.fitted(probs=(0.25, 0.75), hdi=True).to_numpy()[:, 2:], 1), np.ptp(shortest, 1)
    )
    np.testing.assert_allclose(fit.residuals(method="posterior_epred")["Estimate"], DATA["y"] - expected[0])
    np.testing.assert_allclose(fit.residuals(seed=1)["Estimate"], DATA["y"] - fit.predict(seed=1)["Estimate"])
    np.testing.assert_allclose(flat(fit.log_lik()), stats.norm.logpdf(DATA["y"], means, values["sigma"]))
    np.testing.assert_allclose(fit.posterior_epred(dpar="sigma"), values["sigma"])


def test_several_responses_with_different_rows():
    terms = "(1|gr(phylo, cov = A)))"
    model, values = case("m107", f"bf(y | subset(sub) ~ x + {terms} + bf(y2 ~ z + {terms} + set_rescor(FALSE)")
    fit, used = model.from_draws(values), DATA["sub"].astype(bool).to_numpy()
    total = flat(fit.log_lik(resp="y2"))
    total[:, used] += flat(fit.log_lik(resp="y"))
    np.testing.assert_allclose(flat(fit.log_lik()), total)
    np.testing.assert_array_equal(np.isnan(fit.posterior_epred().sel(response="y")[0, 0]), ~used)
    np.testing.assert_allclose(fit.posterior_epred(DATA[["z", "phylo"]], resp="y2"), fit.posterior_epred(resp="y2"))
    assert fit.fitted().index.names == ["obs", "response"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"newdata": DATA.drop(columns="z")}, "lacks the columns 'z'"),
        ({"newdata": DATA.drop(columns="g")}, "'g'.*re_formula"),
        ({"newdata": DATA.assign(x=DATA["x"].mask(DATA.index == 7))}, "missing values: x in row 7"),
        ({"newdata": DATA.assign(g="g011")}, "'g011'.*allow_new_levels"),
        ({"newdata": DATA[:0]}, "no rows"),
        ({"re_formula": "~ (z|g)"}, "no effect 'z'"),
        ({"re_formula": "~ (1|gg)"}, "no group 'gg'"),
        ({"re_formula": "~ x"}, "not a group term"),
        ({"ndraws": 41}, "only 40"),
        ({"draw_ids": [40]}, "0 to 39"),
        ({"draw_ids": []}, "0 to 39"),
        ({"resp": "z"}, "no response"),
        ({"dpar": "phi"}, "no distributional parameter 'phi'"),
        ({"nsamples": 3}, "no argument 'nsamples'"),
    ],
)
def test_refusals(slopes, arguments, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        slopes[0].posterior_epred(**arguments)


def test_draws_that_do_not_fit_the_model():
    model, values = case("m013", "y ~ x * z + (x|g) + (1|site:h)")
    table = pd.DataFrame([values] * 3)
    for wrong, message in [
        (table.drop(columns=["b_z", "r_g[g10,x]"]), r"'b_z', 'r_g\[g10,x\]'"),
        (table.assign(sigma=np.nan), "'sigma'.*finite"),
        (table.assign(sigma=-1), "'sigma' must lie between"),
        (table.assign(**{".chain": [1, 1, 2]}), "different lengths"),
    ]:
        with pytest.raises(pf.PhyloformulaError, match=message):
            model.from_draws(wrong)
    bare = model.from_draws(table.drop(columns=["Intercept", "lprior"]))
    np.testing.assert_array_equal(bare.log_lik(), model.from_draws(table).log_lik())
