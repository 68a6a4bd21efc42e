"""Log tail probabilities that have no closed form, accurate far from the centre and with gradients.

Every argument is on a scale without bounds, so one step size serves for gradients by central differences.
They are good to about eight digits; the draws of NUTS are exact whatever the error of a gradient.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from phyloformula import ops
from phyloformula.gaussian.passes import run
from phyloformula.native.kernel import NativeKernel, helper, kernel
from phyloformula.ops import Array, Floats

STEP = 1e-5
PRECISION = 1e-15
MOST_TERMS = 1_000_000
TINY = 1e-300
NEARLY_ONE = 16.0  # on the logit scale
NODES, WEIGHTS = np.polynomial.legendre.leggauss(32)
NEGLIGIBLE = 40.0  # a fall in log density


@helper
def _other_side(log_tail: float) -> float:
    return math.log1p(-math.exp(log_tail)) if log_tail < -0.7 else math.log(-math.expm1(min(log_tail, 0.0)))


@helper
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@helper
def _log_rising(base: float, count: float) -> float:
    """Return `lgamma(base + count) - lgamma(base)`, by Stirling's series where the two would cancel."""
    top = base + count
    if base < 1e4:
        return math.lgamma(top) - math.lgamma(base)
    return (top - 0.5) * math.log1p(count / base) + count * (math.log(base) - 1) - count / (12 * base * top)


@helper
def _log_beta(a: float, b: float) -> float:
    return math.lgamma(min(a, b)) - _log_rising(max(a, b), min(a, b))


@helper
def _lentz(numerator: float, denominator: float, forward: float, backward: float) -> tuple[float, float]:
    """Take one more term of a continued fraction, which multiplies it by the product of the results."""
    forward, backward = denominator + numerator / forward, denominator + numerator * backward
    return (forward if forward != 0 else TINY), 1 / (backward if backward != 0 else TINY)


@helper
def _gamma_tail(a: float, log_x: float, upper: bool) -> float:
    """The series DLMF 8.7.1 below the centre, and the even part of the continued fraction 8.9.2 above it."""
    x = math.exp(log_x)
    if x == math.inf:
        return -math.inf if upper else 0.0
    front = a * log_x - x - math.lgamma(a)
    if x < a + 1:
        total = term = 1 / a
        for n in range(1, MOST_TERMS):
            term *= x / (a + n)
            total += term
            if not term > PRECISION * total:
                break
        return _other_side(front + math.log(total)) if upper else front + math.log(total)
    fraction, forward, backward = x + 1 - a, x + 1 - a, 0.0
    for n in range(1, MOST_TERMS):
        forward, backward = _lentz(n * (a - n), x + 2 * n + 1 - a, forward, backward)
        fraction *= forward * backward
        if not abs(forward * backward - 1) > PRECISION:
            break
    return front - math.log(fraction) if upper else _other_side(front - math.log(fraction))


@helper
def _beta_tail(a: float, b: float, logit_x: float, upper: bool) -> float:
    """The continued fraction DLMF 8.17.22, on the side where it converges fast."""
    if logit_x > math.log((a + 1) / (b + 1)):
        a, b, logit_x, upper = b, a, -logit_x, not upper
    if logit_x > NEARLY_ONE:
        # The fraction would lose 1 - x to round-off. But `a` is then huge, and -log(x) is gamma (DLMF 8.18(ii)).
        return _gamma_tail(b, math.log(a + (b - 1) / 2) - logit_x - math.exp(-logit_x) / 2, not upper)
    log_x = -_softplus(-logit_x)
    x, fraction, forward, backward = math.exp(log_x), 1.0, 1.0, 0.0
    for m in range(MOST_TERMS):
        forward, backward = _lentz(-(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)), 1.0, forward, backward)
        change = forward * backward
        forward, backward = _lentz(
            (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)), 1.0, forward, backward
        )
        change *= forward * backward
        fraction *= change
        if not abs(change - 1) > PRECISION:
            break
    below = a * log_x - b * _softplus(logit_x) - _log_beta(a, b) - math.log(a * fraction)
    return _other_side(below) if upper else below


@helper
def _light_skew_tail(z: float, alpha: float) -> float:
    """For z <= 0 <= alpha, the CDF is the integral of `exp(-z^2 (1 + x^2) / 2) / (1 + x^2) / pi` from alpha up."""
    width, total = 1 / (z * z * alpha - z + 1 / (1 + alpha)), 0.0
    for i in range(-18, 200):
        # The distance from alpha falls doubly exponentially at one end, and grows exponentially at the other.
        squeeze = math.exp(-0.2 * i)
        distance = width * math.exp(0.2 * i - squeeze)
        fall = z * z * distance * (alpha + distance / 2)
        if not fall < NEGLIGIBLE:
            break
        total += math.exp(-fall) / (1 + (alpha + distance) ** 2) * distance * (1 + squeeze)
    return math.log(total * 0.2 / math.pi) - z * z * (1 + alpha * alpha) / 2


@helper
def _skew_cdf(z: float, alpha: float) -> float:
    left, slant = -abs(z), alpha if z <= 0 else -alpha
    tail = _light_skew_tail(left, abs(slant))
    if slant < 0:
        twice_normal = math.log(2.0) + _light_skew_tail(left, 0.0)
        tail = twice_normal + _other_side(tail - twice_normal)
    return tail if z <= 0 else _other_side(tail)


@helper
def _arc(kappa: float, start: float, end: float) -> tuple[float, float]:
    """Return the log integral of `exp(kappa (cos t - 1))` and its mean t, piece by piece between peaks and troughs."""
    total, mean = -math.inf, 0.0
    if not abs(start) + abs(end) < 100:
        return math.nan, math.nan
    for turn in range(math.floor(start / math.pi), math.ceil(end / math.pi)):
        near, far = max(start - turn * math.pi, 0.0), min(end - turn * math.pi, math.pi)
        if turn % 2:
            near, far = math.pi - far, math.pi - near
        far = min(far, math.acos(max(math.cos(near) - NEGLIGIBLE / kappa, -1.0)))
        piece = moment = 0.0
        for i in range(len(NODES)):
            offset = (far - near) * (1 + NODES[i]) / 4
            term = WEIGHTS[i] * math.exp(-2 * kappa * math.sin(near + offset) * math.sin(offset))
            piece, moment = piece + term, moment + term * (near + 2 * offset)
        if far > near:
            log_piece = math.log(piece * (far - near) / 2) - 2 * kappa * math.sin(near / 2) ** 2
            total = np.logaddexp(total, log_piece)
            middle = turn * math.pi + (math.pi - moment / piece if turn % 2 else moment / piece)
            mean += (middle - mean) * math.exp(log_piece - total)
    return total, mean


@kernel("f1 f1 f1 f1")
def _gamma(out: Floats, log_a: Floats, log_x: Floats, upper: Floats) -> None:
    for i in range(len(out)):
        out[i] = _gamma_tail(math.exp(log_a[i]), log_x[i], upper[i] > 0)


@kernel("f1 f1 f1 f1 f1")
def _beta(out: Floats, log_a: Floats, log_b: Floats, logit_x: Floats, upper: Floats) -> None:
    for i in range(len(out)):
        out[i] = _beta_tail(math.exp(log_a[i]), math.exp(log_b[i]), logit_x[i], upper[i] > 0)


@kernel("f1 f1 f1")
def _student(out: Floats, log_nu: Floats, t: Floats) -> None:
    for i in range(len(out)):
        beyond = _beta_tail(math.exp(log_nu[i]) / 2, 0.5, log_nu[i] - 2 * math.log(abs(t[i])), False) - math.log(2.0)
        out[i] = beyond if t[i] < 0 else _other_side(beyond)


@kernel("f1 f1 f1")
def _skew_normal(out: Floats, z: Floats, alpha: Floats) -> None:
    for i in range(len(out)):
        out[i] = _skew_cdf(z[i], alpha[i])


@kernel("f1 f1 f1 f1")
def _von_mises(out: Floats, log_kappa: Floats, start: Floats, length: Floats) -> None:
    for i in range(len(out)):
        kappa, first = math.exp(log_kappa[i]), start[i] % (2 * math.pi)
        out[i] = _arc(kappa, first, first + length[i])[0] - _arc(kappa, 0.0, math.pi)[0] - math.log(2.0)


@kernel("f1 f1 f1 f1")
def _von_mises_mean(out: Floats, log_kappa: Floats, start: Floats, length: Floats) -> None:
    for i in range(len(out)):
        first = start[i] % (2 * math.pi)
        out[i] = _arc(math.exp(log_kappa[i]), first, first + length[i])[1] - first


@kernel("f1 f1 f1 f1 f1")
def _beta_binomial(out: Floats, log_a: Floats, log_b: Floats, last: Floats, trials: Floats) -> None:
    for i in range(len(out)):
        a, b, n = math.exp(log_a[i]), math.exp(log_b[i]), trials[i]
        scale, term, total = _log_rising(b, n) - _log_rising(a + b, n), 1.0, 1.0
        for k in range(int(last[i])):
            term *= (n - k) * (a + k) / ((k + 1) * (b + (n - k - 1)))
            total += term
            if total > 1e100:
                scale, term, total = scale + math.log(total), term / total, 1.0
        out[i] = min(scale + math.log(total), 0.0)


@cache
def _differences(function: NativeKernel, smooth: int) -> Callable[..., list[Any]]:
    """Return the adjoint of an elementwise kernel for its first `smooth` arguments; the rest are data."""

    def adjoint(inputs: Sequence[Array], outputs: Sequence[Array], cotangents: Sequence[Array]) -> list[Any]:
        def moved(position: int, step: float) -> Array:
            return run(function, (0,), [*inputs[:position], inputs[position] + step, *inputs[position + 1 :]])[0]

        return [
            cotangents[0] * (moved(position, STEP) - moved(position, -STEP)) / (2 * STEP) if position < smooth else None
            for position in range(len(inputs))
        ]

    return adjoint


def _apply(function: NativeKernel, smooth: Sequence[Array], data: Sequence[Array] = ()) -> Array:
    xp = ops.namespace(*smooth, *data)
    arrays = xp.broadcast_arrays(*(argument + np.zeros(1) for argument in (*smooth, *data)))
    flat = run(function, (0,), [array.ravel() for array in arrays], _differences(function, len(smooth)))[0]
    return flat if arrays[0].ndim == 1 else flat.reshape(arrays[0].shape)


def log_gamma_tail(log_a: Array, log_x: Array, upper: bool) -> Array:
    """Return the log of the regularised incomplete gamma function, P(a, x) or Q(a, x)."""
    return _apply(_gamma, (log_a, log_x), (upper,))


def log_beta_tail(log_a: Array, log_b: Array, logit_x: Array, upper: bool) -> Array:
    """Return the log of the regularised incomplete beta function I_x(a, b), or of its complement."""
    return _apply(_beta, (log_a, log_b, logit_x), (upper,))


def log_student_cdf(log_nu: Array, t: Array) -> Array:
    return _apply(_student, (log_nu, t))


def log_skew_normal_cdf(z: Array, alpha: Array) -> Array:
    return _apply(_skew_normal, (z, alpha))


def log_von_mises_arc(log_kappa: Array, start: Array, length: Array) -> Array:
    """Return the log probability of an arc, whose start is measured from the mean direction."""
    return _apply(_von_mises, (log_kappa, start), (length,))


def von_mises_arc_mean(log_kappa: Floats, start: Floats, length: Floats) -> Floats:
    """Return the mean distance along an arc."""
    return _apply(_von_mises_mean, (log_kappa, start), (length,))


def log_beta_binomial_cdf(log_a: Array, log_b: Array, y: Array, trials: Array) -> Array:
    return _apply(_beta_binomial, (log_a, log_b), (y, trials))
