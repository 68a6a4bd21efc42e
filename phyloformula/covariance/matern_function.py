"""The Matérn correlation function, of any smoothness (Rasmussen & Williams 2006, equation 4.14)."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from phyloformula import ops
from phyloformula.gaussian.passes import run
from phyloformula.native.kernel import kernel
from phyloformula.ops import Array, Floats

SMOOTHEST = 50  # beyond this the Bessel function overflows, and the kernel is as good as Gaussian
# Smoothness -> the coefficients of x and x^2 in the polynomial that multiplies exp(-x).
POLYNOMIALS = {0.5: (0.0, 0.0), 1.5: (1.0, 0.0), 2.5: (1.0, 1 / 3)}
LOWEST, HIGHEST, STEPS = -40.0, 7.0, 30_000  # of the grid of log(x)

_scaled_bessel = ops.either(special.kve, "kve")


def matern_correlation(smoothness: float, ratio: Array, is_plain: bool = False) -> Array:
    """Return the correlation at a distance of `ratio` ranges. A graph that `is_plain` has only PyTensor's own Ops."""
    x = np.sqrt(2 * smoothness) * ratio
    if smoothness in POLYNOMIALS:
        linear, quadratic = POLYNOMIALS[smoothness]
        return (1 + x * (linear + quadratic * x if quadratic else linear)) * ops.exp(-x)
    if is_plain and ops.is_symbolic(x):
        return ops.where(x > 0, _with_bessel(smoothness, x), 1.0)
    return run(_interpolate, (0, 0), [x.ravel(), _tabulated(smoothness)], _pullback)[0].reshape(x.shape)


def _with_bessel(smoothness: float, x: Array) -> Array:
    # Below this the Bessel function or its slope would overflow, and the correlation is 1 to ten digits.
    least = 2 * np.exp((special.gammaln(smoothness + 1) - 650) / (smoothness + 1))
    x = ops.maximum(x, max(least, 1e-100))
    constant = (1 - smoothness) * np.log(2) - special.gammaln(smoothness)
    return ops.exp(constant + smoothness * ops.log(x) - x + ops.log(_scaled_bessel(np.float64(smoothness), x)))


@cache
def _tabulated(smoothness: float) -> Floats:
    """Return a cubic in `log(x)` for each step of the grid: as accurate as the Bessel function, and far faster."""
    from scipy.interpolate import CubicSpline

    grid = np.linspace(LOWEST, HIGHEST, STEPS + 1)
    return np.ascontiguousarray(CubicSpline(grid, _with_bessel(smoothness, np.exp(grid))).c.T)


@kernel("f1 f1 f1 f2")
def _interpolate(value: Floats, slope: Floats, x: Floats, cubics: Floats) -> None:
    step = (HIGHEST - LOWEST) / STEPS
    for i in range(len(x)):
        value[i], slope[i] = 1.0 if x[i] == 0 else math.nan, 0.0
        if x[i] > 0:
            above = min(max(math.log(x[i]), LOWEST), HIGHEST) - LOWEST
            place = min(int(above / step), STEPS - 1)
            c, t = cubics[place], above - place * step
            value[i] = ((c[0] * t + c[1]) * t + c[2]) * t + c[3]
            slope[i] = ((3 * c[0] * t + 2 * c[1]) * t + c[2]) / x[i] if above > 0 else 0.0


def _pullback(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    return [cotangents[0] * outputs[1], None]
