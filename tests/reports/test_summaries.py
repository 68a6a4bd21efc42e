import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

import phyloformula as pf
from phyloformula.inference.draws import Deferred
from phyloformula.inference.mixing import mixing
from phyloformula.posterior import effects
from phyloformula.posterior.estimates import Estimator
from tests.reports.fits import PHYLO, PROPER, changed, slopes_fit, tips_table, with_draws
from tests.support import ROOT, conformance_model


@pytest.mark.parametrize("shape", [(4, 1000), (2, 101), (3, 20), (2, 9)])
@pytest.mark.parametrize("memory", [-0.5, 0, 0.7, 0.99])
def test_rhat_and_ess_equal_arviz(shape, memory):
    chains = signal.lfilter([1], [1, -memory], np.random.default_rng(0).standard_t(3, (5, *shape)))
    chains[1, 0] += 2
    chains[2] = chains[2].round(1)
    found = mixing(chains)
    np.testing.assert_allclose(found.rhat, array_stats.rhat(chains))
    # ArviZ keeps a negative last autocorrelation when it runs out of lags; Stan drops it, as is done here.
    tolerance = 1e-9 if shape[1] > 100 else 0.25
    np.testing.assert_allclose(found.bulk, array_stats.ess(chains), tolerance)
    if shape[1] > 100:
        np.testing.assert_allclose(found.tail, array_stats.ess(chains, method="tail", prob=(0.05, 0.95)), tolerance)


def test_one_chain_has_an_rhat_and_a_constant_has_none():
    found = mixing(np.array([[np.arange(100.0)], [np.full(100, 0.1)]]))
    assert found.rhat[0] > 1.5
    assert np.isnan([each[1] for each in found]).all()


def test_estimates_equal_numpy_scipy_and_arviz():
    draws = 1e6 + np.random.default_rng(0).gamma(2, size=(999, 300))
    expected = [draws.mean(0), draws.std(0, ddof=1), *np.quantile(draws, [0, 0.1, 1], axis=0)]
    np.testing.assert_allclose(Estimator((0, 0.1, 1)).numbers(draws).T, expected, 1e-12)
    found = Estimator.central(0.9, robust=True, hdi=True).numbers(draws)
    np.testing.assert_allclose(found[:, 0], np.median(draws, axis=0), 1e-14)
    np.testing.assert_allclose(found[:, 1], stats.median_abs_deviation(draws, scale="normal"), 1e-5)
    np.testing.assert_array_equal(found[:, 2:], array_stats.hdi(draws.T, 0.9))


def test_summary_has_the_columns_and_order_of_brms():
    table = slopes_fit().summary()
    assert list(table) == ["Estimate", "Est.Error", "l-95% CI", "u-95% CI", "Rhat", "Bulk_ESS", "Tail_ESS"]
    assert list(table.index) == [
        *["b_Intercept", "b_x", "b_z", "b_x:z", "sd_phylo__Intercept", "sd_phylo__x", "sd_site__Intercept"],
        *["cor_phylo__Intercept__x", "sigma"],
    ]
    assert list(slopes_fit().summary(0.8, hdi=True))[2:4] == ["l-80% HDI", "u-80% HDI"]
    fit = with_draws(conformance_model("bf(y ~ x, sigma ~ z)", prior=[PROPER, pf.prior("normal(0, 1)", dpar="sigma")]))
    assert list(fit.fixef().index) == ["Intercept", "sigma_Intercept", "x", "sigma_z"]


def test_constants_are_exact_and_have_no_diagnostics():
    model = conformance_model("bf(y ~ x, nu = 4)", "student", pf.prior("constant(0.1)", "b"))
    table = with_draws(model, 400, 2).summary()
    assert table.loc["b_x"].iloc[:4].tolist() == [0.1, 0, 0.1, 0.1]
    assert table.loc[["b_x", "nu"]].iloc[:, 4:].isna().all(axis=None)


def test_draws_have_the_columns_of_as_draws_df():
    fit = slopes_fit()
    draws = fit.draws()
    assert list(draws) == [*fit.variables(), ".chain", ".iteration", ".draw"]
    assert draws.iloc[1000, -3:].tolist() == [2, 1, 1001]
    priors = {"prior_b", "prior_Intercept", "prior_sigma", "prior_sd_phylo", "prior_cor_phylo", "prior_sd_site"}
    assert set(draws.filter(regex="^prior_")) == priors
    assert stats.kstest(draws["prior_b"], "norm").pvalue > 0.01
    assert fit.draws("r_phylo").shape == (4000, 80 + 3)
    assert list(fit.draws(r"^sd_.*x$", regex=True))[:-3] == ["sd_phylo__x"]
    few = fit.draws(["r_phylo[sp07,x]", "sigma", "r_site[s02,Intercept]"])
    pd.testing.assert_frame_equal(few, draws[list(few)])
    np.testing.assert_array_equal(few.iloc[:, 0], fit.sampled.at(np.arange(4000))["r_phylo"][:, 6, 1])


def test_ranef_and_coef_summarise_the_draws(monkeypatch):
    fit = slopes_fit()
    draws, ranef, coef = fit.draws(), fit.ranef(), fit.coef()
    assert ranef.loc[("phylo", "sp07", "x"), "Q97.5"] == pytest.approx(draws["r_phylo[sp07,x]"].quantile(0.975))
    total = draws["b_x"] + draws["r_phylo[sp07,x]"]
    assert coef.loc[("phylo", "sp07", "x"), "Est.Error"] == pytest.approx(total.std())
    np.testing.assert_allclose(coef.loc[("site", "s03", "z")], fit.fixef().loc["z"])
    np.testing.assert_allclose(fit.coef(summary=False)["phylo", "sp07", "x"], total)
    pd.testing.assert_frame_equal(fit.ranef(groups="phylo", pars="x"), ranef.query("coef == 'x'"))
    monkeypatch.setattr(effects, "HELD_NUMBERS", 4000 * 7)
    pd.testing.assert_frame_equal(fit.coef(), coef)


def test_var_corr_multiplies_draw_by_draw():
    draws, table = slopes_fit().draws(), slopes_fit().var_corr()["Estimate"]
    product = draws[["sd_phylo__Intercept", "sd_phylo__x", "cor_phylo__Intercept__x"]].prod(axis=1)
    assert table["phylo", "cov", "Intercept", "x"] == pytest.approx(product.mean())
    assert table["residual__", "sd", "", ""] == pytest.approx(draws["sigma"].mean())


def test_what_needs_no_effects_makes_none():
    def refuse(draws):
        raise AssertionError("effects were made")

    deferred = slopes_fit().sampled.deferred
    fit = changed(slopes_fit(), deferred=Deferred(deferred.shapes, deferred.count, refuse))
    for call in (fit.__repr__, fit.summary, fit.signal, fit.var_corr, fit.diagnose, fit.prior_contraction):
        assert len(call())
    assert len(fit.draws("^(b|sd_site)", regex=True)) == 4000
    assert fit.idata.posterior["r_phylo"].shape == (4, 1000, 40, 2)
    assert "r_phylo" in repr(fit.idata)


def test_a_single_draw_and_the_prior_can_be_reported():
    model = conformance_model(f"y ~ x + {PHYLO}", prior=PROPER)
    one, prior = with_draws(model, 1), model.fit(sample_prior="only", iter=20, seed=1)
    assert one.summary()["Estimate"]["sigma"] == one.draws()["sigma"].item()
    assert "from the prior" in repr(prior)
    for fit in (one, prior):
        assert "Warning" not in repr(fit)
        assert fit.diagnose()["ok"].all()
        assert len(fit.ranef()) == 40


def test_the_printed_model_and_fit_tell_what_happened():
    fit = slopes_fit()
    assert "15 rows dropped for missing values (ym in 15)" in repr(fit.model)
    assert re.search(r"\(flat\) +b ", repr(conformance_model("y ~ x")))
    for words in ("~phylo (Number of levels: 40)", "cor(Intercept,x)", "phylo: integrated out", "0.95: 0 divergences"):
        assert words in repr(fit)
    tree = pf.read_tree("((A:1,b:1):1,(c:1,d:1,e:1,f:1,extra:1):1);")
    text = repr(pf.Model("y ~ (1|gr(sp, cov = A))", tips_table(), data2={"A": tree}))
    assert "'a' = 'A'" in text
    assert "1 of the 7 labels" in text


def test_small_numbers_are_not_printed_as_zero():
    fit = with_draws(conformance_model("y ~ x", prior=pf.prior("normal(0.00035, 0.00002)")), 400)
    assert re.search(r"\nx +0\.0003\d\d ", repr(fit))


def test_html_escapes_the_users_text():
    data = tips_table().rename(columns={"g": "<b>g", "y": "<i>y"})
    model = pf.Model("`<i>y` ~ 1 + (1|`<b>g`)", data)
    for html in (model._repr_html_(), with_draws(model)._repr_html_()):
        assert "&lt;i&gt;y" in html
        assert not re.search("<[bi]>", html)


def test_a_fit_that_did_not_converge_says_so_first():
    fit = slopes_fit()
    apart = changed(
        fit, stored=fit.sampled.stored | {"sigma": fit.sampled.stored["sigma"] + np.arange(4000)[:, None] // 3000}
    )
    assert repr(apart).startswith("Warning: The model did not converge")
    assert apart.diagnose().loc["Rhat", ["ok", "where"]].tolist() == [False, "sigma"]
    sites = fit.sampled.at(np.arange(4000))["r_site"]
    sites[:1000, 4] += 1
    assert (
        "r_site[s05,Intercept]" in repr(changed(fit, stored=fit.sampled.stored | {"r_site": sites})).split("Family")[0]
    )
    attempts = (
        fit.sampled.attempts[0]._replace(adapt_delta=0.8, divergences=31),
        fit.sampled.attempts[0]._replace(divergences=2),
    )
    text = repr(changed(fit, attempts=attempts))
    assert text.startswith("Warning: 2 of 4,000 transitions after warm-up diverged")
    assert "adapt_delta = 0.8: 31 divergences" in text
    text = repr(changed(fit, attempts=(attempts[1]._replace(stretch=3),)))
    for words in ("2 of 12,000 transitions", "thin = 3", "chains 3 times as long"):
        assert words in text


@pytest.mark.parametrize("iterations", [4, 40])
def test_a_short_run_warns(iterations):
    with pytest.warns(pf.PhyloformulaWarning, match="Raise `iter`"):
        conformance_model("y ~ x").fit(iter=iterations, seed=1)


def test_bfmi_equals_arviz():
    expected = array_stats.bfmi(slopes_fit().sampled.statistics["energy"]).min()
    assert slopes_fit().diagnose().loc["E-BFMI", "value"] == pytest.approx(expected)


def test_a_pooled_fit_is_judged_within_each_part():
    data = tips_table(repeats=10)
    fit = pf.brm("y ~ x", [data, data.assign(y=data["y"] + 5)], seed=1)
    table, parts = fit.summary(), [part.summary() for part in fit.parts]
    np.testing.assert_allclose(table["Rhat"], np.maximum(*(each["Rhat"] for each in parts)))
    np.testing.assert_allclose(table["Bulk_ESS"], sum(each["Bulk_ESS"] for each in parts))
    within = np.mean([each.loc["b_Intercept", "Est.Error"] ** 2 for each in parts])
    assert table.loc["b_Intercept", "Between_Share"] == pytest.approx(2.5**2 / (2.5**2 + within), abs=1e-3)
    assert table.loc["b_x", "Between_Share"] < 0.01
    assert "Warning" not in repr(fit)
    assert "Between_Share" in repr(fit)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.summary(95), "between 0 and 1"),
        (lambda fit: fit.fixef(probs=(2.5, 97.5)), "from 0 to 1"),
        (lambda fit: fit.draws("sigam"), "Did you mean 'sigma'"),
        (lambda fit: fit.draws("r_phylo[", regex=True), "not a regular expression"),
        (lambda fit: fit.draws("^nothing", regex=True), "No variable matches"),
        (lambda fit: fit.ranef(groups="phyl"), "Did you mean 'phylo'"),
        (lambda fit: replace(fit, sampled=replace(fit.sampled, prior={})).draws("prior_b"), "sample_prior=True"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(pf.PhyloformulaError, match=message):
        call(slopes_fit())


def test_printing_imports_nothing_heavy():
    script = """
import sys
from tests.reports.fits import *
fit = with_draws(conformance_model("y ~ (1|g)"), 100, 2)
del sys.modules["scipy.stats"]  # which drew the prior
repr(fit.model), repr(fit), fit.summary(), fit.ranef()
assert not {"arviz_stats", "xarray", "pymc", "matplotlib", "scipy.stats"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=ROOT)


def test_a_fit_shows_no_plumbing():
    assert not {"by_part", "training_states", "require_same_rows", "sampled", "columns"} & set(dir(slopes_fit()))
