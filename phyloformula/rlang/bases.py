"""Scalings and basis expansions, which learn from the training data and replay on new data."""

from typing import Any

import numpy as np
import scipy

from phyloformula import limits
from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.rlang.functions import flag
from phyloformula.rlang.registry import r_function
from phyloformula.rlang.values import Matrix, Vector, as_numeric, as_scalar, is_logical, logical

MOST_DEGREES = 25  # past this, R's orthogonal polynomials are lost in round-off too


def _numbered(columns: Floats) -> Matrix:
    return Matrix(columns, tuple(str(position + 1) for position in range(columns.shape[1])))


def _count(value: Vector, default: int, name: str) -> int:
    number = default if value is None else as_scalar(value)
    if not number >= 1 or number % 1:
        raise PhyloformulaError(f"'{name}' must be a whole number of at least 1.")
    limits.refuse_above(limits.COLUMNS, number, f"'{name}'", "Use fewer columns.")
    return int(number)


def _observed(numbers: Floats) -> Floats:
    if np.isinf(numbers).any():
        raise PhyloformulaError("Its input has infinite values. Remove those rows or change the transformation.")
    if np.isnan(numbers).all():
        raise PhyloformulaError("All its values are missing.")
    return numbers[~np.isnan(numbers)]


@r_function("scale", "standardize")
def scale(x: Vector, center: Vector = None, scale: Vector = None, *, memory: dict[str, Any]) -> Vector:
    numbers = as_numeric(x)
    if not memory:
        observed = _observed(numbers)
        # Each of `center` and `scale` is either a switch or the number to use.
        if center is None or is_logical(center):
            shift = observed.mean() if flag(center, True) else 0.0
        else:
            shift = as_scalar(center)
        spread = np.sqrt(np.sum((observed - shift) ** 2) / max(1, len(observed) - 1))
        is_switch = scale is None or is_logical(scale)
        divisor = (spread if flag(scale, True) else 1.0) if is_switch else as_scalar(scale)
        if not abs(divisor) > 0 or (divisor == spread and shift == observed.mean() and np.ptp(observed) == 0):
            raise PhyloformulaError("A constant cannot be scaled. Remove it from the formula.")
        memory.update(shift=shift, divisor=divisor)
    return (numbers - memory["shift"]) / memory["divisor"]


@r_function("center")
def center(x: Vector, *, memory: dict[str, Any]) -> Vector:
    return scale(x, scale=logical(False), memory=memory)


@r_function("poly")
def poly(x: Vector, degree: Vector = None, *, raw: Vector = None, memory: dict[str, Any]) -> Vector:
    from formulae.transforms import Polynomial

    numbers, order = as_numeric(x), _count(degree, 1, "degree")
    limits.refuse_large_matrix(len(numbers), order)
    if flag(raw, False):
        return _numbered(numbers[:, None] ** np.arange(1, order + 1))
    if "basis" not in memory:
        observed = _observed(numbers)
        if order >= len(np.unique(observed)):
            raise PhyloformulaError("The degree must be less than the number of distinct values. Lower it.")
        limits.refuse_above(MOST_DEGREES, order, "The degree", "Use a spline.")
        memory["basis"] = Polynomial()
        memory["basis"](observed, degree=order)
    return _numbered(memory["basis"](numbers, degree=order))


def _knots(numbers: Floats, count: int, knots: Vector, boundary: Vector, degree: int) -> Floats:
    limits.refuse_large_matrix(len(numbers), degree + (count if knots is None else len(knots)))
    limits.refuse_above(MOST_DEGREES, degree, "The degree", "Lower it, and raise df.")
    observed = _observed(numbers)
    low, high = (observed.min(), observed.max()) if boundary is None else np.sort(as_numeric(boundary))
    inside = observed[(observed >= low) & (observed <= high)]
    inner = np.quantile(inside, np.linspace(0, 1, max(count, 0) + 2)[1:-1]) if knots is None else as_numeric(knots)
    if low == high or not ((inner > low) & (inner < high)).all():
        raise PhyloformulaError("Its knots must lie strictly inside the range of the data. Lower df, or give knots.")
    return np.concatenate([[low] * (degree + 1), np.sort(inner), [high] * (degree + 1)])


def _splines(knots: Floats, degree: int) -> Any:
    return scipy.interpolate.BSpline(knots, np.eye(len(knots) - degree - 1), degree)


@r_function("bs")
def b_spline(
    x: Vector,
    df: Vector = None,
    knots: Vector = None,
    degree: Vector = None,
    intercept: Vector = None,
    Boundary_knots: Vector = None,
    *,
    memory: dict[str, Any],
) -> Vector:
    numbers, order, first_column = as_numeric(x), _count(degree, 3, "degree"), int(not flag(intercept, False))
    if not memory:
        memory["knots"] = _knots(numbers, _count(df, 1, "df") - order - 1 + first_column, knots, Boundary_knots, order)
    return _numbered(_splines(memory["knots"], order)(numbers)[:, first_column:])


@r_function("ns")
def natural_spline(
    x: Vector,
    df: Vector = None,
    knots: Vector = None,
    intercept: Vector = None,
    Boundary_knots: Vector = None,
    *,
    memory: dict[str, Any],
) -> Vector:
    numbers, first_column = as_numeric(x), int(not flag(intercept, False))
    if not memory:
        memory["knots"] = _knots(numbers, _count(df, 1, "df") - 2 + first_column, knots, Boundary_knots, 3)
    splines, ends = _splines(memory["knots"], 3), memory["knots"][[0, -1]]
    inside = np.clip(numbers, *ends)
    linear_outside = splines(inside) + (numbers - inside)[:, None] * splines(inside, nu=1)
    without_end_curvature = np.linalg.qr(splines(ends, nu=2)[:, first_column:].T, mode="complete").Q[:, 2:]
    return _numbered(linear_outside[:, first_column:] @ without_end_curvature)
