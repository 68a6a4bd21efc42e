"""Heterogeneity, prediction intervals and the orchard plot, against their formulas."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from tests.prediction.helpers import pooled, repeated_draw
from tests.support import AWKWARD_TREES

TREE = pf.read_tree(AWKWARD_TREES["balanced"])  # which is scaled to depth 1
VALUES = {"b_Intercept": 0.4, "Intercept": 0.4, "sd_study__Intercept": 0.3, "sigma": 0.2}


@cache
def effects():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(0.4, 0.5, 30), "s": rng.uniform(0.1, 1, 30), "x": rng.normal(size=30)})
    groups = {"study": np.repeat(list("klmnopqrst"), 3), "sp": np.resize(list("abcde"), 30)}
    return data.assign(**groups, f=["u"] * 10 + ["v"] * 20, effect=[f"e{i}" for i in range(30)])


def fit_with(formula, values, prior=None, data2=None):
    data = effects()
    matrix = pd.DataFrame(np.diag(data["s"] ** 2), data["effect"], data["effect"])
    model = pf.Model(formula, data, prior=prior, data2={"V": matrix, "A": TREE} | (data2 or {}))
    return pooled(model, values, 4000) if data2 else repeated_draw(model, values, 8000)[0]


def assert_normal_interval(row, mean, sd):
    np.testing.assert_allclose(
        row[["Estimate", "Q2.5", "Q97.5"]], stats.norm.ppf([0.5, 0.025, 0.975], mean, sd), atol=0.05 * sd
    )
    assert row["P(<0)"] == pytest.approx(stats.norm.cdf(0, mean, sd), abs=0.01)


@pytest.mark.parametrize(
    ("formula", "values", "prior"),
    [
        ("y | se(s, sigma = TRUE) ~ (1|study)", {}, None),
        ("y | se(cov = V, gr = effect) ~ (1|study) + (1|effect)", {"sd_effect__Intercept": 0.2}, None),
        ("y | mi(s) ~ (1|study)", {}, None),
        ("y | se(s, sigma = TRUE, cluster = study, rho = 0.5) ~ (1|study)", {}, None),
        ("y | se(cov = V, gr = effect, sigma = TRUE) ~ (1|study)", {}, None),
        (
            "y ~ (1|study) + (1|gr(effect, cov = V))",
            {"sd_effect__Intercept": 1},
            "prior(constant(1), sd, group = effect)",
        ),
        ("y ~ (1|study) + (0 + s|effect)", {"sd_effect__s": 1}, "prior(constant(1), sd, group = effect)"),
        ("bf(y ~ (1|study) + (1|effect) + fcor(V, gr = effect), sigma = 1)", {"sd_effect__Intercept": 0.2}, None),
    ],
)
def test_every_way_to_write_sampling_error_gives_the_same_answers(formula, values, prior):
    fit, weights = fit_with(formula, VALUES | values, prior), effects()["s"] ** -2
    typical = 29 * weights.sum() / (weights.sum() ** 2 - (weights**2).sum())
    table = fit.heterogeneity()
    assert table.index[-1] == "total" and table.attrs["sampling_variance"]["y"] == pytest.approx(typical)
    assert sorted(table["Estimate"]) == pytest.approx(np.array([0.04, 0.09, 0.13]) / (0.13 + typical))
    assert_normal_interval(fit.prediction_interval().loc["overall"], 0.4, np.sqrt(0.13))
    assert fit.marginal_means().loc["overall", "Estimate"] == pytest.approx(0.4)


def test_a_tree_sample_and_a_named_species():
    formula, values = "y | se(s) ~ (1|study) + (1|gr(sp, cov = A))", VALUES | {"sd_sp__Intercept": 0.5}
    fit = fit_with(formula, values, data2={"A": [TREE, TREE]})
    assert list(fit.heterogeneity().index) == ["sp", "study", "total"]
    assert_normal_interval(fit.prediction_interval().iloc[0], 0.4, np.sqrt(0.09 + 0.25))
    named, effect = fit.prediction_interval(at={"sp": ["a", "f"]}), fit.ranef(summary=False).iloc[0]
    assert_normal_interval(named.loc["a"], 0.4 + effect["sp", "a", "Intercept"], 0.3)
    assert 0.3 < named.loc["f", "Est.Error"] < 0.5  # its sister has data
    with pytest.raises(pf.PhyloformulaError, match="'zz'"):
        fit.prediction_interval(at={"sp": "zz"})
    clustered = fit_with("y | se(s, sigma = TRUE, cluster = study, rho = 0.5) ~ (1|study)", VALUES)
    assert clustered.prediction_interval(at={"study": "k"}).loc["k", "Est.Error"] == pytest.approx(0.2, rel=0.02)
    pagel = fit_with("y | se(s, sigma = TRUE) ~ fcor(A, gr = sp)", VALUES)
    assert_normal_interval(pagel.prediction_interval().iloc[0], 0.4, 0.2)


def test_new_data_need_no_cluster_that_they_need_no_group_for():
    fit = fit_with("y | se(s, sigma = TRUE, cluster = study, rho = 0.5) ~ (1|study)", VALUES)
    new = pd.DataFrame({"s": [0.5], "y": 0.0})
    assert fit.fitted(new, re_formula="NA")["Estimate"].item() == pytest.approx(0.4)
    spread = fit.predict(new, allow_new_levels=True, seed=1)["Est.Error"].item()
    assert spread == pytest.approx(np.sqrt(0.3**2 + 0.2**2 + 0.5**2), rel=0.03)
    for call in (lambda: fit.fitted(new), lambda: fit.log_lik(new, re_formula="NA")):
        with pytest.raises(pf.PhyloformulaError, match="lacks the columns 'study'"):
            call()


def test_each_stratum_of_studies_has_its_own_interval():
    data = effects().assign(kind=np.where(effects()["study"] < "p", "lab", "wild"))
    model = pf.Model("y | se(s) ~ kind + (1|gr(study, by = kind))", data)
    sds = {"sd_study__Intercept:kindlab": 0.1, "sd_study__Intercept:kindwild": 0.7}
    fit = repeated_draw(model, {"b_Intercept": 0.4, "Intercept": 0.9, "b_kindwild": 1} | sds, 8000)[0]
    table = fit.prediction_interval("kind")
    assert_normal_interval(table.loc["lab"], 0.4, 0.1)
    assert_normal_interval(table.loc["wild"], 1.4, 0.7)


def test_moderators_have_their_own_means_and_spreads_in_the_table_and_the_orchard():
    values = VALUES | {"b_fv": 1, "b_x": 0.5, "b_sigma_fu": np.log(0.1), "b_sigma_fv": np.log(0.8)}
    fit = fit_with("bf(y | se(s, sigma = TRUE) ~ f + x + (1|study), sigma ~ 0 + f)", values)
    table, centre = fit.prediction_interval("f"), 0.4 + 0.5 * effects()["x"].mean()
    assert_normal_interval(table.loc["u"], centre, np.hypot(0.3, 0.1))
    assert_normal_interval(table.loc["v"], centre + 1, np.hypot(0.3, 0.8))
    assert fit.prediction_interval(at={"x": 0}).loc["overall", "Estimate"] == pytest.approx(0.9, abs=0.02)
    (ax,) = fit.plot_orchard("f").axes
    marks = {each.get_gid(): each for each in ax.collections}
    np.testing.assert_allclose(np.array(marks["prediction"].get_segments())[..., 0], table[["Q2.5", "Q97.5"]])
    np.testing.assert_allclose(marks["estimate"].get_offsets()[:, 0], fit.marginal_means("f")["Estimate"])
    np.testing.assert_allclose(marks["effects"].get_offsets()[:, 0], effects()["y"][10:])
    assert [text.get_text() for text in ax.texts] == ["k = 10", "k = 20"]
    with pytest.raises(pf.PhyloformulaError, match="numeric"):
        fit.plot_orchard("x")


def test_other_models_are_refused():
    with pytest.raises(pf.PhyloformulaError, match="no meta-analysis"):
        fit_with("y ~ (1|study)", VALUES).heterogeneity()
    with pytest.raises(pf.PhyloformulaError, match="same true effect"):
        fit_with("y | se(s) ~ 1", VALUES).heterogeneity()
