"""Results that are made a piece at a time equal those made at once, and what cannot fit is refused."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.comparison import densities, loo
from phyloformula.posterior import memory
from tests.reports.fits import PHYLO, PROPER, tips_table, with_draws
from tests.support import conformance_cases, conformance_model, conformance_objects

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning", "ignore::FutureWarning")
CASES = conformance_cases()
IMPORTABLE = [name for name, case in CASES.items() if not any(f" {f}(" in case["call"] for f in ("s", "t2", "gp"))]


def small_pieces(monkeypatch, draws):
    monkeypatch.setattr(memory, "HELD_NUMBERS", 50 * draws)
    monkeypatch.setattr(densities, "BATCH_NUMBERS", 17 * draws)
    monkeypatch.setattr(loo, "BATCH_NUMBERS", 17 * draws)
    monkeypatch.setattr(loo, "ROWS_PER_PASS", 50)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * bool(i % 8)) for i, name in enumerate(IMPORTABLE)]
)
def test_fitted_values_in_pieces(name, monkeypatch):
    model = pf.from_r(CASES[name]["call"], **conformance_objects())
    fit = model.from_draws(pd.DataFrame([CASES[name]["one_draw"]["values"]] * 2))
    whole = fit.fitted()
    small_pieces(monkeypatch, 2)
    pd.testing.assert_frame_equal(fit.fitted(), whole, check_index_type=False)


@pytest.mark.parametrize(
    ("formula", "family"),
    [("y ~ x + s(z) + gp(lat)", "gaussian"), (f"y ~ x + {PHYLO}", "gaussian"), (f"cnt ~ x + {PHYLO}", "poisson")],
)
def test_loo_and_new_rows_in_pieces(formula, family, monkeypatch):
    fit = with_draws(conformance_model(formula, family, pf.prior("normal(0, 0.1)", "b")), 60)
    new = conformance_objects()["d"][::-1]
    whole, fitted = fit.loo(), fit.fitted(new)
    small_pieces(monkeypatch, 60)
    pieces = fit.loo()
    for name in ("elpd_i", "pareto_k", "p_loo_i"):
        np.testing.assert_allclose(getattr(pieces, name), getattr(whole, name), rtol=1e-6, atol=1e-9)
    pd.testing.assert_frame_equal(fit.fitted(new), fitted)
    assert fit.predict(new, seed=1).index.equals(new.index)


def test_draws_that_cannot_fit_are_refused_first(monkeypatch):
    fit = with_draws(conformance_model("y ~ x", prior=PROPER))
    monkeypatch.setattr(memory, "HELD_NUMBERS", 60)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: type("Memory", (), {"available": 100}))
    with pytest.raises(pf.PhyloformulaError, match=r"6 draws of 120 values.*ndraws="):
        fit.log_lik()
    assert len(fit.fitted()) == 120


def test_idata_keeps_counts_whole_pickles_and_has_each_responses_likelihood():
    data = tips_table().assign(n=np.arange(13) % 4, some=np.arange(13) > 3)
    formula = pf.bf("y | subset(some) ~ 1 + (1|g)") + pf.bf("n ~ 1", family="poisson") + pf.set_rescor(False)
    fit = with_draws(pf.Model(formula, data, prior=pf.prior("normal(0, 1)", "Intercept", resp="n")), 200, 2)
    idata = pickle.loads(pickle.dumps(fit.idata))
    assert idata["observed_data"]["n"].dtype.kind == idata["posterior_predictive"]["n"].values.dtype.kind == "i"
    assert idata["posterior"].equals(fit.idata["posterior"])
    np.testing.assert_allclose(idata["log_likelihood"]["y"], fit.log_lik(resp="y"))
    assert {name: each.size for name, each in az.loo_pit(idata).data_vars.items()} == {"y": 9, "n": 13}
    assert az.loo(idata).n_data_points == 13


def test_idata_keeps_a_missing_count_missing():
    data = tips_table().assign(n=[np.nan, *range(12)])
    idata = pf.Model("n | mi() ~ 1", data, "poisson").from_draws(pd.DataFrame({"b_Intercept": [0.0, 1]})).idata
    assert np.isnan(idata["observed_data"]["n"][0]) and idata["posterior_predictive"]["n"].dtype.kind == "i"
