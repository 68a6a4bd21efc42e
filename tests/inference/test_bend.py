"""The bend is a change of variables, so the posterior must not depend on it."""

import threading

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import phyloformula as pf
from phyloformula.inference.chain import Chain, Tuning
from phyloformula.inference.pilot import run_pilot
from phyloformula.inference.sampling import prepare
from phyloformula.inference.whitening import Bend, Whitening

Y = np.array([0.3, -1.2, 0.8, 2.1, -0.4, 0.9])


def regression_target():
    priors = [pf.prior("", "Intercept"), pf.prior("jeffreys()", "sigma")]
    return prepare(pf.Model("y ~ 1", pd.DataFrame({"y": Y}), prior=priors).design, "auto")[0]


@pytest.mark.parametrize("strength", [-0.7, 0.7])
def test_any_bend_leaves_the_exact_posterior(strength):
    target = regression_target()
    bend = Bend(np.array([-strength, strength]), np.array([0.5, 0.3]))
    whitening = Whitening(target.guess, target.spread, np.array([[0.5, 0.1], [0.1, 0.3]]), bend=bend)
    store = np.empty((4000, target.program.spans["values"].size))
    tuning = Tuning(300, 5 * len(store), 5, {"target_accept": 0.95})
    Chain(target, whitening, tuning, store).run(0, np.random.SeedSequence(1), threading.Event())
    draws = target.unpack(store)
    assert stats.kstest(draws["Intercept"].ravel(), stats.t(5, Y.mean(), stats.sem(Y)).cdf).pvalue > 0.001
    assert stats.kstest(5 * Y.var(ddof=1) / draws["sigma"].ravel() ** 2, stats.chi2(5).cdf).pvalue > 0.001


def test_only_bounded_parameters_are_bent_and_towards_their_long_tail():
    target = regression_target()
    strength = run_pilot(target, None, np.random.default_rng(0)).bend.strength
    assert strength[~target.is_bounded] == 0
    assert strength[target.is_bounded] < -0.2
