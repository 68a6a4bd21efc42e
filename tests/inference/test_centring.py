"""Shrunk coefficients are partly centred, which must leave the posterior as it is."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import phyloformula as pf
from phyloformula.inference.pilot.centring import recentred
from phyloformula.inference.pilot.whitening import Mode, Whitening
from phyloformula.inference.sampling import prepare

SLOPES = np.array([1.0, -0.5, 0.3, 0, 0, 0, 0, 0])
PREDICTORS = " + ".join(f"x{i}" for i in range(len(SLOPES)))


def sparse_signal(units=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, len(SLOPES)))
    data = pd.DataFrame(x * units, columns=PREDICTORS.split(" + "))
    return data.assign(
        y=x @ SLOPES + 0.05 * rng.normal(size=150),
        count=rng.poisson(np.exp(4 + x @ SLOPES)),
        spread=np.exp(x @ SLOPES) * rng.normal(size=150),
    )


def centred_at_random(model):
    target = prepare(model.design, "auto")[0]
    position = target.guess + 0.3 * target.spread * np.random.default_rng(1).normal(size=len(target.guess))
    return target, position, recentred(Mode(target, Whitening(position, target.spread)))


@pytest.mark.parametrize("prior", ["horseshoe()", "R2D2()"])
def test_the_precisions_are_those_of_least_squares_and_only_a_jacobian_is_added(prior):
    data = sparse_signal(units=np.geomspace(0.1, 100, len(SLOPES)))
    old, position, (new, whitening) = centred_at_random(pf.Model(f"y ~ {PREDICTORS}", data, prior=pf.prior(prior, "b")))
    ((centring, _),), before, after = new.centrings, old.values(position), new.values(whitening.centre)
    columns = data.filter(like="x")
    precisions = ((columns - columns.mean()) ** 2).sum().to_numpy() / before["sigma"] ** 2
    np.testing.assert_allclose(new.data(centring.precisions), precisions, rtol=1e-5)
    np.testing.assert_allclose(after["b"], before["b"])
    log_jacobian = -np.log1p(before["sdb"] ** 2 * new.data(centring.precisions)).sum() / 2
    assert new.density(whitening.centre)[0] == pytest.approx(old.density(position)[0] + log_jacobian, abs=1e-7)


@pytest.mark.parametrize("errors_from_zero", [0.5, 3, 30])
def test_one_coefficient_has_the_posterior_that_integration_gives(errors_from_zero):
    """Three standard errors from zero, the coefficient is torn between the spike and the slab."""
    x, rng = np.linspace(-1, 1, 41), np.random.default_rng(2)
    error = 0.1 / np.linalg.norm(x)
    data = pd.DataFrame({"x": x, "y": errors_from_zero * error * x})
    priors = [pf.prior("horseshoe(scale_global = 0.01, autoscale = FALSE)", "b"), pf.prior("constant(0.1)", "sigma")]
    found = pf.brm("y ~ 0 + x", data, prior=priors, seed=1).summary().loc["b_x"]

    unbounded = 0.01 * np.abs(rng.standard_cauchy((2, 1_000_000))).prod(axis=0)
    variances = 1 / (unbounded**-2 + rng.gamma(2, 1 / 2, len(unbounded)) / 4)
    estimate, kept = errors_from_zero * error, variances / (variances + error**2)
    weights = special.softmax(stats.norm.logpdf(estimate, scale=np.sqrt(variances + error**2)))
    mean = weights @ kept * estimate
    sd = np.sqrt(weights @ (kept * error**2 + (kept * estimate - mean) ** 2))
    assert found["Estimate"] == pytest.approx(mean, abs=4 * sd / np.sqrt(found["Bulk_ESS"]))
    assert found["Est.Error"] == pytest.approx(sd, rel=0.1)


@pytest.mark.parametrize(
    ("formula", "family", "dpar"),
    [
        (f"y ~ {PREDICTORS}", "gaussian", ""),
        (f"count ~ {PREDICTORS}", "poisson", ""),
        (pf.bf("spread ~ 1", f"sigma ~ {PREDICTORS}"), "gaussian", "sigma"),
    ],
)
def test_well_known_coefficients_take_short_trajectories(formula, family, dpar):
    fit = pf.brm(formula, sparse_signal(), family, pf.prior("horseshoe()", "b", dpar=dpar), seed=1)
    slopes = fit.fixef().filter(like="x", axis=0)
    assert fit.diagnose()["ok"].all()
    assert fit.sampled.statistics["n_steps"].mean() < 32
    assert (abs(slopes["Estimate"] - SLOPES) < 4 * slopes["Est.Error"]).all()
