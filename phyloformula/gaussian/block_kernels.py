"""The passes of `scalar_kernels`, with `k` correlated effects at each node.

Here `v = phi v_parent + R e`. With `G G' = inv(I + R' P R)`, `B = R G` and `D = P B`, a node passes up `P - D D'` and
`h - D B' h`. Going down from `u = phi v_parent`, it has `a = B' (h - P u) + z`, `e = G a` and `v = u + B a`.

Nodes of equal depth go through together, one in each lane: `nodes`, `above` and `is_own` have a row for each such
batch. `saved` keeps each batch's P, G, B and D, and `kept` its h, a and e, in lanes. `work` is working space.
"""

from collections.abc import Callable
from functools import cache

from phyloformula.native.kernel import NativeKernel
from phyloformula.ops import Floats, Indices

# Up to this k, a kernel is compiled for its own size, so that the loops unroll. All larger sizes share one.
MOST_UNROLLED = 3


def _make_transport(unrolled: int) -> Callable[..., None]:
    from phyloformula.gaussian import lane_algebra as algebra
    from phyloformula.native import lanes

    def transport(
        v: Floats, density: Floats, saved: Floats, kept: Floats, clade: Floats, work: Floats,
        nodes: Indices, above: Indices, is_own: Floats, R: Floats, phi: Floats, P0: Floats, h0: Floats, z: Floats,
    ) -> None:  # fmt: skip
        """Going up, `clade` and `v` collect each node's `P` and `h`."""
        k, count = unrolled or v.shape[1], len(nodes)
        matrices, vectors = lanes.over(saved, (count, 4, k, k)), lanes.over(kept, (count, 3, k))
        room, own = lanes.over(work, (3, k, k)), lanes.over(is_own, (count,))
        S, T, U = room[0], room[1], room[2]
        for n in range(len(v)):
            for i in range(k):
                v[n, i] = h0[n, i]
                for j in range(k):
                    clade[n, i, j] = P0[n, i, j]
        total, squares = 0.0, lanes.repeat(0.0)
        for batch in range(count - 1, -1, -1):
            P, G, B, D = matrices[batch, 0], matrices[batch, 1], matrices[batch, 2], matrices[batch, 3]
            h, here = vectors[batch, 0], nodes[batch]
            algebra.load_symmetric(P, lanes.rows(clade, here))
            algebra.load_vector(h, lanes.rows(v, here))
            algebra.load_vector(lanes.over(work, (k * k,)), lanes.rows(R, here))
            algebra.product(T, P, S, False)
            algebra.product(U, S.T, T, True)
            for i in range(k):
                U[i, i] += 1.0
            algebra.inverse_root(G, U)
            total += algebra.log_determinants(G, own[batch])
            algebra.product(B, S, G, False)
            algebra.product(D, T, G, False)
            algebra.product(U, D, D.T, True)
            algebra.apply(S[0], B.T, h)
            algebra.apply(T[0], D, S[0])
            carry = lanes.load(lanes.rows(phi, here), 0) * own[batch]
            to_P, to_h = lanes.rows(clade, above[batch]), lanes.rows(v, above[batch])
            for i in range(k):
                lanes.add(to_h, i, carry * (h[i] - T[0, i]))
                for j in range(i + 1):
                    lanes.add(to_P, i * k + j, carry * carry * (P[i, j] - U[i, j]))
        for i in range(k):
            v[0, i] = 0.0
            total -= z[0, i] * z[0, i] / 2
        u, g = S[0], T[0]
        for batch in range(count):
            P, G, B = matrices[batch, 0], matrices[batch, 1], matrices[batch, 2]
            h, a, e, here = vectors[batch, 0], vectors[batch, 1], vectors[batch, 2], nodes[batch]
            carry, parents, noise = (
                lanes.load(lanes.rows(phi, here), 0),
                lanes.rows(v, above[batch]),
                lanes.rows(z, here),
            )
            for i in range(k):
                u[i] = carry * lanes.load(parents, i)
            algebra.apply(g, P, u)
            for i in range(k):
                g[i] = h[i] - g[i]
            algebra.apply(a, B.T, g)
            for i in range(k):
                a[i] += lanes.load(noise, i)
            algebra.apply(e, G, a)
            algebra.apply(g, B, a)
            for i in range(k):
                g[i] += u[i]
                squares += own[batch] * e[i] * e[i]
            algebra.store_vector(lanes.rows(v, here), g)
        density[0] = total - algebra.sum_of_lanes(squares) / 2

    return transport


def _make_adjoint(unrolled: int) -> Callable[..., None]:
    from phyloformula.gaussian import lane_algebra as algebra
    from phyloformula.native import lanes

    def transport_adjoint(
        d_R: Floats, d_phi: Floats, d_P: Floats, d_h: Floats, d_z: Floats, d_kept: Floats, work: Floats,
        d_v: Floats, d_density: Floats, nodes: Indices, above: Indices, is_own: Floats, phi: Floats, z: Floats,
        v: Floats, saved: Floats, kept: Floats,
    ) -> None:  # fmt: skip
        """`d_h` holds the cotangent of `v` until it is used. `d_kept` keeps it, and those of `a` and `h - P u`."""
        k, count, weight = unrolled or v.shape[1], len(nodes), d_density[0]
        matrices, vectors = lanes.over(saved, (count, 4, k, k)), lanes.over(kept, (count, 3, k))
        d_vectors, own = lanes.over(d_kept, (count, 3, k)), lanes.over(is_own, (count,))
        room, small = lanes.over(work, (5, k, k)), lanes.over(work[5:], (6, k))
        d_above, d_D, d_B, S, T = room[0], room[1], room[2], room[3], room[4]
        u, g, b, c, d_b, d_passed = small[0], small[1], small[2], small[3], small[4], small[5]
        for n in range(len(v)):
            for i in range(k):
                d_h[n, i] = d_v[n, i]
        for batch in range(count - 1, -1, -1):
            P, G, B = matrices[batch, 0], matrices[batch, 1], matrices[batch, 2]
            d_value, d_a, d_g, here = d_vectors[batch, 0], d_vectors[batch, 1], d_vectors[batch, 2], nodes[batch]
            algebra.load_vector(d_value, lanes.rows(d_h, here))
            algebra.apply(d_a, B.T, d_value)
            algebra.apply(c, G.T, vectors[batch, 2])
            for i in range(k):
                d_a[i] -= weight * c[i]
            algebra.store_vector(lanes.rows(d_z, here), d_a)
            algebra.apply(d_g, B, d_a)
            algebra.apply(c, P, d_g)
            carry, d_carry = lanes.load(lanes.rows(phi, here), 0) * own[batch], lanes.repeat(0.0)
            parents, d_parents = lanes.rows(v, above[batch]), lanes.rows(d_h, above[batch])
            for i in range(k):
                lanes.add(d_parents, i, carry * (d_value[i] - c[i]))
                d_carry += lanes.load(parents, i) * (d_value[i] - c[i])
            lanes.store(lanes.rows(d_phi, here), 0, d_carry)
        d_phi[0] = 0.0
        for i in range(k):
            d_z[0, i], d_h[0, i] = -weight * z[0, i], 0.0
            for j in range(k):
                d_P[0, i, j] = d_R[0, i, j] = 0.0
        for batch in range(count):
            P, G, B, D = matrices[batch, 0], matrices[batch, 1], matrices[batch, 2], matrices[batch, 3]
            d_value, d_a, d_g = d_vectors[batch, 0], d_vectors[batch, 1], d_vectors[batch, 2]
            h, a, here = vectors[batch, 0], vectors[batch, 1], nodes[batch]
            carry, d_carry = lanes.load(lanes.rows(phi, here), 0), lanes.repeat(0.0)
            algebra.load_symmetric(d_above, lanes.rows(d_P, above[batch]))
            algebra.load_vector(d_passed, lanes.rows(d_h, above[batch]))
            algebra.load_vector(u, lanes.rows(v, above[batch]))
            algebra.apply(b, B.T, h)
            algebra.apply(d_b, D.T, d_passed)
            algebra.apply(g, P, u)
            algebra.product(d_D, d_above, D, False)
            for i in range(k):
                d_carry += d_passed[i] * h[i] - d_b[i] * b[i]
                u[i], g[i], d_b[i] = carry * u[i], h[i] - carry * g[i], 0.0 - carry * d_b[i]
                for j in range(k):
                    d_carry += 2.0 * carry * (d_above[i, j] * P[i, j] - d_D[i, j] * D[i, j])
                    d_D[i, j] = -2.0 * carry * carry * d_D[i, j] - carry * d_passed[i] * b[j]
            lanes.add(lanes.rows(d_phi, here), 0, d_carry * own[batch])
            algebra.apply(c, B, d_b)
            algebra.product(d_B, P, d_D, False)
            for i in range(k):
                c[i] += d_g[i] + carry * d_passed[i]
                for j in range(k):
                    d_B[i, j] += h[i] * d_b[j] + d_value[i] * a[j] + g[i] * d_a[j]
            algebra.store_vector(lanes.rows(d_h, here), c)
            # The cotangent of I + R' P R is G S G'. It comes through B, through e, and through log(det(G)).
            algebra.apply(c, G.T, vectors[batch, 2])
            algebra.product(S, d_B.T, B, True)
            for i in range(k):
                S[i, i] += weight
                for j in range(i + 1):
                    S[i, j] = S[j, i] = -0.5 * (S[i, j] - weight * a[i] * c[j])
            algebra.product(T, D, S, False)
            for i in range(k):
                for j in range(k):
                    d_B[i, j] += 2.0 * T[i, j]
            algebra.product(T, d_B, G.T, False)
            algebra.store_vector(lanes.rows(d_R, here), lanes.over(work[4:], (k * k,)))
            algebra.product(T, B, S, False)
            for i in range(k):
                for j in range(k):
                    d_D[i, j] += T[i, j]
            algebra.product(T, d_D, B.T, False)
            for i in range(k):
                for j in range(i + 1):
                    both = T[i, j] + T[j, i] - d_g[i] * u[j] - d_g[j] * u[i]
                    S[i, j] = carry * carry * d_above[i, j] + 0.5 * both
            algebra.store_symmetric(lanes.rows(d_P, here), S)

    return transport_adjoint


def _make_variances(unrolled: int) -> Callable[..., None]:
    from phyloformula.gaussian import lane_algebra as algebra
    from phyloformula.native import lanes

    def variances(V: Floats, work: Floats, nodes: Indices, above: Indices, phi: Floats, saved: Floats) -> None:
        """Give each node's covariance, `B B' + F V_parent F'` for `F = phi (I - B D')`, from what `transport` saved."""
        k, count = unrolled or V.shape[1], len(nodes)
        matrices, room = lanes.over(saved, (count, 4, k, k)), lanes.over(work, (3, k, k))
        F, S, T = room[0], room[1], room[2]
        for i in range(k):
            for j in range(k):
                V[0, i, j] = 0.0
        for batch in range(count):
            B, D, carry = matrices[batch, 2], matrices[batch, 3], lanes.load(lanes.rows(phi, nodes[batch]), 0)
            algebra.product(F, B, D.T, False)
            for i in range(k):
                for j in range(k):
                    F[i, j] = carry * (1.0 * (i == j) - F[i, j])
            algebra.load_symmetric(S, lanes.rows(V, above[batch]))
            algebra.product(T, F, S, False)
            algebra.product(S, T, F.T, True)
            algebra.product(T, B, B.T, True)
            for i in range(k):
                for j in range(i + 1):
                    S[i, j] += T[i, j]
            algebra.store_symmetric(lanes.rows(V, nodes[batch]), S)

    return variances


@cache
def _kernel(make_body: Callable[[int], Callable[..., None]], layout: str, unrolled: int) -> NativeKernel:
    return NativeKernel(lambda: make_body(unrolled), layout)


def _unrolled(k: int) -> int:
    """Return the size that a kernel is compiled for, or 0 for the one that serves all sizes."""
    return k if k <= MOST_UNROLLED else 0


def transport(k: int) -> NativeKernel:
    return _kernel(_make_transport, "f2 f1 f2 f2 f3 f2 i2 i2 f2 f3 f1 f3 f2 f2", _unrolled(k))


def transport_adjoint(k: int) -> NativeKernel:
    return _kernel(_make_adjoint, "f3 f1 f3 f2 f2 f2 f2 f2 f1 i2 i2 f2 f1 f2 f2 f2 f2", _unrolled(k))


def variances(k: int) -> NativeKernel:
    """Return the kernel for the nodes' covariances. It is not run at each gradient, so one serves all sizes."""
    return _kernel(_make_variances, "f3 f2 i2 i2 f1 f2", 0)
