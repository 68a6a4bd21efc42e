"""Algebra on very many tiny matrices, held entry by entry: NumPy's stacked routines are far slower on these."""

from functools import reduce
from operator import add

import numpy as np

from phyloformula.ops import Array

type Vector = list[Array]
type Matrix = list[list[Array]]  # only the entries on and below the diagonal are read

# A pivot below this share of its diagonal entry is round-off.
SINGULAR = 1e-13


def total(terms: Vector) -> Array:
    return reduce(add, terms) if terms else 0.0


def _less(value: Array, terms: Vector) -> Array:
    return value - total(terms) if terms else value


def _divide(value: Array, pivot: Array) -> Array:
    return value / (pivot if np.all(pivot) else np.where(pivot > 0, pivot, np.inf))


def cholesky(matrix: Matrix) -> Matrix:
    """Return the lower-triangular factor. A singular matrix gets columns of zeros."""
    factor: Matrix = []
    for i, entries in enumerate(matrix):
        row: Vector = []
        for j in range(i):
            row.append(_divide(_less(entries[j], [row[k] * factor[j][k] for k in range(j)]), factor[j][j]))
        left = _less(entries[i], [entry * entry for entry in row])
        factor.append([*row, np.sqrt(np.where(left > SINGULAR * entries[i], left, 0) if i else np.maximum(left, 0))])
    return factor


def solve(factor: Matrix, vector: Vector) -> Vector:
    """Return `x` with `factor @ x == vector`, and zeros where the factor is singular."""
    found: Vector = []
    for i, row in enumerate(factor):
        found.append(_divide(_less(vector[i], [row[j] * found[j] for j in range(i)]), row[i]))
    return found


def solve_transposed(factor: Matrix, vector: Vector) -> Vector:
    found = list(vector)
    for i in reversed(range(len(factor))):
        found[i] = _less(vector[i], [factor[j][i] * found[j] for j in range(i + 1, len(factor))]) / factor[i][i]
    return found


def times_transposed(factor: Matrix, vector: Vector) -> Vector:
    """Return `factor.T @ vector`."""
    return [total([factor[j][i] * vector[j] for j in range(i, len(factor))]) for i in range(len(factor))]


def log_determinant(factor: Matrix) -> Array:
    """Return the log determinant of the factor, which is half that of its matrix."""
    return np.log(reduce(np.multiply, [row[-1] for row in factor]))
