"""WAIC, model weights and averages."""

from functools import cache

import numpy as np
import pytest
from scipy import special

import phyloformula as pf
from tests.reports.fits import PHYLO, PROPER, with_draws
from tests.support import conformance_model, conformance_objects

pytestmark = pytest.mark.filterwarnings("ignore:.*p_waic")


@cache
def fits():
    formulas = {"x": f"y ~ x + {PHYLO}", "xz": f"y ~ x + z + {PHYLO}"}
    return {name: conformance_model(each, prior=PROPER).fit(seed=1, cores=1) for name, each in formulas.items()}


def test_waic_is_its_definition_and_near_loo_once_effects_are_integrated_out(monkeypatch):
    monkeypatch.setattr("phyloformula.comparison.densities.BATCH_NUMBERS", 150_000)
    fit = fits()["x"]
    logs = fit.log_lik().to_numpy().reshape(4000, -1)
    penalty = logs.var(axis=0, ddof=1)
    conditional = fit.waic(integrate=False)
    np.testing.assert_allclose(conditional.elpd_i, special.logsumexp(logs, axis=0) - np.log(4000) - penalty)
    assert (conditional.p, conditional.waic) == pytest.approx((penalty.sum(), -2 * conditional.elpd))
    assert fit.waic().elpd == pytest.approx(fit.loo().elpd, abs=0.1)
    assert "elpd_waic" in repr(fit.waic())
    with pytest.raises(pf.PhyloformulaError, match="one criterion"):
        pf.loo_compare(conditional, fit)


def test_weights_follow_their_criteria_and_keep_the_order_given():
    loos = {name: fit.loo() for name, fit in reversed(fits().items())}
    akaike = pf.model_weights(loos, method="loo")
    assert list(akaike.index) == ["xz", "x"]
    np.testing.assert_allclose(akaike, special.softmax([each.elpd for each in loos.values()]))
    np.testing.assert_allclose(pf.model_weights(loos), pf.loo_compare(loos)["weight"][["xz", "x"]], atol=1e-4)
    np.testing.assert_allclose(pf.model_weights(fits(), method="waic")[["xz", "x"]], akaike, atol=0.02)
    assert abs(pf.model_weights(loos, method="pseudobma")["x"] - 0.5) < abs(akaike["x"] - 0.5)


def test_the_bayes_factor_is_savage_and_dickeys_ratio_and_gives_the_posterior_probabilities():
    results = {name: fit.marginal_likelihood() for name, fit in fits().items()}
    factor = pf.bayes_factor(results["x"], results["xz"])
    # Three sds from the mean, the density of 4,000 draws would itself be off by about 0.15.
    mean, sd = fits()["xz"].update(iter=60_000).fixef().loc["z"].iloc[:2]
    assert factor.log_bf == pytest.approx(-np.log(sd) - (mean / sd) ** 2 / 2, abs=0.15)
    weights = pf.model_weights(results, method="bma", prior_prob={"xz": 3, "x": 1})
    assert weights["x"] / weights["xz"] == pytest.approx(factor.bf / 3)


def test_an_average_mixes_coefficients_and_predictions_by_weight():
    small, large = fits().values()
    average = pf.average(fits(), weights=[3, 1])
    slope = large.fixef().loc["z", "Estimate"]
    assert average.fixef().loc["z", ["Estimate", "Weight"]].tolist() == pytest.approx([slope / 4, 0.25], abs=0.003)
    assert (average.fixef(summary=False)["z"] == 0).mean() == 0.75
    assert average.fixef(missing=None).loc["z", "Estimate"] == pytest.approx(slope)
    new = conformance_objects()["d"].iloc[3:6].assign(z=[-30, 0, 30])
    expected = 0.75 * small.fitted(new)["Estimate"] + 0.25 * large.fitted(new)["Estimate"]
    assert average.fitted(new).index.equals(new.index)
    np.testing.assert_allclose(average.fitted(new)["Estimate"], expected, atol=0.06)
    assert average.predict(new, seed=1).equals(average.predict(new, seed=1))
    assert (average.predict(new, seed=1)["Est.Error"] > average.fitted(new)["Est.Error"]).all()


def test_categories_are_averaged_as_probabilities_and_unlike_links_not_as_coefficients():
    links = [with_draws(conformance_model("yord ~ x", f"cumulative({link})", PROPER)) for link in ("logit", "probit")]
    average = pf.average(links, weights=[1, 1])
    assert average.fitted().index.equals(links[0].fitted().index)
    np.testing.assert_allclose(average.fitted()["Estimate"].groupby(level=0).sum(), 1)
    with pytest.raises(pf.PhyloformulaError, match="different scales"):
        average.fixef()


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], ["a", "b"], {"x": 1, "y": 1}, "best", None])
def test_bad_weights_are_refused(weights):
    with pytest.raises(pf.PhyloformulaError, match="weights"):
        pf.average(fits(), weights=weights)
