"""The joint density of a process that is observed exactly at some leaves, in time linear in the number of nodes.

The passes in `trees` hold what a clade says of its root as a precision, which a leaf on a branch of length zero makes
infinite. Here it is a ratio: precision `p / q` and information `h / q`, so that `q = 0` is an exact value.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from phyloformula.gaussian.passes import run
from phyloformula.native.kernel import kernel
from phyloformula.ops import Array, Floats, Indices


class Observation(NamedTuple):
    """`mean` and `variance` are those of each node's parent, given the known leaves that are not below the node."""

    distance: Array  # (..., 1): y' inverse(covariance) y
    log_determinant: Array  # (..., 1)
    mean: Array
    variance: Array


@kernel("f1 f1 f1 f1 f1 f1 f1 f1 f1 i1 f1 f1 f1 f1")
def _observe(
    distance: Floats, log_determinant: Floats, mean: Floats, variance: Floats, pull: Floats, gain: Floats,
    p: Floats, h: Floats, q: Floats,
    parent: Indices, r: Floats, phi: Floats, y: Floats, is_known: Floats,
) -> None:  # fmt: skip
    """`pull` and `gain` are the slope and curvature of the log density in a shift of a node and all below it."""
    for i in range(len(parent)):
        p[i], h[i], q[i] = is_known[i], is_known[i] * y[i], 1.0 - is_known[i]
    total, product = 0.0, 1.0
    for i in range(len(parent) - 1, 0, -1):
        above = parent[i]
        # What the later siblings say waits here for the way down.
        mean[i], variance[i], gain[i] = p[above], h[above], q[above]
        sent = q[i] + r[i] * r[i] * p[i]
        new_p, new_q = p[above] * sent + phi[i] * phi[i] * p[i] * q[above], q[above] * sent
        size = new_p + new_q
        h[above] = (h[above] * sent + phi[i] * h[i] * q[above]) / size
        p[above], q[above] = new_p / size, new_q / size
        product *= size
        if not 1e-100 < product < 1e100:
            total += math.log(product)
            product = 1.0
    log_determinant[0] = total + math.log(product) + math.log(q[0])
    # Going down, a node's p and h become its mean and variance given all but the children that are still to come.
    p[0] = h[0] = mean[0] = variance[0] = pull[0] = gain[0] = 0.0
    total = 0.0
    for i in range(1, len(parent)):
        above = parent[i]
        m, V = p[above], h[above]
        weight = V / (gain[i] + mean[i] * V)
        mean[i], variance[i] = m + weight * (variance[i] - mean[i] * m), weight * gain[i]
        sent = q[i] + r[i] * r[i] * p[i]
        weight = V / (sent + phi[i] * phi[i] * p[i] * V)
        p[above], h[above] = m + weight * phi[i] * (h[i] - p[i] * phi[i] * m), weight * sent
        m, V = phi[i] * mean[i], phi[i] * phi[i] * variance[i] + r[i] * r[i]
        weight = 1.0 / (q[i] + p[i] * V)
        pull[i], gain[i] = (h[i] - p[i] * m) * weight, p[i] * weight
        p[i], h[i] = m, V
        total += (r[i] * pull[i]) ** 2
    distance[0] = total


def _adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    _, r, phi, _, is_known = inputs
    mean, variance, pull, gain = outputs[2:6]
    d_y = 2 * cotangents[0] * pull
    d_variance = 2 * cotangents[1] * gain - d_y * pull
    return [None, d_variance * r, d_variance * phi * variance - d_y * mean, d_y * is_known, None]


def observe(parent: Indices, scale: Array, carry: Array, y: Array, is_known: Floats) -> Observation:
    """Take the leaves where `is_known` is 1 as `y`. Only `distance` and `log_determinant` have gradients."""
    return Observation(*run(_observe, (None, None, *[3] * 7), [parent, scale, carry, y, is_known], _adjoint)[:4])
