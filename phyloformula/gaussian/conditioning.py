"""A Gaussian process given exact values at some of its nodes or levels."""

import math

import numpy as np

from phyloformula.gaussian.dense import square_root
from phyloformula.gaussian.process import Process
from phyloformula.native.kernel import kernel
from phyloformula.ops import Floats, Indices

# A step with less variance than this is no step: its inverse would overflow when summed.
NO_VARIANCE = 1e-250


@kernel("f2 f2 f1 f1 i1 f1 f1 i1 f2 i1 f2")
def _condition(
    drawn: Floats, v: Floats, P: Floats, is_exact: Floats,
    parent: Indices, r: Floats, phi: Floats, known: Indices, values: Floats, wanted: Indices, noise: Floats,
) -> None:  # fmt: skip
    """Going up, `v` holds a node's value if that is exact, and else the information `h` that goes with `P`."""
    k = v.shape[1]
    for i in range(len(parent)):
        P[i] = is_exact[i] = 0.0
        for c in range(k):
            v[i, c] = 0.0
    for j in range(len(known)):
        is_exact[known[j]] = 1.0
        for c in range(k):
            v[known[j], c] = values[j, c]
    is_exact[0] = 1.0
    for i in range(len(parent) - 1, 0, -1):
        above, variance = parent[i], r[i] * r[i]
        if is_exact[above] or phi[i] == 0:
            continue
        if is_exact[i] and variance < NO_VARIANCE:
            is_exact[above] = 1.0
            for c in range(k):
                v[above, c] = v[i, c] / phi[i]
            continue
        share = phi[i] / variance if is_exact[i] else phi[i] / (1.0 + variance * P[i])
        P[above] += share * phi[i] * (1.0 if is_exact[i] else P[i])
        for c in range(k):
            v[above, c] += share * v[i, c]
    for j in range(len(wanted)):
        i = wanted[j]
        if not is_exact[i]:
            variance = r[i] * r[i]
            a = 1.0 / (1.0 + variance * P[i])
            spread = r[i] * math.sqrt(a)
            for c in range(k):
                v[i, c] = a * (phi[i] * v[parent[i], c] + variance * v[i, c]) + spread * noise[j, c]
        for c in range(k):
            drawn[j, c] = v[i, c]


def condition_nodes(
    process: Process, known: Indices, values: Floats, noise: Floats, wanted: Indices | None = None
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
    parent, known, wanted = (np.ascontiguousarray(each, np.int64) for each in (process.parent, known, wanted))
    r, phi = (np.ascontiguousarray(each[0] if each.shape[:-1] == (1,) else each, float) for each in process[1:3])
    draws, k = max(len(values), len(noise)), noise.shape[2]
    arrays = [np.broadcast_to(each, (draws, *each.shape[1:])) for each in (values, noise)]
    # Draws that share their steps go through one pass as its columns, which is several times faster.
    if is_shared := r.ndim == phi.ndim == 1:
        arrays = [each.swapaxes(0, 1).reshape(each.shape[1], draws * k) for each in arrays]
    values, noise = (np.ascontiguousarray(each, float) for each in arrays)
    nodes, states = np.empty(noise.shape), np.empty((len(parent), noise.shape[-1]))
    _condition(nodes, states, *np.empty((2, len(parent))), parent, r, phi, known, values, wanted, noise)
    return nodes.reshape(-1, draws, k).swapaxes(0, 1) if is_shared else nodes


def dense_conditional(matrix: Floats, known: int) -> tuple[Floats, Floats]:
    """Return `W` and `F` such that the levels after the first `known` are `W @ known values + F @ noise`.

    The matrix may be singular. `F` is square.
    """
    scale = np.sqrt(np.diag(matrix).clip(0))
    scale = np.where(scale > 0, scale, 1)
    unit = matrix / np.outer(scale, scale)
    root = square_root(unit[:known, :known])
    whiten = np.linalg.pinv(root, rcond=0)
    shared = unit[known:, :known] @ whiten.T
    eigenvalues, vectors = np.linalg.eigh(unit[known:, known:] - shared @ shared.T)
    new_scale = scale[known:, None]
    return new_scale * (shared @ whiten) / scale[:known], new_scale * vectors * np.sqrt(eigenvalues.clip(0))
