"""The passes of `scalar_kernels`, with `k` correlated effects at each node.

Here `v = phi v_parent + R e`. With `C C' = I + R' P R` and `B = R inv(C')`, a node passes up
`P - (P B)(P B)'` and `h - P B B' h`, and going down `e = inv(C') (B' (h - P u) + z)` for `u = phi v_parent`.
Each `k` is compiled apart, so that the small loops unroll.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

from phyloformula.native.kernel import Kernel, jit
from phyloformula.ops import Floats, Indices


def _tools(k: int) -> tuple[Any, ...]:
    """Return small-matrix routines for size `k`, and the upward pass."""
    from numba import carray

    from phyloformula.native.intrinsics import scratch

    cells = k * k

    @jit
    def product(out: Floats, left: Floats, right: Floats) -> None:
        for i in range(k):
            for j in range(k):
                total = 0.0
                for m in range(k):
                    total += left[i, m] * right[m, j]
                out[i, j] = total

    @jit
    def apply(out: Floats, matrix: Floats, vector: Floats) -> None:
        for i in range(k):
            total = 0.0
            for m in range(k):
                total += matrix[i, m] * vector[m]
            out[i] = total

    @jit
    def upward(
        P: Floats, h: Floats, G: Floats, parent: Indices, R: Floats, phi: Floats, P0: Floats, h0: Floats
    ) -> float:
        """Fill `P`, `h` and `G = inv(C')`, and return the sum of `log(det(G))`."""
        PR, C, D = carray(scratch(cells), (k, k)), carray(scratch(cells), (k, k)), carray(scratch(cells), (k, k))
        Rh, Bh = carray(scratch(k), (k,)), carray(scratch(k), (k,))
        for n in range(len(parent)):
            for i in range(k):
                h[n, i] = h0[n, i]
                for j in range(k):
                    P[n, i, j] = P0[n, i, j]
                    G[n, i, j] = 0.0
        total, determinant = 0.0, 1.0
        for n in range(len(parent) - 1, 0, -1):
            product(PR, P[n], R[n])
            product(C, R[n].T, PR)
            for j in range(k):
                C[j, j] += 1.0
                for i in range(j, k):
                    for m in range(j):
                        C[i, j] -= C[i, m] * C[j, m]
                    if i == j:
                        G[n, j, j] = 1.0 / math.sqrt(C[j, j])
                    C[i, j] *= G[n, j, j]
                for i in range(j):
                    entry = 0.0
                    for m in range(i, j):
                        entry -= G[n, i, m] * C[j, m]
                    G[n, i, j] = entry * G[n, j, j]
                determinant *= G[n, j, j]
            if determinant < 1e-100:
                total += math.log(determinant)
                determinant = 1.0
            product(D, PR, G[n])
            apply(Rh, R[n].T, h[n])
            apply(Bh, G[n].T, Rh)
            for i in range(k):
                passed = h[n, i]
                for j in range(k):
                    passed -= D[i, j] * Bh[j]
                    entry = P[n, i, j]
                    for m in range(k):
                        entry -= D[i, m] * D[j, m]
                    P[parent[n], i, j] += phi[n] * phi[n] * entry
                h[parent[n], i] += phi[n] * passed
        return total + math.log(determinant)

    return carray, scratch, product, apply, upward


def _make_transport(k: int) -> Callable[..., None]:
    carray, scratch, _, apply, upward = _tools(k)

    def transport(
        v: Floats, density: Floats, e: Floats, P: Floats, h: Floats, G: Floats,
        parent: Indices, R: Floats, phi: Floats, P0: Floats, h0: Floats, z: Floats,
    ) -> None:  # fmt: skip
        a, b = carray(scratch(k), (k,)), carray(scratch(k), (k,))
        total = upward(P, h, G, parent, R, phi, P0, h0)
        for i in range(k):
            v[0, i] = 0.0
            e[0, i] = z[0, i]
            total -= z[0, i] * z[0, i] / 2
        for n in range(1, len(parent)):
            apply(a, P[n], v[parent[n]])
            for i in range(k):
                a[i] = h[n, i] - phi[n] * a[i]
            apply(b, R[n].T, a)
            apply(a, G[n].T, b)
            for i in range(k):
                a[i] += z[n, i]
            apply(b, G[n], a)
            apply(a, R[n], b)
            for i in range(k):
                e[n, i] = b[i]
                v[n, i] = phi[n] * v[parent[n], i] + a[i]
                total -= b[i] * b[i] / 2
        density[0] = total

    return transport


def _make_adjoint(k: int) -> Callable[..., None]:
    carray, scratch, product, apply, _ = _tools(k)
    cells = k * k

    def transport_adjoint(
        d_R: Floats, d_phi: Floats, d_P: Floats, d_h: Floats, d_z: Floats, d_M: Floats,
        d_v: Floats, parent: Indices, R: Floats, phi: Floats, z: Floats,
        v: Floats, e: Floats, P: Floats, h: Floats, G: Floats, d_density: Floats,
    ) -> None:  # fmt: skip
        """`d_M` is working space: the cotangent of `M = I + R' P R`. `d_h` holds that of `v` until it is used."""
        g, a, b, c = (
            carray(scratch(k), (k,)), carray(scratch(k), (k,)), carray(scratch(k), (k,)), carray(scratch(k), (k,)),
        )  # fmt: skip
        S, T, U = carray(scratch(cells), (k, k)), carray(scratch(cells), (k, k)), carray(scratch(cells), (k, k))
        F, W = carray(scratch(cells), (k, k)), carray(scratch(cells), (k, k))
        weight = d_density[0]
        for n in range(len(parent)):
            for i in range(k):
                d_h[n, i] = d_v[n, i]
        for n in range(len(parent) - 1, 0, -1):
            above = parent[n]
            apply(g, P[n], v[above])
            apply(a, R[n].T, d_h[n])
            for i in range(k):
                g[i] = h[n, i] - phi[n] * g[i]
                a[i] -= weight * e[n, i]
            apply(d_z[n], G[n].T, a)
            apply(c, G[n], d_z[n])
            apply(a, R[n].T, g)
            apply(b, G[n].T, a)
            # M reaches the density through log(det(G)), the mean through inv(M), and the noise through G.
            for i in range(k):
                for j in range(k):
                    S[i, j] = -(d_z[n, i] * b[j] + d_z[n, j] * b[i] + z[n, max(i, j)] * d_z[n, min(i, j)]) / 2
                    d_R[n, i, j] = d_h[n, i] * e[n, j] + g[i] * c[j]
                S[i, i] -= weight / 2
            product(T, G[n], S)
            product(d_M[n], T, G[n].T)
            apply(a, R[n], c)
            apply(b, P[n], a)
            d_phi[n] = 0.0
            for i in range(k):
                d_h[above, i] += phi[n] * (d_h[n, i] - b[i])
                d_phi[n] += v[above, i] * (d_h[n, i] - b[i])
                d_h[n, i] = a[i]
                for j in range(k):
                    d_P[n, i, j] = -phi[n] * (a[i] * v[above, j] + a[j] * v[above, i]) / 2
        d_phi[0] = 0.0
        for i in range(k):
            d_z[0, i] = -weight * z[0, i]
            d_h[0, i] = 0.0
            for j in range(k):
                d_P[0, i, j] = d_R[0, i, j] = 0.0
        for n in range(1, len(parent)):
            above = parent[n]
            # With F = I - P Q and Q = R inv(M) R', the node passed up F P and F h.
            product(S, R[n], G[n])
            product(T, S, S.T)
            product(F, P[n], T)
            for i in range(k):
                for j in range(k):
                    F[i, j] = (i == j) - F[i, j]
            product(W, F, P[n])
            apply(g, F, h[n])
            apply(a, F.T, d_h[above])
            apply(b, T, h[n])
            apply(c, W, d_h[above])
            product(S, F.T, d_P[above])
            product(U, S, F)
            product(S, R[n], d_M[n])
            product(T, S, R[n].T)
            for i in range(k):
                d_h[n, i] += phi[n] * a[i]
                d_phi[n] += d_h[above, i] * g[i]
                for j in range(k):
                    d_phi[n] += 2 * phi[n] * d_P[above, i, j] * W[i, j]
                    d_P[n, i, j] += T[i, j] + phi[n] * (phi[n] * U[i, j] - (a[i] * b[j] + a[j] * b[i]) / 2)
            product(F, P[n], S)
            product(S, W, d_P[above])
            product(U, S, W)
            for i in range(k):
                for j in range(k):
                    U[i, j] = -phi[n] * (2 * phi[n] * U[i, j] + c[i] * g[j] + c[j] * g[i])
            product(T, U, R[n])
            for i in range(k):
                for j in range(k):
                    d_R[n, i, j] += 2 * F[i, j] + T[i, j]

    return transport_adjoint


def _make_variances(k: int) -> Callable[..., None]:
    carray, scratch, product, _, _ = _tools(k)
    cells = k * k

    def variances(V: Floats, parent: Indices, R: Floats, phi: Floats, P: Floats, G: Floats) -> None:
        """Give each node's covariance, from the `P` and `G` that `transport` left."""
        S, Q, F = carray(scratch(cells), (k, k)), carray(scratch(cells), (k, k)), carray(scratch(cells), (k, k))
        for i in range(k):
            for j in range(k):
                V[0, i, j] = 0.0
        for n in range(1, len(parent)):
            product(S, R[n], G[n])
            product(Q, S, S.T)
            product(F, Q, P[n])
            for i in range(k):
                for j in range(k):
                    F[i, j] = phi[n] * ((i == j) - F[i, j])
            product(S, F, V[parent[n]])
            product(V[n], S, F.T)
            for i in range(k):
                for j in range(k):
                    V[n, i, j] += Q[i, j]

    return variances


@cache
def transport(k: int) -> Kernel:
    return Kernel(lambda: _make_transport(k), "f2 f1 f2 f3 f2 f3 i1 f3 f1 f3 f2 f2", str(k))


@cache
def transport_adjoint(k: int) -> Kernel:
    return Kernel(lambda: _make_adjoint(k), "f3 f1 f3 f2 f2 f3 f2 i1 f3 f1 f2 f2 f2 f3 f2 f3 f1", str(k))


@cache
def variances(k: int) -> Kernel:
    return Kernel(lambda: _make_variances(k), "f3 i1 f3 f1 f3 f3", str(k))
