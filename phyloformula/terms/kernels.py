"""Stationary kernels for `gp()`, and the default prior of their length-scales."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # its larger subpackages load on first use
from scipy import special

from phyloformula import ops
from phyloformula.ops import Array, Floats
from phyloformula.rlang.nodes import format_number

TAIL = 0.01  # the default prior's mass beyond the shortest distance, and beyond the longest
CHUNK_ROWS = 1000


class StationaryKernel(NamedTuple):
    """A correlation and its spectral density. Both take squares, with each axis in units of its length-scale."""

    correlation: Callable[[Array], Array]
    log_spectrum: Callable[[Array, int], Array]  # of the frequency, in so many dimensions


def _matern(nu: float, polynomial: Callable[[Array], Array]) -> StationaryKernel:
    """Return a Matérn kernel: Rasmussen & Williams (2006), equations 4.15 and 4.17."""

    def correlation(square: Array) -> Array:
        # The floor keeps the gradient finite on the diagonal.
        distance = ops.sqrt(2 * nu * square + 1e-30)
        return polynomial(distance) * ops.exp(-distance)

    def log_spectrum(square: Array, dimension: int) -> Array:
        power = nu + dimension / 2
        constant = dimension / 2 * math.log(4 * np.pi) + math.lgamma(power) - math.lgamma(nu) + nu * math.log(2 * nu)
        return constant - power * ops.log(2 * nu + square)

    return StationaryKernel(correlation, log_spectrum)


KERNELS = {
    "exp_quad": StationaryKernel(
        lambda square: ops.exp(-0.5 * square), lambda square, d: (d * math.log(2 * np.pi) - square) / 2
    ),
    "matern52": _matern(2.5, lambda distance: 1 + distance + ops.square(distance) / 3),
    "matern32": _matern(1.5, lambda distance: 1 + distance),
    **dict.fromkeys(["exponential", "matern12"], _matern(0.5, lambda _: 1.0)),
}


def diameter(points: Floats) -> float:
    """Return the longest distance. Only points far from the centre can be its ends."""
    cdist = scipy.spatial.distance.cdist
    radius = np.linalg.norm(points - (points.min(axis=0) + points.max(axis=0)) / 2, axis=1)
    least = cdist(points[[radius.argmax()]], points).max()
    ends = points[radius >= (least - radius.max()) * (1 - 1e-9) - 1e-9 * least]
    return max(float(cdist(chunk, ends).max()) for chunk in np.array_split(ends, len(ends) // CHUNK_ROWS + 1))


def length_prior(points: Floats) -> str:
    """Return brms's default: an inverse gamma that lies between the shortest and the longest distance."""
    points = np.unique(points, axis=0)
    longest = diameter(points)
    shortest = max(scipy.spatial.KDTree(points).query(points, 2)[0][:, 1].min(), TAIL * longest)
    if not shortest < 0.99 * longest:
        return "normal(0, 0.5)"

    def excess(shape: float) -> float:
        return np.log(special.gammainccinv(shape, TAIL) / special.gammaincinv(shape, TAIL) * shortest / longest)

    shape = scipy.optimize.brentq(excess, 1, 1e7, xtol=1e-10)
    scale = longest * special.gammaincinv(shape, TAIL)
    return f"inv_gamma({format_number(round(shape, 6))}, {format_number(round(scale, 6) if scale > 1e-4 else scale)})"
