"""exp and log without branches or library calls, so that loops over them use the processor's vector units.

They are five times faster than the C library's, which numba calls one number at a time, and right to a few units
in the last place. Results below 1e-307 are rounded to zero.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from phyloformula.native.intrinsics import bits_of, float_from, fused

LOG2 = math.log(2)
# log(2) in two parts, of which the first times any exponent is exact.
LOG2_HIGH, LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
ROUNDER = 1.5 * 2**52  # adding it rounds to a whole number, which then stands in the low bits
EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
ATANH_SERIES = tuple(2 / power for power in range(19, 0, -2))
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


def _exact(function: Callable[..., float]) -> Any:
    """Reordering the arithmetic, which kernels otherwise allow, would undo the rounding tricks."""
    return numba.njit(function, fastmath=False, error_model="numpy", forceinline=True, no_cpython_wrapper=True)


@_exact
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Horner's rule on the odd and even powers apart, which halves the chain of dependent instructions."""
    odd, even = coefficients[0], coefficients[1]
    for i in range(2, len(coefficients), 2):
        odd, even = fused(odd, x * x, coefficients[i]), fused(even, x * x, coefficients[i + 1])
    return fused(odd, x, even)


@_exact
def exp(x: float) -> float:
    rounded = fused(x, 1 / LOG2, ROUNDER)
    power = rounded - ROUNDER
    remainder = fused(-power, LOG2_LOW, fused(-power, LOG2_HIGH, x))
    result = 2 * _polynomial(EXP_SERIES, remainder) * float_from((bits_of(rounded) + 1022) << 52)
    result = np.inf if x > 709.782712893384 else result
    return 0.0 if x < -707.0 else result


@_exact
def _log_ratio(x: float) -> float:
    """Return log((1 + x) / (1 - x)), for |x| up to 0.172."""
    return x * _polynomial(ATANH_SERIES, x * x)


@_exact
def log(x: float) -> float:
    is_tiny = x < 1e-300
    bits = bits_of(x * 2.0**100 if is_tiny else x)
    shifted = bits + (bits_of(1.0) - ROOT_HALF_BITS)
    fraction = float_from((shifted & (2**52 - 1)) + ROOT_HALF_BITS)
    power = float_from(bits_of(ROUNDER) | (shifted >> 52 & 2047)) - ROUNDER - (1123.0 if is_tiny else 1023.0)
    result = fused(power, LOG2_HIGH, fused(power, LOG2_LOW, _log_ratio((fraction - 1) / (fraction + 1))))
    result = result if x < np.inf else x
    return result if x > 0 else -np.inf if x == 0 else np.nan


@_exact
def log1p(x: float) -> float:
    total = 1 + x
    result = log(total)
    return result + (x - (total - 1)) / total if 0 < total < np.inf else result


@_exact
def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x))


@_exact
def softplus(x: float) -> float:
    small = exp(-abs(x))
    is_large = small > 0.4142
    ratio = (small - 1 if is_large else small) / (small + (3.0 if is_large else 2.0))
    return _log_ratio(ratio) + (LOG2 if is_large else 0.0) + (x if x > 0 else 0.0)
