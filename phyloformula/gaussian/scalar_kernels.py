"""The passes over a tree with one effect at each node.

Node 0 is the root and has the value 0. Any other node has `v = phi v_parent + r e`, with `e` standard normal,
and carries Gaussian information `exp(h v - P v^2 / 2)`. Going up, `P` and `h` collect each node's whole
clade, and `a = 1 / (1 + r^2 P)` is the share of that which reaches the parent. docs/inference.md has the rest.
"""

import math

import numpy as np

from phyloformula.native.kernel import helper, kernel
from phyloformula.ops import Floats, Indices


@helper
def _upward(P: Floats, h: Floats, a: Floats, parent: Indices, r: Floats, phi: Floats, P0: Floats, h0: Floats) -> float:
    """Fill `P`, `h` and `a`, and return the sum of `log(a)`."""
    for i in range(len(parent)):
        P[i] = P0[i]
        h[i] = h0[i]
    a[0] = 1.0
    total, product = 0.0, 1.0
    for i in range(len(parent) - 1, 0, -1):
        above = np.uint64(parent[i])
        share = 1.0 / (1.0 + r[i] * r[i] * P[i])
        a[i] = share
        P[above] += phi[i] * phi[i] * P[i] * share
        h[above] += phi[i] * h[i] * share
        # A logarithm at each node would cost as much as the rest of the pass.
        product *= share
        if product < 1e-150:
            total += math.log(product)
            product = 1.0
    return total + math.log(product)


@kernel("f1 f1 f1 f1 f1 f1 i1 f1 f1 f1 f1 f1")
def transport(
    v: Floats, density: Floats, e: Floats, P: Floats, h: Floats, a: Floats,
    parent: Indices, r: Floats, phi: Floats, P0: Floats, h0: Floats, z: Floats,
) -> None:  # fmt: skip
    """Turn standard normals `z` into a draw given the information, with `density = sum(log(a) - e^2) / 2`."""
    total = _upward(P, h, a, parent, r, phi, P0, h0) - z[0] * z[0]
    for i in range(len(parent)):
        e[i] = math.sqrt(a[i]) * z[i]
    v[0] = 0.0
    for i in range(1, len(parent)):
        start = phi[i] * v[np.uint64(parent[i])]
        step = e[i] + a[i] * r[i] * (h[i] - P[i] * start)
        e[i] = step
        v[i] = start + r[i] * step
        total -= step * step
    density[0] = total / 2


@kernel("f1 f1 f1 f1 f1 f1 f1 i1 f1 f1 f1 f1 f1 f1 f1 f1 f1")
def transport_adjoint(
    d_r: Floats, d_phi: Floats, d_P: Floats, d_h: Floats, d_z: Floats, d_a: Floats,
    d_v: Floats, parent: Indices, r: Floats, phi: Floats, z: Floats,
    v: Floats, e: Floats, P: Floats, h: Floats, a: Floats, d_density: Floats,
) -> None:  # fmt: skip
    """Reverse `transport`. `d_a` is working space; it holds `a` times the cotangent of `a`."""
    weight = d_density[0]
    for i in range(len(parent)):
        d_a[i] = d_v[i]
        d_z[i] = math.sqrt(a[i])
    for i in range(len(parent) - 1, 0, -1):
        above = np.uint64(parent[i])
        start = phi[i] * v[above]
        pull = a[i] * (h[i] - P[i] * start)
        d_value = d_a[i]
        d_e = r[i] * d_value - weight * e[i]
        d_pull = d_e * a[i] * r[i]
        d_start = d_value - d_pull * P[i]
        d_a[above] += phi[i] * d_start
        d_a[i] = d_e * (r[i] * pull + z[i] * d_z[i] / 2) + weight / 2
        d_z[i] *= d_e
        d_r[i] = e[i] * d_value + d_e * pull
        d_phi[i] = v[above] * d_start
        d_h[i] = d_pull
        d_P[i] = -d_pull * start
    d_r[0] = d_phi[0] = d_P[0] = d_h[0] = 0.0
    d_z[0] = -weight * z[0]
    for i in range(1, len(parent)):
        above = np.uint64(parent[i])
        from_P, from_h = d_P[above] * phi[i] * a[i], d_h[above] * a[i]
        d_phi[i] += 2 * from_P * P[i] + from_h * h[i]
        d_share = (d_a[i] + phi[i] * (from_P * P[i] + from_h * h[i])) * a[i] * r[i]
        d_P[i] += from_P * phi[i] - d_share * r[i]
        d_h[i] += from_h * phi[i]
        d_r[i] -= 2 * d_share * P[i]


@kernel("f1 f1 f1 f1 f1 i1 f1 f1 f1 f1")
def moments(
    mean: Floats, density: Floats, variance: Floats, d_r: Floats, d_phi: Floats,
    parent: Indices, r: Floats, phi: Floats, P0: Floats, h0: Floats,
) -> None:  # fmt: skip
    """Give each node's mean and variance, `transport`'s density at `z = 0`, and the marginal likelihood's slopes."""
    # Going down, each node's P, h and a are read just before its results take their places.
    P, h, a = d_r, d_phi, variance
    total = _upward(P, h, a, parent, r, phi, P0, h0)
    mean[0] = variance[0] = d_r[0] = d_phi[0] = 0.0
    for i in range(1, len(parent)):
        above = np.uint64(parent[i])
        share, passed = a[i], a[i] * P[i]
        start, spread = phi[i] * mean[above], phi[i] * variance[above]
        pull = share * h[i] - passed * start
        step = r[i] * pull
        total -= step * step
        mean[i] = start + r[i] * step
        variance[i] = share * (share * phi[i] * spread + r[i] * r[i])
        d_r[i] = r[i] * (pull * pull + passed * (passed * phi[i] * spread - 1))
        d_phi[i] = pull * mean[above] - passed * spread
    density[0] = total / 2
