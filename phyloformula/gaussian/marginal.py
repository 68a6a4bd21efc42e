"""Integrates out k effects at each node of a tree, where all steps have the same correlations.

The effects are `F u`, and the k columns of `u` are independent: `u = phi u_parent + r e`. By Fisher's identity, the
marginal likelihood's gradient needs only the moments of `u`, so no pass is reversed. As in `passes.integrate`, the
gradient is right only for the sum of the density and the rows' log-likelihood at the means.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from phyloformula import ops
from phyloformula.gaussian import passes
from phyloformula.gaussian.process import TreeProcess
from phyloformula.gaussian.products import product
from phyloformula.gaussian.row_matrices import RowMatrices
from phyloformula.native.kernel import LANES, NativeKernel, kernel
from phyloformula.ops import Array, Floats, Indices


def _make_marginal() -> Callable[..., None]:
    from phyloformula.gaussian import lane_algebra as algebra
    from phyloformula.native import lanes

    def marginal(
        mean: Floats, density: Floats, variances: Floats, d_r: Floats, d_phi: Floats,
        V: Floats, saved: Floats, kept: Floats, work: Floats,
        nodes: Indices, above: Indices, is_own: Floats,
        r: Floats, phi: Floats, table: Floats, patterns: Indices, h0: Floats,
    ) -> None:  # fmt: skip
        """With `A = inv(I + r^2 P)`, a node passes up `Q = A P` and `g = A h`, which `saved` and `kept` keep.

        Going up, `V` and `mean` collect each node's `P` and `h`. Only lower triangles of `V` are meaningful.
        `variances` sums the covariances of the nodes with each pattern but the first, which is that of no data.
        """
        k, count = mean.shape[1], len(nodes)
        passed, pulled = lanes.over(saved, (count, k, k)), lanes.over(kept, (count, k))
        room, own = lanes.over(work, (4, k, k)), lanes.over(is_own, (count,))
        P, A, G, T = room[0], room[1], room[2], room[3]
        flat_V, flat_table = V.reshape(len(V), k * k), table.reshape(len(table), k * k)
        flat_variances = variances.reshape(len(table), k * k)
        for n in range(len(mean)):
            for i in range(k):
                mean[n, i] = h0[n, i]
            for cell in range(k * k):
                flat_V[n, cell] = flat_table[np.uint64(patterns[n]), cell]
        total, squares = 0.0, lanes.repeat(0.0)
        for batch in range(count - 1, -1, -1):
            Q, g, here = passed[batch], pulled[batch], nodes[batch]
            step, carry = lanes.load(lanes.rows(r, here), 0), lanes.load(lanes.rows(phi, here), 0) * own[batch]
            algebra.load_symmetric(P, lanes.rows(V, here))
            for i in range(k):
                for j in range(i + 1):
                    A[i, j] = step * step * P[i, j]
                A[i, i] += 1.0
            algebra.inverse_root(G, A)
            total += algebra.log_determinants(G, own[batch])
            algebra.product(A, G, G.T, True)
            algebra.mirror(A)
            algebra.product(Q, A, P, True)
            algebra.mirror(Q)
            algebra.load_vector(T[0], lanes.rows(mean, here))
            algebra.apply(g, A, T[0])
            to_P, to_h = lanes.rows(V, above[batch]), lanes.rows(mean, above[batch])
            for i in range(k):
                lanes.add(to_h, i, carry * g[i])
                for j in range(i + 1):
                    lanes.add(to_P, i * k + j, carry * carry * Q[i, j])
        V[0], mean[0], d_r[0], d_phi[0] = 0.0, 0.0, 0.0, 0.0
        for batch in range(count):
            Q, g, here, start, pull = passed[batch], pulled[batch], nodes[batch], G[0], G[1]
            step, carry = lanes.load(lanes.rows(r, here), 0), lanes.load(lanes.rows(phi, here), 0)
            variance, to_mean, to_V = step * step, lanes.rows(mean, here), lanes.rows(V, here)
            algebra.load_vector(start, lanes.rows(mean, above[batch]))
            algebra.load_symmetric(P, lanes.rows(V, above[batch]))
            algebra.apply(pull, Q, start)
            algebra.product(T, Q, P, False)
            length = gain = d_carry = lanes.repeat(0.0)
            for i in range(k):
                pull[i] = g[i] - carry * pull[i]
                lanes.store(to_mean, i, carry * start[i] + variance * pull[i])
                length += pull[i] * pull[i]
                d_carry += pull[i] * start[i] - carry * T[i, i]
                gain -= Q[i, i]
                for j in range(k):
                    gain += carry * carry * T[i, j] * Q[i, j]
                    P[i, j] -= variance * T[i, j]
                    A[i, j] = 0.0 - variance * Q[i, j]
                A[i, i] += 1.0
            squares += own[batch] * variance * length
            lanes.store(lanes.rows(d_r, here), 0, step * (length + gain))
            lanes.store(lanes.rows(d_phi, here), 0, d_carry)
            algebra.product(T, P, A, True)
            for i in range(k):
                for j in range(i + 1):
                    lanes.store(to_V, i * k + j, variance * A[i, j] + carry * carry * T[i, j])
        density[0] = total - algebra.sum_of_lanes(squares) / 2
        flat_variances[:] = 0.0
        for n in range(len(mean)):
            for cell in range(k * k * (patterns[n] > 0)):
                flat_variances[np.uint64(patterns[n]), cell] += flat_V[n, cell]
        for pattern in range(len(table)):
            for i in range(k):
                for j in range(i):
                    variances[pattern, j, i] = variances[pattern, i, j]

    return marginal


_MARGINAL = NativeKernel(_make_marginal, "f2 f1 f3 f1 f1 f3 f2 f2 f2 i2 i2 f2 f1 f1 f3 i1 f2")


def _marginal_adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    """Return the gradient from the slopes that the kernel computed by Fisher's identity."""
    (variances, d_scale, d_carry), weight = outputs[2:5], cotangents[1]
    return [None, None, None, weight * d_scale, weight * d_carry, weight * -0.5 * variances, None, None]


def integrate(process: TreeProcess, factor: Array, precision: RowMatrices, information: Array) -> tuple[Array, Array]:
    """Return the nodes' means, and the density, as `passes.integrate` does. Takes PyTensor variables only.

    `precision` has a matrix for each node, and its first pattern is zeros. `information` has shape (nodes, k).
    """
    size, k, batches = len(process.parent), precision.size, passes.node_batches(process.parent)
    count, matrix = len(batches[0]), k * k * LANES
    stacked = precision.pattern_count * k, k, k
    half = product(precision.table.reshape(stacked[:2]), factor, stacked).reshape((precision.pattern_count, k, k))
    table = product(half.mT.reshape(stacked[:2]), factor, stacked).reshape((precision.pattern_count, k, k))
    like = ((size, k), None, 5, (size,), (size,), (size, k, k), (count, matrix), (count, k * LANES), (4, matrix))
    arrays = [
        *batches,
        process.scale,
        process.carry,
        table,
        precision.patterns,
        product(information, factor, (size, k, k)),
    ]
    mean, density, *_ = passes.run(_MARGINAL, like, arrays, _marginal_adjoint)
    return product(mean, factor.T, (size, k, k)), density


@kernel("f2 f2")
def _eigenvectors(out: Floats, matrix: Floats) -> None:
    # LAPACK's wrapper would raise where the sampler needs a NaN.
    vectors = np.linalg.eigh(matrix)[1] if math.isfinite(matrix.sum()) else np.asfortranarray(matrix * np.nan)
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = vectors[i, j]


def _no_gradient(*_: Any) -> list[None]:
    return [None]


def integrate_proportional(
    process: TreeProcess, factor: Array, matrix: Array, multiples: Floats, information: Array, noise: Array = None
) -> tuple[Array, Array]:
    """Like `integrate`, where each node's precision is one of the `multiples` of one `matrix`, as for complete rows.

    In the eigenvectors of `F' matrix F` the columns of `u` are independent given the data too, which leaves k scalar
    passes (the canonical transformation of animal breeding; Meyer 1985). The likelihood is the same in any
    orthonormal basis, so the gradient need not follow the eigenvectors.

    With `noise`, of shape (nodes, k), it returns a draw in place of the means, and no gradient is right.
    """
    k = ops.shape(matrix)[-1]
    shape = len(process.parent), k, k
    whitened = factor.T @ matrix @ factor
    rotation = passes.run(_eigenvectors, ((k, k),), [whitened], _no_gradient)[0]
    strengths, basis = (rotation * (whitened @ rotation)).sum(axis=0), factor @ rotation
    scale, precision = process.scale[:, None] * np.ones(k), multiples[:, None] * strengths
    columns = passes.Columns(process.parent, scale, process.carry, precision, product(information, basis, shape), k)
    nodes, density = columns.integrate() if noise is None else columns.transport(noise)
    return product(nodes, basis.T, shape), density
