"""Penalised spline bases. Each is learned from points of shape (rows, variables)."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # its subpackages load on first use

from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats

MOST_KNOTS = 2000  # of a thin-plate spline, as in mgcv
CHUNK_CELLS = 2**15  # of the kernel, which then stays in the processor's cache

# Returns the array, or the one that a saved fit used in its place. Where eigenvalues tie, as on a grid, or the data
# leave a direction unseen, rounding decides the basis, and another machine would decide otherwise.
type Keep = Callable[[Floats], Floats]


class Spline(NamedTuple):
    columns: Callable[[Floats], Floats]
    penalty: Floats
    unpenalised: int  # the dimension of the penalty's null space, which includes the constant


def _require_points(points: Floats, size: int, least: int) -> None:
    if size < least:
        raise PhyloformulaError(f"This basis needs k of at least {least}. Raise k.")
    if (count := len(np.unique(points, axis=0))) < size:
        raise PhyloformulaError(
            f"A basis of size {size} needs as many distinct values, but there are {count}. Lower k."
        )


def _radial(points: Floats, knots: Floats, order: int, dimension: int) -> Floats:
    """The thin-plate kernel up to a positive factor: Wood (2003), equation 4."""
    distance, power = scipy.spatial.distance.cdist(points, knots), 2 * order - dimension
    if dimension % 2:
        return math.copysign(1, math.gamma(dimension / 2 - order)) * distance**power
    return (-1) ** (order + 1 + dimension // 2) * distance**power * np.log(np.maximum(distance, 1e-300))


def _leading_eigenpairs(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Return those of the largest absolute eigenvalues, in rising order of eigenvalue."""
    if len(matrix) <= max(200, 2 * count):
        values, vectors = np.linalg.eigh(matrix)
    else:
        values, vectors = scipy.sparse.linalg.eigsh(matrix, count, v0=np.cos(np.arange(len(matrix))))
    kept = np.argsort(np.abs(values))[-count:]
    kept = kept[np.argsort(values[kept])]
    return values[kept], vectors[:, kept]


def thin_plate(points: Floats, size: int | None, order: int | None, keep: Keep) -> Spline:
    """Wood (2003), Thin plate regression splines."""
    dimension, centre = points.shape[1], points.mean(axis=0)
    order = order or (dimension + 1) // 2 + 1
    if not dimension < 2 * order <= 20:
        raise PhyloformulaError("'m' must be more than half the number of variables, and at most 10.")
    powers = [
        list(axes)
        for degree in range(order)
        for axes in itertools.combinations_with_replacement(range(dimension), degree)
    ]
    size = size or len(powers) + (8, 27, 100)[min(dimension, 3) - 1]
    _require_points(points, size, len(powers) + 1)
    knots = np.unique(points - centre, axis=0)
    knots = knots[np.linspace(0, len(knots) - 1, min(len(knots), max(MOST_KNOTS, size))).astype(int)]

    def polynomials(centred: Floats) -> Floats:
        return np.column_stack([centred[:, axes].prod(axis=1) for axes in powers])

    values, vectors = _leading_eigenpairs(_radial(knots, knots, order, dimension), size)
    free = np.linalg.qr(vectors.T @ polynomials(knots), mode="complete").Q[:, len(powers) :]
    weights = keep(vectors @ free)

    def unscaled(new: Floats) -> Floats:
        chunks = np.array_split(new - centre, len(new) * len(knots) // CHUNK_CELLS + 1)
        curved = np.vstack([_radial(chunk, knots, order, dimension) @ weights for chunk in chunks])
        return np.hstack([curved, polynomials(new - centre)])

    training = unscaled(points)
    scale = np.sqrt(np.mean(training**2, axis=0))
    if not scale.all():
        raise PhyloformulaError("One of its variables is constant. Remove that variable.")
    penalty = np.pad(free.T * values @ free, (0, len(powers))) / np.outer(scale, scale)
    return Spline(
        lambda new: (training if np.array_equal(new, points) else unscaled(new)) / scale, penalty, len(powers)
    )


def _one_variable(points: Floats, size: int | None, least: int, order: int | None) -> tuple[Floats, int]:
    if points.shape[1] > 1:
        raise PhyloformulaError('This basis is for one variable. Use bs = "tp", or t2().')
    if order not in (None, 2):
        raise PhyloformulaError("'m' is only supported for thin-plate splines. Remove it.")
    _require_points(points, size or 10, least)
    return points[:, 0], size or 10


def cubic(points: Floats, size: int | None, order: int | None, keep: Keep) -> Spline:
    from formulae.transforms import NaturalCubicSpline

    (x, size), spline = _one_variable(points, size, 3, order), NaturalCubicSpline()
    spline(x, df=size, center=False)
    return Spline(lambda new: spline.eval(new[:, 0]), spline.penalty_matrix, 2)


def cyclic(points: Floats, size: int | None, order: int | None, keep: Keep) -> Spline:
    """As in mgcv, the cycle runs from the least value to the greatest."""
    from formulae.transforms import CyclicCubicSpline

    (x, size), spline = _one_variable(points, size, 4, order), CyclicCubicSpline()
    knots = np.quantile(np.unique(x), np.linspace(0, 1, size)[1:-1])
    spline(x, period=float(np.ptp(x)), knots=knots, center=False)
    return Spline(lambda new: spline.eval(new[:, 0]), spline.penalty_matrix, 1)


def p_spline(points: Floats, size: int | None, order: int | None, keep: Keep) -> Spline:
    """Cubic B-splines with a penalty on second differences (Eilers & Marx 1996), straight beyond the data."""
    x, size = _one_variable(points, size, 4, order)
    low, high = x.min() - np.ptp(x) / 1000, x.max() + np.ptp(x) / 1000
    splines = scipy.interpolate.BSpline(low + (high - low) / (size - 3) * np.arange(-3, size + 1), np.eye(size), 3)

    def columns(new: Floats) -> Floats:
        inside = new.clip(low, high)
        return splines(inside[:, 0]) + (new - inside) * splines(inside[:, 0], nu=1)

    differences = np.diff(np.eye(size), 2, axis=0)
    return Spline(columns, differences.T @ differences, 2)


SPLINES = {"tp": thin_plate, "cr": cubic, "cc": cyclic, "ps": p_spline}
