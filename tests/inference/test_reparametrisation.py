"""The warp is a change of variables, so the posterior must not depend on it."""

import threading

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.inference.chain import Chain, Tuning
from phyloformula.inference.pilot import reparametrisation
from phyloformula.inference.pilot.run import run_pilot
from phyloformula.inference.pilot.whitening import Mode, Whitening
from phyloformula.inference.sampling import prepare
from phyloformula.inference.warped import WarpedTarget
from tests.exactness import differences

Y = np.array([0.3, -1.2, 0.8, 2.1, -0.4, 0.9])


def regression_target():
    priors = [pf.prior("", "Intercept"), pf.prior("jeffreys()", "sigma")]
    return prepare(pf.Model("y ~ 1", pd.DataFrame({"y": Y}), prior=priors).design, "auto")[0]


@pytest.mark.parametrize("strength", [-0.7, 0.7])
def test_any_warp_leaves_the_exact_posterior(strength):
    target = regression_target()
    own = reparametrisation.Warp(
        np.array([1]), np.array([[strength], [0]]), np.array([-strength, strength]), np.array([0.5, 0.3])
    )
    whitening = Whitening(target.guess, target.spread, np.array([[0.5, 0.1], [0.1, 0.3]]), warp=own)
    store = np.empty((4000, target.program.spans["values"].size))
    tuning = Tuning(300, 5 * len(store), 5, {"target_accept": 0.95})
    Chain(WarpedTarget([Mode(target, whitening)]), tuning, store).run(np.random.SeedSequence(1), threading.Event())
    draws = target.unpack(store)
    assert stats.kstest(draws["Intercept"].ravel(), stats.t(5, Y.mean(), stats.sem(Y)).cdf).pvalue > 0.001
    assert stats.kstest(5 * Y.var(ddof=1) / draws["sigma"].ravel() ** 2, stats.chi2(5).cdf).pvalue > 0.001


def test_the_density_gains_the_jacobian_and_its_gradient_is_right():
    rng = np.random.default_rng(0)
    growth = rng.normal(size=(4, 2)) * [[1], [0], [1], [0]]
    own = reparametrisation.Warp(np.array([1, 3]), growth, rng.uniform(-0.7, 0.7, 4), rng.uniform(0.5, 2, 4))
    constants = np.zeros((3, 5)), *Whitening(*rng.uniform(1, 2, (2, 7)), rng.normal(size=(5, 5)), warp=own).arrays

    def position(u):
        reparametrisation.forward(x := np.empty(7), u, *constants)
        return x

    def density(u):
        x = position(u)
        reparametrisation.backward(gradient := np.empty(7), u, result := np.append(-x @ x / 2, -x), *constants)
        return result[0], gradient

    points = rng.normal(size=(3, 7))
    expected = [-(position(u) ** 2).sum() / 2 + np.linalg.slogdet(differences(position, u))[1] for u in points]
    np.testing.assert_allclose(np.diff([density(u)[0] for u in points]), np.diff(expected), rtol=1e-6)
    u = points[0]
    np.testing.assert_allclose(density(u)[1], differences(lambda at: density(at)[0], u), rtol=1e-6)


def test_the_pilot_finds_the_long_tail_of_sigma_and_its_funnel():
    found = run_pilot(regression_target(), None, np.random.default_rng(0)).warp
    assert found.scales.tolist() == [1]
    assert found.bend[0] == 0 and found.bend[1] < -0.2
    assert found.growth[0, 0] > 0.2 and found.growth[1, 0] == 0
