"""Checks the accelerated model against the plain one, at a point, without sampling."""

import numpy as np
import pytensor

from phyloformula.design.gaps import integrating_gaps
from phyloformula.inference.pilot.run import run_pilot
from phyloformula.inference.sampling import prepare
from phyloformula.native.lowering import lower
from phyloformula.native.tape import Tape


def differences(function, x, step=1e-5):
    """Return the Jacobian of a function by central differences."""
    return np.array([(function(x + each) - function(x - each)) / (2 * step) for each in step * np.eye(len(x))]).T


def random_position(target, seed):
    return target.guess + 0.3 * target.spread * np.random.default_rng(seed).normal(size=len(target.guess))


def piloted(model, method="auto"):
    target, fields, fitter = prepare(integrating_gaps(model.design), method)
    if fitter is not None:
        run_pilot(target, fitter, np.random.default_rng(0))
    return target, fields


def assert_gradient_is_right(model, method="auto", directions=3, step=1e-6):
    """Compare the compiled gradient with differences of the compiled density, along random directions."""
    target, _ = piloted(model, method)
    x = random_position(target, 1)
    density, gradient = target.density(x)
    assert np.isfinite(density)
    machine = target.machine()
    machine["position"][:] = x
    np.testing.assert_allclose(machine.run("height")[0], density, rtol=1e-12)  # marginal likelihoods read this one
    basis = target.spread * np.random.default_rng(2).normal(size=(directions, len(x)))
    expected = basis @ gradient
    found = differences(lambda t: target.density(x + t @ basis)[0], np.zeros(directions), step)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


def pymc_logp(pymc_model, point):
    """Return the log density at a point of unconstrained values, from each Op's Python form."""
    inputs = {variable: np.asarray(point[variable.name], float) for variable in pymc_model.value_vars}
    with pytensor.config.change_flags(cxx=""):
        return float(lower(Tape(), inputs, [pymc_model.logp()])[0])


def integrate_effects(target, parameters):
    """Return the Laplace integral over every coordinate after `parameters`, and the kept values at their mode.

    An affine change of those coordinates leaves both unchanged, and for Gaussian rows the integral is exact.
    """

    def slope(rest):
        return target.density(np.concatenate([parameters, rest]))[1][len(parameters) :].copy()

    rest = np.zeros(len(target.guess) - len(parameters))
    curvature = np.zeros((0, 0))
    for _ in range(50 if len(rest) else 0):
        curvature = -differences(slope, rest, step=1e-4)
        step = np.linalg.solve(curvature, slope(rest))
        rest += step / max(1, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-8:
            break
    position = np.concatenate([parameters, rest])
    return target.density(position)[0] - np.linalg.slogdet(curvature)[1] / 2, target.values(position)


def assert_same_density(model):
    """Check that the accelerated and the plain model give the parameters the same density, up to a constant."""
    (fast, _), (plain, _) = piloted(model), piloted(model, "cholesky")
    size = len(plain.guess) - sum(len(block.levels) * len(block.columns) for block in model.design.blocks)
    gaps = []
    for seed in range(3):
        parameters = random_position(plain, seed)[:size]
        found, values = integrate_effects(fast, parameters)
        expected, plain_values = integrate_effects(plain, parameters)
        gaps.append(found - expected)
        for key, value in values.items():
            np.testing.assert_allclose(value, plain_values[key], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-5, rtol=0)
