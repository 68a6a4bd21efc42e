"""Conditioning on exact values, against dense algebra."""

import numpy as np
import pytest

from phyloformula.gaussian.dense import dense_conditional
from phyloformula.gaussian.observed_tree import condition_nodes
from phyloformula.gaussian.process import TreeProcess


def random_process(rng, size):
    parent = np.array([0] + [rng.integers(i) for i in range(1, size)])
    scale = rng.uniform(0.2, 2, size) * (rng.random(size) > 0.25)
    carry = rng.uniform(0.5, 1.2, size) * (rng.random(size) > 0.05)
    root = np.zeros((size, size))
    for i in range(1, size):
        root[i] = carry[i] * root[parent[i]]
        root[i, i] = scale[i]
    return TreeProcess(parent, scale, carry, np.arange(size)), root


@pytest.mark.parametrize("seed", range(30))
def test_conditional_mean_and_covariance(seed):
    rng = np.random.default_rng(seed)
    process, root = random_process(rng, 14)
    order = rng.permutation(np.arange(1, 14))
    known, new = order[:6], order[6:]
    values = root[known] @ rng.normal(size=(14, 2))
    matrix = root @ root.T
    weights = matrix[:, known] @ np.linalg.pinv(matrix[np.ix_(known, known)], rcond=1e-12)
    covariance = matrix - weights @ matrix[known]

    mean = condition_nodes(process, known, values[None], np.zeros((1, 14, 2)))[0]
    spread = condition_nodes(process, known, np.zeros((1, 6, 1)), np.eye(14)[..., None])[..., 0].T
    np.testing.assert_allclose(mean, weights @ values, atol=1e-8)
    np.testing.assert_allclose(spread @ spread.T, covariance, atol=1e-8)
    own_steps = process._replace(scale=np.tile(process.scale, (14, 1)))
    noise = rng.normal(size=(14, 14, 2))
    np.testing.assert_allclose(*(condition_nodes(each, known, values[None], noise) for each in (process, own_steps)))

    dense_weights, factor = dense_conditional(matrix[np.ix_(order, order)], 6)
    np.testing.assert_allclose(dense_weights @ values, mean[new], atol=1e-7)
    np.testing.assert_allclose(factor @ factor.T, covariance[np.ix_(new, new)], atol=1e-7)
