"""R² against its definition, written out on the draws."""

import numpy as np
import pandas as pd
import pytest

import phyloformula as pf
from phyloformula.posterior.effects import effect_names
from tests.prediction.helpers import flat


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(12), 5)
    data = pd.DataFrame({"site": site, "region": site // 3, "forest": rng.normal(size=12)[site]})
    data = data.assign(weeks=rng.normal(size=60), y=rng.normal(size=60))
    model = pf.Model("y ~ weeks * forest + (weeks||site) + (1|region)", data)
    names = [name for each in model.design.parameters for name in each.names]
    names += [name for block in model.design.blocks for name in effect_names(block)]
    return model.from_draws(pd.DataFrame(rng.random((50, len(names))) + rng.random(len(names)), columns=names))


def test_conditional_and_marginal(fit):
    draws = fit.bayes_r2(summary=False)
    for name, re_formula in {"R2": None, "R2_marginal": "NA"}.items():
        means = flat(fit.posterior_epred(re_formula=re_formula))
        residuals = fit.model.data["y"].to_numpy() - means
        np.testing.assert_allclose(draws[name], means.var(1) / (means.var(1) + residuals.var(1)))
    np.testing.assert_allclose(fit.bayes_r2(re_formula="NA").loc["R2"], fit.bayes_r2().loc["R2_marginal"])


def test_each_level(fit):
    def expected(errors, whole):
        return [1 - errors.var(1).mean() / whole.var(1).mean(), 1 - errors.mean(0).var() / errors.var(1).mean()]

    draws, data, table = fit.draws(), fit.model.data, fit.r2_levels()
    forest, y = data["forest"].to_numpy()[::5], data["y"].to_numpy()[None]
    intercepts, slopes = (
        draws[[f"r_site[{i},{coef}]" for i in range(12)]].to_numpy() for coef in ("Intercept", "weeks")
    )
    regions = draws[[f"r_region[{i // 3},Intercept]" for i in range(12)]].to_numpy()
    np.testing.assert_allclose(table.loc["data"], expected(y - flat(fit.posterior_epred()), y))
    whole = intercepts + regions + np.outer(draws["b_forest"], forest)
    np.testing.assert_allclose(table.loc["site__Intercept"], expected(intercepts, whole))
    whole = slopes + np.outer(draws["b_weeks:forest"], forest)
    np.testing.assert_allclose(table.loc["site__weeks"], expected(slopes, whole))
    assert table.loc["region__Intercept", "R2"] == pytest.approx(0, abs=1e-12)
