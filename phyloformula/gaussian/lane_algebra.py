"""Algebra on small square matrices and their vectors inside kernels, with one matrix in each lane.

Results go to the first argument, which must not overlap the others. Importing this imports numba.
"""

import math

from phyloformula.native import lanes
from phyloformula.native.kernel import jit
from phyloformula.native.lanes import Addresses, Lanes


@jit
def product(out: Lanes, left: Lanes, right: Lanes, is_symmetric: bool) -> None:
    """Multiply two matrices, in blocks of two by two. Of a symmetric result, only the lower triangle is sure."""
    k = len(out)
    for i in range(0, k, 2):
        below = min(i + 1, k - 1)
        for j in range(0, i + 1 if is_symmetric else k, 2):
            beside = min(j + 1, k - 1)
            a = b = c = d = lanes.repeat(0.0)
            for m in range(k):
                a += left[i, m] * right[m, j]
                b += left[i, m] * right[m, beside]
                c += left[below, m] * right[m, j]
                d += left[below, m] * right[m, beside]
            out[i, j], out[i, beside], out[below, j], out[below, beside] = a, b, c, d


@jit
def apply(out: Lanes, matrix: Lanes, vector: Lanes) -> None:
    for i in range(len(out)):
        total = lanes.repeat(0.0)
        for m in range(len(out)):
            total += matrix[i, m] * vector[m]
        out[i] = total


@jit
def mirror(matrix: Lanes) -> None:
    """Copy the lower triangle to the upper one."""
    for i in range(len(matrix)):
        for j in range(i):
            matrix[j, i] = matrix[i, j]


@jit
def inverse_root(G: Lanes, C: Lanes) -> None:
    """Make `G` upper triangular, with `G G'` the inverse of `C`. The lower triangle of `C` becomes its factor."""
    k = len(G)
    for j in range(k):
        for i in range(j, k):
            entry = C[i, j]
            for m in range(j):
                entry -= C[i, m] * C[j, m]
            G[i, j] = 1.0 / lanes.sqrt(entry) if i == j else lanes.repeat(0.0)
            C[i, j] = entry * G[j, j]
        for i in range(j):
            entry = lanes.repeat(0.0)
            for m in range(i, j):
                entry -= G[i, m] * C[j, m]
            G[i, j] = entry * G[j, j]


@jit
def log_determinant(G: Lanes, lane: int) -> float:
    """Return the log determinant of the triangular matrix in one lane."""
    total, partial = 0.0, 1.0
    for i in range(len(G)):
        partial *= lanes.lane(G[i, i], lane)
        if not 1e-100 < partial < 1e100:
            total, partial = total + math.log(partial), 1.0
    return total + math.log(partial)


@jit
def log_determinants(G: Lanes, is_counted: Lanes) -> float:
    """Return the sum of the log determinants of triangular matrices, over the lanes in which `is_counted` is 1."""
    total, partial = 0.0, 1.0
    for i in range(len(G)):
        entry = G[i, i] * is_counted + (1.0 - is_counted)
        for lane in range(lanes.WIDTH):
            partial *= lanes.lane(entry, lane)
        # A logarithm for each entry would cost as much as the factorisation.
        if not 1e-50 < partial < 1e50:
            total, partial = total + math.log(partial), 1.0
    return total + math.log(partial)


@jit
def sum_of_lanes(value: Lanes) -> float:
    total = 0.0
    for lane in range(lanes.WIDTH):
        total += lanes.lane(value, lane)
    return total


@jit
def load_vector(out: Lanes, rows: Addresses) -> None:
    for i in range(len(out)):
        out[i] = lanes.load(rows, i)


@jit
def store_vector(rows: Addresses, vector: Lanes) -> None:
    for i in range(len(vector)):
        lanes.store(rows, i, vector[i])


@jit
def load_symmetric(out: Lanes, rows: Addresses) -> None:
    """Read symmetric matrices from their lower triangles."""
    k = len(out)
    for i in range(k):
        for j in range(i + 1):
            out[i, j] = out[j, i] = lanes.load(rows, i * k + j)


@jit
def store_symmetric(rows: Addresses, matrix: Lanes) -> None:
    """Write whole symmetric matrices from their lower triangles."""
    k = len(matrix)
    for i in range(k):
        for j in range(i + 1):
            lanes.store(rows, i * k + j, matrix[i, j])
            lanes.store(rows, j * k + i, matrix[i, j])
