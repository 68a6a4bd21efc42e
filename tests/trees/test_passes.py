import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from phyloformula.gaussian import passes
from phyloformula.native.program import Machine, Program


def random_field(k, seed, size=9):
    rng = np.random.default_rng(seed)
    parent = np.array([0, *(rng.integers(node) for node in range(1, size))])
    scale = rng.normal(size=(size, k, k))
    scale[3] = 0
    root = rng.normal(size=(size, k, k)) * (rng.random((size, 1, k)) < 0.7)
    carry = rng.uniform(0.5, 1.2, size)
    return passes.TreeGaussian(parent, scale, carry, root @ root.mT, rng.normal(size=(size, k)))


def dense_posterior(field):
    """Return the mean, covariance and log normaliser by ordinary algebra on all nodes at once."""
    size, k = field.information.shape
    colour = np.zeros((size, k, size, k))
    precision = np.zeros((size, k, size, k))
    for node in range(1, size):
        colour[node] = field.carry[node] * colour[field.parent[node]]
        colour[node, :, node] = field.scale[node]
        precision[node, :, node] = field.precision[node]
    colour, precision = colour.reshape(size * k, -1), precision.reshape(size * k, -1)
    inner = np.eye(size * k) + colour.T @ precision @ colour
    covariance = colour @ np.linalg.solve(inner, colour.T)
    mean = covariance @ field.information.ravel()
    return mean.reshape(size, k), covariance, (mean @ field.information.ravel() - np.linalg.slogdet(inner)[1]) / 2


def site_density(field, values):
    return (field.information * values).sum() - (values[:, :, None] * field.precision * values[:, None]).sum() / 2


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_passes_equal_dense_algebra(k, seed):
    field = random_field(k, seed)
    size = len(field.parent)
    mean, covariance, normaliser = dense_posterior(field)
    found_mean, variances = passes.moments(field)
    np.testing.assert_allclose(found_mean, mean, atol=1e-10)
    np.testing.assert_allclose(variances, np.einsum("iaib->iab", covariance.reshape(size, k, size, k)), atol=1e-10)
    assert passes.integrate(field)[1][0] + site_density(field, mean) == pytest.approx(normaliser)

    values, density = passes.transport(field, np.eye(size * k).reshape(-1, size, k))
    root = (values - mean).reshape(size * k, -1)
    np.testing.assert_allclose(root.T @ root, covariance, atol=1e-10)
    totals = density[:, 0] + [site_density(field, each) for each in values]
    np.testing.assert_allclose(totals, normaliser - 0.5, atol=1e-9)


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("integrated", [False, True])
def test_adjoints_equal_finite_differences(k, integrated):
    field = random_field(k, seed=k)
    point = [*field[1:], np.random.default_rng(0).normal(size=field.information.shape)]
    inputs = scale, carry, precision, information, noise = [pt.tensor(shape=each.shape) for each in point]
    symbolic = passes.TreeGaussian(field.parent, scale, carry, (precision + precision.mT) / 2, information)
    values, density = passes.integrate(symbolic) if integrated else passes.transport(symbolic, noise)
    target = density.sum() + (site_density(symbolic, values) if integrated else pt.sin(values).sum())
    gradient = pytensor.grad(target, inputs, disconnected_inputs="ignore")
    machine = Machine(Program({"x": {each: each.type.shape for each in inputs}}, {"out": [target, *gradient]}))

    def at(x):
        machine["x"][:] = x
        return machine.run("out").copy()

    x = np.concatenate([each.ravel() for each in point])
    differences = [(at(x + step)[0] - at(x - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    np.testing.assert_allclose(at(x)[1:], differences, atol=1e-6)
