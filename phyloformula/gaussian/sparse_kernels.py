"""A supernodal Cholesky factorisation `Q = L L'`, its solves, and their reverse-mode derivatives.

The arrays of indices are those of `elimination.FactorLayout`. The reverse of the factorisation is the blocked
algorithm of Murray (2016, arXiv:1602.07527) on the factor's pattern. For the log determinant it gives the selected
inverse of Takahashi, Fagan & Chen (1973).
"""

import math
from collections.abc import Callable

import numpy as np

from phyloformula.native.blas import (
    GEMM,
    LEFT,
    LOWER,
    NOT_UNIT,
    PLAIN,
    POTRF,
    RIGHT,
    SYMM,
    SYRK,
    TRANSPOSED,
    TRMM,
    TRSM,
)  # fmt: skip
from phyloformula.native.kernel import NativeKernel, helper, kernel
from phyloformula.ops import Floats, Indices

# A pivot that is a smaller share of its diagonal is mostly round-off, and counts as a failure.
LEAST_PIVOT = 1e-13
LAYOUT = "i1 i1 i2 i1 i1 i1 i1"


@helper
def _solve(x: Floats, L: Floats, columns: Indices, rows: Indices) -> None:
    """Replace `x` by `inv(L) x`."""
    for j in range(len(x)):
        column, own = L[columns[j, 0] :], rows[columns[j, 1] :]
        value = x[j] = x[j] / column[0]
        for i in range(1, columns[j, 2]):
            x[np.uint64(own[i])] -= column[i] * value


@helper
def _solve_transposed(x: Floats, L: Floats, columns: Indices, rows: Indices) -> None:
    """Replace `x` by `inv(L') x`."""
    for j in range(len(x) - 1, -1, -1):
        column, own = L[columns[j, 0] :], rows[columns[j, 1] :]
        total = 0.0
        for i in range(1, columns[j, 2]):
            total += column[i] * x[np.uint64(own[i])]
        x[j] = (x[j] - total) / column[0]


def _make_factorise() -> Callable[..., None]:
    from phyloformula.native.intrinsics import fortran

    def factorise(
        L: Floats, work: Floats, diagonal: Floats, entries: Floats, blas: Indices,
        order: Indices, panels: Indices, columns: Indices, rows: Indices,
        links: Indices, relative: Indices, places: Indices,
    ) -> None:  # fmt: skip
        """Each panel is factorised, and subtracts its outer product from the later ones. A failure leaves NaN."""
        for i in range(len(L)):
            L[i] = 0.0
        for i in range(len(places)):
            L[np.uint64(places[i])] = entries[i]
        for j in range(len(order)):
            diagonal[j] = L[columns[j, 0]]
        for s in range(len(panels) - 1):
            start, width = panels[s], panels[s + 1] - panels[s]
            height, first = columns[start, 2], columns[start, 1] + width
            below = height - width
            top, bottom = L[columns[start, 0] :], L[columns[start, 0] + width :]
            if width == 1:
                top[0] = math.sqrt(top[0])
                inverse = 1.0 / top[0]
                for i in range(below):
                    bottom[i] *= inverse
            else:
                fortran(blas[POTRF], (LOWER, width, top, height, 0))
            if width > 1 and below:
                fortran(
                    blas[TRSM], (RIGHT, LOWER, TRANSPOSED, NOT_UNIT, below, width, 1.0, top, height, bottom, height)
                )
                fortran(blas[SYRK], (LOWER, PLAIN, below, width, 1.0, bottom, height, 0.0, work, below))
            for j in range(below):
                offsets = relative[links[first + j] + first + j :]
                base = columns[rows[first + j], 0] - offsets[0]
                update, weight = (bottom[j:], bottom[j]) if width == 1 else (work[j * (below + 1) :], 1.0)
                for i in range(below - j):
                    L[np.uint64(base + offsets[i])] -= weight * update[i]
        for j in range(len(order)):
            pivot = L[columns[j, 0]]
            if pivot <= 0 or pivot * pivot < LEAST_PIVOT * diagonal[j]:
                L[columns[j, 0]] = math.nan

    return factorise


factorise = NativeKernel(_make_factorise, f"f1 f1 f1 f1 i1 {LAYOUT}")


@kernel("f1 f1 f2 f1 f1 f1 i1 i2 i1")
def transport(
    u: Floats, density: Floats, steps: Floats, L: Floats, h: Floats, z: Floats,
    order: Indices, columns: Indices, rows: Indices,
) -> None:  # fmt: skip
    """Give `u = inv(L') (inv(L) h + z)` and `density = -log(det(L))`. `steps` keeps the results of both solves."""
    y, x = steps[0], steps[1]
    for j in range(len(u)):
        y[j] = h[order[j]]
    _solve(y, L, columns, rows)
    total, product = 0.0, 1.0
    for j in range(len(u)):
        x[j] = y[j] + z[j]
        product *= L[columns[j, 0]]
        if not 1e-100 < product < 1e100:
            total += math.log(product)
            product = 1.0
    density[0] = -total - math.log(product)
    _solve_transposed(x, L, columns, rows)
    for j in range(len(u)):
        u[order[j]] = x[j]


@kernel("f1 f1 f1 f1 f1 f1 f2 f1 i1 i2 i1")
def transport_adjoint(
    d_L: Floats, d_h: Floats, d_z: Floats, d_y: Floats, d_u: Floats, d_density: Floats, steps: Floats, L: Floats,
    order: Indices, columns: Indices, rows: Indices,
) -> None:  # fmt: skip
    """`d_y` is working space: `d_h` in the factor's order."""
    y, x = steps[0], steps[1]
    for j in range(len(d_u)):
        d_z[j] = d_u[order[j]]
    _solve(d_z, L, columns, rows)
    for j in range(len(d_u)):
        d_y[j] = d_z[j]
    _solve_transposed(d_y, L, columns, rows)
    for j in range(len(d_u)):
        d_h[order[j]] = d_y[j]
        column, own = d_L[columns[j, 0] :], rows[columns[j, 1] :]
        for i in range(columns[j, 2]):
            column[i] = -x[np.uint64(own[i])] * d_z[j] - d_y[np.uint64(own[i])] * y[j]
        column[0] -= d_density[0] / L[columns[j, 0]]


def _make_factorise_adjoint() -> Callable[..., None]:
    from phyloformula.native.intrinsics import fortran

    def factorise_adjoint(
        d_entries: Floats, T: Floats, work: Floats, d_L: Floats, L: Floats, blas: Indices,
        order: Indices, panels: Indices, columns: Indices, rows: Indices,
        links: Indices, relative: Indices, places: Indices,
    ) -> None:  # fmt: skip
        """`T` turns, last panel first, from the cotangent of `L` into twice that of the whole symmetric matrix."""
        for i in range(len(T)):
            T[i] = d_L[i]
        for s in range(len(panels) - 2, -1, -1):
            start, width = panels[s], panels[s + 1] - panels[s]
            height, first = columns[start, 2], columns[start, 1] + width
            below = height - width
            top, bottom = L[columns[start, 0] :], L[columns[start, 0] + width :]
            d_top, d_bottom = T[columns[start, 0] :], T[columns[start, 0] + width :]
            for j in range(below):
                offsets = relative[links[first + j] + first + j :]
                base = columns[rows[first + j], 0] - offsets[0]
                if width > 1:
                    gathered = work[j * (below + 1) :]
                    for i in range(below - j):
                        gathered[i] = T[np.uint64(base + offsets[i])]
                    continue
                own, d_own = bottom[j:], d_bottom[j:]
                total = T[np.uint64(base + offsets[0])] * own[0]
                for i in range(1, below - j):
                    entry = T[np.uint64(base + offsets[i])]
                    total += entry * own[i]
                    d_own[i] -= entry * own[0]
                d_own[0] = (d_own[0] - total) / top[0]
                d_top[0] -= d_own[0] * own[0]
            if width == 1:
                d_top[0] /= top[0]
                continue
            if below:
                fortran(
                    blas[SYMM], (LEFT, LOWER, below, width, -1.0, work, below, bottom, height, 1.0, d_bottom, height)
                )
                fortran(blas[TRSM], (RIGHT, LOWER, PLAIN, NOT_UNIT, below, width, 1.0, top, height, d_bottom, height))
                fortran(
                    blas[GEMM],
                    (
                        TRANSPOSED,
                        PLAIN,
                        width,
                        width,
                        below,
                        -1.0,
                        d_bottom,
                        height,
                        bottom,
                        height,
                        1.0,
                        d_top,
                        height,
                    ),
                )
            for j in range(width):
                for i in range(j):
                    d_top[j * height + i] = 0.0
            fortran(blas[TRMM], (LEFT, LOWER, TRANSPOSED, NOT_UNIT, width, width, 1.0, top, height, d_top, height))
            for j in range(width):
                for i in range(j):
                    d_top[j * height + i] = d_top[i * height + j]
            fortran(blas[TRSM], (LEFT, LOWER, TRANSPOSED, NOT_UNIT, width, width, 1.0, top, height, d_top, height))
            fortran(blas[TRSM], (RIGHT, LOWER, PLAIN, NOT_UNIT, width, width, 1.0, top, height, d_top, height))
        for j in range(len(order)):
            T[columns[j, 0]] /= 2
        for i in range(len(places)):
            d_entries[i] = T[np.uint64(places[i])]

    return factorise_adjoint


factorise_adjoint = NativeKernel(_make_factorise_adjoint, f"f1 f1 f1 f1 f1 i1 {LAYOUT}")


@kernel("f1 f1 f1 i1 i1")
def gram(entries: Floats, coefficients: Floats, weights: Floats, starts: Indices, places: Indices) -> None:
    """Give the entries of `B' diag(weights) B`. `places` has that of each pair of coefficients within a row of `B`."""
    for i in range(len(entries)):
        entries[i] = 0.0
    done = 0
    for row in range(len(weights)):
        own = coefficients[starts[row] :]
        for a in range(starts[row + 1] - starts[row]):
            weight, at = weights[row] * own[a], places[done:]
            for b in range(a + 1):
                entries[np.uint64(at[b])] += weight * own[b]
            done += a + 1


@kernel("f1 f1 f1 f1 f1 i1 i1")
def gram_adjoint(
    d_coefficients: Floats, d_weights: Floats, d_entries: Floats,
    coefficients: Floats, weights: Floats, starts: Indices, places: Indices,
) -> None:  # fmt: skip
    done = 0
    for row in range(len(weights)):
        own, d_own = coefficients[starts[row] :], d_coefficients[starts[row] :]
        d_weights[row] = 0.0
        for a in range(starts[row + 1] - starts[row]):
            weight, at, total = weights[row] * own[a], places[done:], 0.0
            d_own[a] = 0.0
            for b in range(a + 1):
                pull = d_entries[np.uint64(at[b])]
                total += pull * own[b]
                d_own[b] += pull * weight
            d_own[a] += weights[row] * total
            d_weights[row] += own[a] * total
            done += a + 1
