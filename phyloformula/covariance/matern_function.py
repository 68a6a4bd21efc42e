"""The Matérn correlation function, of any smoothness (Rasmussen & Williams 2006, equation 4.14)."""

from functools import cache
from typing import Any

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.ops import Array

SMOOTHEST = 50  # beyond this the Bessel function overflows, and the kernel is as good as Gaussian
# Smoothness -> the coefficients of x and x^2 in the polynomial that multiplies exp(-x).
POLYNOMIALS = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3)}
LOG_GRID = np.linspace(-40, 7, 30_000)

_scaled_bessel = ops.either(special.kve, "kve")


def matern_correlation(smoothness: float, ratio: Array) -> Array:
    """Return the correlation at a distance of `ratio` ranges."""
    x = np.sqrt(2 * smoothness) * ratio
    if smoothness in POLYNOMIALS:
        linear, quadratic = POLYNOMIALS[smoothness]
        return (1 + x * (linear + quadratic * x if quadratic else linear)) * ops.exp(-x)
    if ops.is_symbolic(x):
        return ops.where(x > 0, _with_bessel(smoothness, x), 1.0)
    return np.where(x > 0, _tabulated(smoothness)(ops.log(x).clip(LOG_GRID[0], LOG_GRID[-1])), 1.0)


def _with_bessel(smoothness: float, x: Array) -> Array:
    # Below this the Bessel function or its slope would overflow, and the correlation is 1 to ten digits.
    least = 2 * np.exp((special.gammaln(smoothness + 1) - 650) / (smoothness + 1))
    x = ops.maximum(x, max(least, 1e-100))
    constant = (1 - smoothness) * np.log(2) - special.gammaln(smoothness)
    return ops.exp(constant + smoothness * ops.log(x) - x + ops.log(_scaled_bessel(np.float64(smoothness), x)))


@cache
def _tabulated(smoothness: float) -> Any:
    """Return the correlation as a spline in `log(x)`, as accurate as the Bessel function and ten times faster."""
    from scipy.interpolate import CubicSpline

    return CubicSpline(LOG_GRID, _with_bessel(smoothness, np.exp(LOG_GRID)))
