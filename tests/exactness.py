"""Checks the accelerated model against the plain one, at a point, without sampling."""

import numpy as np
import pytensor

from phyloformula.inference.pilot import run_pilot
from phyloformula.inference.sampling import prepare
from phyloformula.native.lowering import lower
from phyloformula.native.tape import Tape


def differences(function, x, step=1e-5):
    """Return the Jacobian of a function by central differences."""
    return np.array([(function(x + each) - function(x - each)) / (2 * step) for each in step * np.eye(len(x))]).T


def random_position(target, seed):
    return target.guess + 0.3 * target.spread * np.random.default_rng(seed).normal(size=len(target.guess))


def piloted(model, method="auto"):
    target, fields, fitter = prepare(model.design, method)
    if fitter is not None:
        run_pilot(target, fitter, np.random.default_rng(0))
    return target, fields


def assert_gradient_is_right(model, method="auto", directions=3):
    """Compare the compiled gradient with differences of the compiled density, along random directions."""
    target, _ = piloted(model, method)
    x = random_position(target, 1)
    density, gradient = target.density(x)
    assert np.isfinite(density)
    basis = target.spread * np.random.default_rng(2).normal(size=(directions, len(x)))
    expected = basis @ gradient
    found = differences(lambda t: target.density(x + t @ basis)[0], np.zeros(directions), step=1e-6)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


def pymc_logp(pymc_model, point):
    """Return the log density at a point of unconstrained values, from each Op's Python form."""
    inputs = {variable: np.asarray(point[variable.name], float) for variable in pymc_model.value_vars}
    with pytensor.config.change_flags(cxx=""):
        return float(lower(Tape(), inputs, [pymc_model.logp()])[0])
