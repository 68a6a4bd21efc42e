"""A process on a tree, given some nodes' values, in linear time: Felsenstein's (1973) pruning, then a downward pass.

The kernels of `passes` hold a clade's likelihood for its root as a precision, which an exact value on a branch of
length zero makes infinite. Here the precision is `p / q` and the information `h / q`, so `q = 0` is an exact value.
Nodes follow `v = phi v_parent + r e`, from 0 at the root.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from phyloformula.gaussian.passes import run
from phyloformula.gaussian.process import TreeProcess
from phyloformula.native.kernel import helper, kernel
from phyloformula.ops import Array, Floats, Indices

# The tiny variance that an exact value is given, so that two of them may share a node.
EXACT = 1e-40


class Observation(NamedTuple):
    """`mean` and `variance` are those of each node's parent, given the known leaves that are not below the node."""

    distance: Array  # (..., 1): y' inverse(covariance) y
    log_determinant: Array  # (..., 1)
    mean: Array
    variance: Array


@helper
def _merge(p: Floats, q: Floats, above: int | np.uint64, i: int, step: float, phi: float) -> tuple[float, float, float]:
    """Add what node `i` says to its parent, so that `p + q` is 1 there. `step` is the variance of its branch.

    Returns the weights of the parent's `h` and of the node's in the parent's new `h`, and the sum that was divided out.
    """
    sent = q[i] + step * p[i]
    new_p, new_q = p[above] * sent + phi * phi * p[i] * q[above], q[above] * sent
    size = new_p + new_q
    if size == 0:  # both are exact
        return 1.0, 0.0, size
    inverse = 1.0 / size
    weight = phi * q[above] * inverse
    p[above], q[above] = new_p * inverse, new_q * inverse
    return sent * inverse, weight, size


@helper
def _up_and_down(
    mean: Floats, variance: Floats, pull: Floats, gain: Floats, p: Floats, h: Floats, q: Floats,
    parent: Indices, step: Floats, phi: Floats,
) -> tuple[float, float]:  # fmt: skip
    """From `p`, `h` and `q` at the leaves, fill an `Observation`, and return its distance and log determinant.

    `pull` and `gain` are the slope and curvature of the log density in a shift of a node and all below it.
    """
    total, product = 0.0, 1.0
    for i in range(len(parent) - 1, 0, -1):
        above = np.uint64(parent[i])
        # What the later siblings say waits here for the way down.
        mean[i], variance[i], gain[i] = p[above], h[above], q[above]
        keep, take, size = _merge(p, q, above, i, step[i], phi[i])
        h[above] = keep * h[above] + take * h[i]
        product *= size
        if not 1e-100 < product < 1e100:
            total += math.log(product)
            product = 1.0
    log_determinant = total + math.log(product) + math.log(q[0])
    # Going down, a node's p and h become its mean and variance given all but the children that are still to come.
    p[0] = h[0] = mean[0] = variance[0] = pull[0] = gain[0] = 0.0
    distance = 0.0
    for i in range(1, len(parent)):
        above = np.uint64(parent[i])
        m, V = p[above], h[above]
        weight = V / (gain[i] + mean[i] * V)
        mean[i], variance[i] = m + weight * (variance[i] - mean[i] * m), weight * gain[i]
        sent = q[i] + step[i] * p[i]
        weight = V / (sent + phi[i] * phi[i] * p[i] * V)
        p[above], h[above] = m + weight * phi[i] * (h[i] - p[i] * phi[i] * m), weight * sent
        m, V = phi[i] * mean[i], phi[i] * phi[i] * variance[i] + step[i]
        weight = 1.0 / (q[i] + p[i] * V)
        pull[i], gain[i] = (h[i] - p[i] * m) * weight, p[i] * weight
        p[i], h[i] = m, V
        distance += step[i] * pull[i] * pull[i]
    return distance, log_determinant


@kernel("f1 f1 f1 f1 f1 f1 f2 i1 f1 f1 f1 f1")
def _observe(
    distance: Floats, log_determinant: Floats, mean: Floats, variance: Floats, pull: Floats, gain: Floats, work: Floats,
    parent: Indices, r: Floats, phi: Floats, y: Floats, is_known: Floats,
) -> None:  # fmt: skip
    p, h, q, step = work[0], work[1], work[2], work[3]
    for i in range(len(parent)):
        p[i], h[i], q[i], step[i] = is_known[i], is_known[i] * y[i], 1.0 - is_known[i], r[i] * r[i]
    distance[0], log_determinant[0] = _up_and_down(mean, variance, pull, gain, p, h, q, parent, step, phi)


def _adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    _, r, phi, _, is_known = inputs
    mean, variance, pull, gain = outputs[2:6]
    d_y = 2 * cotangents[0] * pull
    d_variance = 2 * cotangents[1] * gain - d_y * pull
    return [None, d_variance * r, d_variance * phi * variance - d_y * mean, d_y * is_known, None]


def observe(parent: Indices, scale: Array, carry: Array, y: Array, is_known: Floats) -> Observation:
    """Take the leaves where `is_known` is 1 as `y`. Only `distance` and `log_determinant` have gradients."""
    like = (None, None, 3, 3, 3, 3, (4, len(parent)))
    return Observation(*run(_observe, like, [parent, scale, carry, y, is_known], _adjoint, 4)[:4])


@kernel("f1 f1 f2 i1 f1 f1 f1 f1 f1")
def _leave_out(
    means: Floats, variances: Floats, work: Floats,
    parent: Indices, r: Floats, phi: Floats, loading: Floats, weight: Floats, y: Floats,
) -> None:  # fmt: skip
    """`parent` lists the tree's nodes, and then a leaf for each measurement. A single `weight` serves all."""
    p, h, q, step, carry, nodes = work[4], work[5], work[6], work[7], work[8], len(r)
    for i in range(nodes):
        p[i], h[i], q[i], step[i], carry[i] = 0.0, 0.0, 1.0, r[i] * r[i], phi[i]
    for j in range(len(y)):
        own, i = weight[min(j, len(weight) - 1)], nodes + j
        p[i], h[i], q[i], step[i], carry[i] = own, own * y[j], 1.0, 0.0, loading[j]
    _up_and_down(work[0], work[1], work[2], work[3], p, h, q, parent, step, carry)
    for j in range(len(y)):
        means[j], variances[j] = work[0, nodes + j], work[1, nodes + j]


def leave_one_out(process: TreeProcess, loading: Floats, weight: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the mean and variance of each of the process's levels, given all measurements but its own.

    `y[j]` measures `loading[j]` times level `j`, with precision `weight[j]`. Levels may repeat. Floats may have a
    leading axis of draws. In expectation propagation these are called the cavity distributions.
    """
    parent = np.concatenate([process.parent, process.levels])
    floats = [
        array[0] if array.shape[:-1] == (1,) else array for array in (process.scale, process.carry, loading, weight)
    ]
    means, variances, _ = _leave_out.evaluate((5, 5, (9, len(parent))), [parent, *floats, y], wanted=2)
    return means, variances


@kernel("f2 f2 f1 f1 i1 f1 f1 i1 f2 i1 f2")
def _condition(
    drawn: Floats, h: Floats, p: Floats, q: Floats,
    parent: Indices, r: Floats, phi: Floats, known: Indices, values: Floats, wanted: Indices, noise: Floats,
) -> None:  # fmt: skip
    """Going down, a node's `h` becomes its value."""
    k = h.shape[1]
    for i in range(len(parent)):
        p[i], q[i] = 0.0, 1.0
        for c in range(k):
            h[i, c] = 0.0
    p[0], q[0] = 1.0, 0.0
    for j in range(len(known)):
        p[known[j]], q[known[j]] = 1.0, 0.0
        for c in range(k):
            h[known[j], c] = values[j, c]
    for i in range(len(parent) - 1, 0, -1):
        above = np.uint64(parent[i])
        keep, take, _ = _merge(p, q, above, i, r[i] * r[i], phi[i])
        for c in range(k):
            h[above, c] = keep * h[above, c] + take * h[i, c]
    for j in range(len(wanted)):
        i = wanted[j]
        share = q[i] / (q[i] + r[i] * r[i] * p[i]) if q[i] > 0 else 0.0
        own = share * r[i] * r[i] / q[i] if q[i] > 0 else 1.0 / p[i]
        inherited, spread = share * phi[i], r[i] * math.sqrt(share)
        for c in range(k):
            drawn[j, c] = h[i, c] = inherited * h[parent[i], c] + own * h[i, c] + spread * noise[j, c]


def condition_nodes(
    process: TreeProcess, known: Indices, values: Floats, noise: Floats, wanted: Indices | None = None
) -> Floats:
    """Return a draw of every node given the `values` of the nodes `known`, in time linear in the number of nodes.

    Parameters
    ----------
    values
        Of shape (draws, known, k), for `k` effects at each node.
    noise
        Of shape (draws, nodes, k): standard normals times `block.factor(values).mT`, so that each row has the
        covariance of the effects. Zeros give the conditional mean.
    wanted
        The only nodes to draw, in rising order and with all their ancestors. `noise` and the result have just these.

    Returns
    -------
    Of shape (draws, nodes, k). Steps of length zero are allowed anywhere.
    """
    wanted = np.arange(len(process.parent)) if wanted is None else wanted
    parent, known, wanted = (np.ascontiguousarray(array, np.int64) for array in (process.parent, known, wanted))
    r, phi = (np.ascontiguousarray(array[0] if array.shape[:-1] == (1,) else array, float) for array in process[1:3])
    draws, k = max(len(values), len(noise)), noise.shape[2]
    arrays = [np.broadcast_to(array, (draws, *array.shape[1:])) for array in (values, noise)]
    # Draws that share their steps go through one pass as its columns, which is several times faster.
    if is_shared := r.ndim == phi.ndim == 1:
        arrays = [array.swapaxes(0, 1).reshape(array.shape[1], draws * k) for array in arrays]
    values, noise = (np.ascontiguousarray(array, float) for array in arrays)
    nodes, states = np.empty(noise.shape), np.empty((len(parent), noise.shape[-1]))
    _condition(nodes, states, *np.empty((2, len(parent))), parent, r, phi, known, values, wanted, noise)
    return nodes.reshape(-1, draws, k).swapaxes(0, 1) if is_shared else nodes
