"""Every prediction and comparison, crossed with every conformance model."""

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from tests.support import conformance_cases, conformance_objects

pytestmark = pytest.mark.filterwarnings("ignore::phyloformula.PhyloformulaWarning")
CASES = conformance_cases()
# brms's draws for smooths and Gaussian processes are in another basis.
IMPORTABLE = [name for name, case in CASES.items() if not any(f" {f}(" in case["call"] for f in ("s", "t2", "gp"))]


def check_predictions(fit):
    data = fit.model.data.iloc[fit.design.frame.rows]
    means = fit.posterior_epred(ndraws=5)
    assert fit.posterior_predict(ndraws=5).shape[:3] == means.shape[:3]
    assert fit.posterior_linpred(re_formula="NA", ndraws=5).shape[:3] == means.shape[:3]
    if not any(each.plan.calls("me", "mi") for each in fit.design.responses):
        np.testing.assert_allclose(fit.posterior_epred(data, ndraws=5), means, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(fit.log_lik(data, ndraws=5), fit.log_lik(ndraws=5), rtol=1e-4, atol=1e-4)
    groups = {node.text for block in fit.design.blocks for member in block.spec.members for node in member}
    strangers = data.assign(**{name: "new " + data[name] for name in groups})
    for response in fit.design.responses:
        options = {"resp": response.name or None, "ndraws": 5, "seed": 1}
        assert np.isfinite(fit.predict(strangers, allow_new_levels=True, **options)).all().all()
    assert np.isfinite(fit.r2_levels(ndraws=5)).all().all()


@pytest.mark.parametrize("name", IMPORTABLE)
def test_on_brmss_draw(name):
    model = pf.from_r(CASES[name]["call"], **conformance_objects())
    fit = model.from_draws(pd.DataFrame([CASES[name]["one_draw"]["values"]] * 25))
    check_predictions(fit)
    conditional, integrated = fit.loo(integrate=False), fit.loo()
    # log_lik scores a series' row given the earlier ones, and loo given all the others.
    expected = integrated.elpd_i if "ar" in CASES[name]["features"] else fit.log_lik()[0, 0]
    np.testing.assert_allclose(conditional.elpd_i, expected.sel(obs=conditional.elpd_i["obs"]), rtol=1e-9)
    assert np.isfinite(integrated.elpd_i).all()


@pytest.mark.long
@pytest.mark.parametrize("name", CASES)
def test_after_sampling(name):
    fit = pf.from_r(CASES[name]["call"], **conformance_objects()).fit(seed=1)
    check_predictions(fit)
    integrated, conditional = fit.loo(), fit.loo(integrate=False)
    is_reliable = (integrated.pareto_k < 0.5) & (conditional.pareto_k < 0.5)
    assert abs(integrated.elpd_i - conditional.elpd_i)[is_reliable].mean() < 0.03
    assert np.isfinite(fit.kfold(2, seed=1, iter=400).elpd)
