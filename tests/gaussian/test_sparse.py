"""The sparse solver and the implicit square roots, against dense algebra."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import phyloformula as pf
from phyloformula import limits
from phyloformula.gaussian import markov, sparse
from phyloformula.gaussian.elimination import SymbolicCholesky
from phyloformula.gaussian.roots import DenseRoot, Product, independent_contrasts
from phyloformula.native.program import Machine, Program
from tests.exactness import differences
from tests.support import AWKWARD_TREES

# From no fill at all, through single columns, to several panels of the greatest width.
SHAPES = [(1, 1), (30, 0), (25, 0.1), (200, 0.01), (150, 0.1), (140, 1)]


def random_precision(size, density):
    rng = np.random.default_rng(size)
    lower = np.tril(rng.normal(size=(size, size)) * (rng.random((size, size)) < density), -1)
    matrix = lower + lower.T
    matrix += np.diag(np.abs(matrix).sum(axis=1) / 2 + 4)
    first, second = np.nonzero(np.tril(matrix))
    return matrix, SymbolicCholesky(size, first, second), matrix[first, second], rng


@pytest.mark.parametrize(("size", "density"), SHAPES)
def test_draws_and_moments(size, density):
    matrix, elimination, entries, rng = random_precision(size, density)
    inverse, information = np.linalg.inv(matrix), rng.normal(size=size)
    means, covariances = sparse.moments(elimination, np.array([entries, 2 * entries]), information)
    np.testing.assert_allclose(means, [inverse @ information, inverse @ information / 2], atol=1e-12)
    np.testing.assert_allclose(covariances[1], inverse[elimination.first, elimination.second] / 2, atol=1e-12)
    root, log_jacobian = sparse.transport(elimination, entries, np.zeros(size), np.eye(size))
    np.testing.assert_allclose(root.T @ root, inverse, atol=1e-12)
    np.testing.assert_allclose(log_jacobian, -np.linalg.slogdet(matrix)[1] / 2)


@pytest.mark.parametrize(("size", "density"), SHAPES)
def test_gradient(size, density):
    _, elimination, entries, rng = random_precision(size, density)
    inputs = [pt.tensor(shape=(count,)) for count in (len(entries), size, size)]
    values, log_jacobian = sparse.transport(elimination, *inputs)
    total = (values * rng.normal(size=size)).sum() + 0.7 * log_jacobian.sum()
    program = Program({"x": {each: each.type.shape for each in inputs}}, {"y": [total, *pytensor.grad(total, inputs)]})
    machine, x = Machine(program), np.concatenate([entries, rng.normal(size=2 * size)])

    def run(position):
        machine["x"][:] = position
        return machine.run("y").copy()

    basis = rng.normal(size=(4, len(x)))
    np.testing.assert_allclose(differences(lambda t: run(x + t @ basis)[0], np.zeros(4)), basis @ run(x)[1:], rtol=1e-6)


@pytest.mark.parametrize(("size", "density"), SHAPES)
def test_a_matrix_that_is_not_positive_definite_has_no_density(size, density):
    _, elimination, entries, _ = random_precision(size, density)
    assert np.isnan(sparse.transport(elimination, -entries, np.zeros(size), np.zeros(size))[1]).all()


def test_a_factor_past_the_limit_is_refused_before_it_is_made(monkeypatch):
    monkeypatch.setattr(limits, "FACTOR_ENTRIES", 1000)
    elimination = random_precision(140, 1)[1]
    with pytest.raises(pf.PhyloformulaError, match="1,000"):
        sparse.require_room(elimination, "This")
    assert elimination.fill < 1200


def precision_of(field):
    pattern, matrix = field.pattern(), np.zeros((field.size, field.size))
    matrix[pattern.first, pattern.second] = matrix[pattern.second, pattern.first] = field.entries(pattern)
    return matrix


def test_a_precision_as_contrasts():
    matrix, elimination, entries, rng = random_precision(25, 0.2)
    field, values = (
        markov.from_precision(25, elimination.first, elimination.second, entries, 3.0, np.arange(25)),
        rng.normal(size=25),
    )
    np.testing.assert_allclose(precision_of(field), matrix, atol=1e-12)
    np.testing.assert_allclose(field.log_density(values), (3 - values @ matrix @ values) / 2)


def brownian(name, corr=False):
    data2 = {"A": pf.vcv(pf.read_tree(AWKWARD_TREES[name]), corr=corr)}
    model = pf.Model("y ~ (1|gr(sp, cov=A))", {"y": np.arange(12.0), "sp": list("abcdef") * 2}, data2=data2)
    return model.design.blocks[0].covariance


@pytest.mark.parametrize("corr", [False, True])
@pytest.mark.parametrize("name", AWKWARD_TREES)
def test_a_tree_as_a_sparse_precision_and_as_contrasts(name, corr):
    covariance = brownian(name, corr)
    expected, process = covariance.dense({}), covariance.process({})
    field = covariance.markov({})
    found = np.linalg.inv(precision_of(field))[np.ix_(field.levels, field.levels)]
    np.testing.assert_allclose(found, expected, atol=1e-6 * expected.max())
    np.testing.assert_allclose(field.log_determinant, np.linalg.slogdet(precision_of(field))[1], atol=1e-5)
    root = independent_contrasts(process).apply(np.eye(6))
    np.testing.assert_allclose(root @ root.T, expected, atol=1e-12 * expected.max())


def test_a_product_of_roots():
    rng, left, right = np.random.default_rng(0), brownian("not ultrametric", True), np.tril(np.ones((4, 4)))
    rows, columns = np.divmod(np.r_[23, rng.choice(23, 14, replace=False)], 4)
    product = Product(independent_contrasts(left.process({})), DenseRoot(right), rows, columns)
    root, weights = product.apply(np.eye(24)), rng.random((15, 2))
    expected = left.dense({})[np.ix_(rows, rows)] * (right @ right.T)[np.ix_(columns, columns)]
    np.testing.assert_allclose(root @ root.T, expected, atol=1e-12)
    np.testing.assert_allclose(product.squared().transposed(weights), root.T**2 @ weights, atol=1e-12)
