"""Lowered graphs against PyTensor's own Python implementation of each Op."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from phyloformula.native.program import Machine, Program

RNG = np.random.default_rng(0)
WIDE, TALL, SQUARE = RNG.normal(size=(3, 40)), RNG.normal(size=(40, 3)), RNG.normal(size=(20, 20))
INDEX = RNG.integers(4, size=9)
STEPS = [
    lambda x, y: x + y,
    lambda x, y: x * y * 1.0 + 0.0,
    lambda x, y: x - y.mean(axis=0),
    lambda x, y: x / (2 + y**2),
    lambda x, y: pt.exp(x / 9) * y.sum(),
    lambda x, y: pt.softplus(x) + pt.sigmoid(y[::-1]),
    lambda x, y: pt.where((x > 0.1) & (y < 0.3), x, 0.5 * y),
    lambda x, y: pt.where(TALL[:4] > 0, x, y[:, :1]),
    lambda x, y: pt.maximum(x, y[0] + 0.01),
    lambda x, y: pt.zeros((4, 3))[INDEX].inc(x[INDEX[::-1]]) + y,
    lambda x, y: x[1:3].set(y[0]),
    lambda x, y: x[:, 1].inc(y[2, 2]),
    lambda x, y: pt.concatenate([x[:2], np.ones((1, 3)), y[3:]]),
    lambda x, y: pt.stack([x[:, 0], y[:, 2], x.sum(axis=1)], axis=1),
    lambda x, y: x.T.reshape((4, 3)) * y,
    lambda x, y: (x @ y.T) @ x / 9,
    lambda x, y: pt.sin(x @ WIDE) @ TALL / 9 + y,
    lambda x, y: x + (SQUARE @ (TALL[:20] @ y[0]))[:3] / 9,
    lambda x, y: (x[:, :, None] * y[:, None, :]).sum(axis=1) / 3,
    lambda x, y: pt.broadcast_to(x[0, 0], (4, 3)) * pt.log1p(y**2),
    lambda x, y: x * y.shape[0] / 4,
]
WHOLE_OPS = [
    lambda x, y: pt.linalg.cholesky(x @ x.T + np.eye(4)) @ y,
    lambda x, y: pt.cumsum(x, axis=0) * y.max(),
    lambda x, y: pt.special.log_softmax(x, axis=-1) * y,
]


def check(build, seed):
    x, y = pt.tensor(shape=(4, 3)), pt.tensor(shape=(4, 3))
    result = build(x, y)
    total = pt.sin(result).sum()
    gradient = [total, *pytensor.grad(total, [x, y], disconnected_inputs="ignore")]
    machine = Machine(Program({"in": {x: (4, 3), y: (4, 3)}}, {"gradient": gradient, "result": [result]}))
    plain = pytensor.function([x, y], [*gradient, result], mode="FAST_COMPILE", on_unused_input="ignore")
    for point in np.random.default_rng(seed).normal(size=(2, 2, 4, 3)):
        machine["in"][:] = point.ravel()
        found = np.concatenate([machine.run("gradient"), machine.run("result")])
        np.testing.assert_allclose(found, np.concatenate([np.ravel(each) for each in plain(*point)]), 1e-9, 1e-11)


@pytest.mark.parametrize("step", STEPS + WHOLE_OPS)
def test_each_kind_of_op(step):
    check(step, 0)


@pytest.mark.parametrize("seed", range(15))
def test_random_graphs(seed):
    def build(x, y):
        rng, made = np.random.default_rng(seed), [x, y]
        for _ in range(7):
            made.append(STEPS[rng.integers(len(STEPS))](made[-1], made[rng.integers(len(made))]))
        return made[-1]

    check(build, seed)
