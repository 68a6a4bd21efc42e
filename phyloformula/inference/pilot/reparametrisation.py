"""The map from what NUTS moves to the model's position, in machine code: a whitening, warped around its scales."""

import math
from typing import NamedTuple

from phyloformula.native.kernel import helper, kernel
from phyloformula.ops import Floats, Indices

REACH = 4.0  # standard deviations of a scale, beyond which widths hardly follow it any further


class Warp(NamedTuple):
    """Straightens the two shapes at which NUTS would diverge. It covers the parameters, which come first.

    An intercept is known better where `sd` is small, which makes a funnel. So before the whitening, `u[i]` is
    multiplied by a factor that follows `exp(growth[i] @ tempered(u[scales]))` downwards. Upwards it levels off, as a
    prior makes the true width do. The `scales` themselves do not grow.

    The logarithm of a scale that may be zero has a long tail below and a wall above. So after the whitening, a move
    `t` becomes `t - bend * (hypot(t, width) - width)`, with `bend` between -1 and 1.
    """

    scales: Indices
    growth: Floats
    bend: Floats
    width: Floats


@helper
def tempered(u: float) -> float:
    return u / math.sqrt(1 + (u / REACH) ** 2)


@kernel("f1 f1 f2 f1 f1 f2 i1 f2 f1 f1")
def forward(
    position: Floats, u: Floats, work: Floats,
    centre: Floats, scale: Floats, matrix: Floats, scales: Indices, growth: Floats, bend: Floats, width: Floats,
) -> None:  # fmt: skip
    """Fill `position`, and leave in the rows of `work` the factors of growth, the grown `u`, and the moves."""
    for i in range(len(matrix)):
        work[0, i], work[1, i] = 0.0, u[i]
    for j in range(len(scales)):
        level = tempered(u[scales[j]])
        for i in range(len(growth)):
            work[0, i] += growth[i, j] * level
    for i in range(len(growth)):
        work[0, i] = math.sqrt(2 / (1 + math.exp(-2 * work[0, i])))
        work[1, i] *= work[0, i]
    for i in range(len(matrix)):
        move = 0.0
        for j in range(len(matrix)):
            move += matrix[i, j] * work[1, j]
        work[2, i], position[i] = move, centre[i] + move
    for i in range(len(bend)):
        position[i] -= bend[i] * (math.sqrt(work[2, i] ** 2 + width[i] ** 2) - width[i])
    rest, rest_u, centre, scale = position[len(matrix) :], u[len(matrix) :], centre[len(matrix) :], scale[len(matrix) :]
    for i in range(len(rest)):
        rest[i] = centre[i] + scale[i] * rest_u[i]


@kernel("f1 f1 f1 f2 f1 f1 f2 i1 f2 f1 f1")
def backward(
    gradient: Floats, u: Floats, result: Floats, work: Floats,
    _centre: Floats, scale: Floats, matrix: Floats, scales: Indices, growth: Floats, bend: Floats, width: Floats,
) -> None:  # fmt: skip
    """From the model's density and gradient in `result`, give the gradient in `u`, and put its density in `result[0]`.

    That is NaN if the gradient is not finite.
    """
    for i in range(len(bend)):
        radius = math.sqrt(work[2, i] ** 2 + width[i] ** 2)
        stretch = 1 - bend[i] * work[2, i] / radius
        result[0] += math.log(stretch * work[0, i])
        result[1 + i] = result[1 + i] * stretch - bend[i] * (width[i] / radius) ** 2 / (radius * stretch)
    for j in range(len(matrix)):
        gradient[j] = 0.0
    for i in range(len(matrix)):
        slope = result[1 + i]
        for j in range(len(matrix)):
            gradient[j] += matrix[i, j] * slope
    for j in range(len(scales)):
        pull, damping = 0.0, 1 + (u[scales[j]] / REACH) ** 2
        for i in range(len(growth)):
            pull += (gradient[i] * work[1, i] + 1) * (1 - work[0, i] ** 2 / 2) * growth[i, j]
        gradient[scales[j]] += pull / (damping * math.sqrt(damping))
    for i in range(len(growth)):
        gradient[i] *= work[0, i]
    rest, slopes, scale = gradient[len(matrix) :], result[1 + len(matrix) :], scale[len(matrix) :]
    for i in range(len(rest)):
        rest[i] = slopes[i] * scale[i]
    total = 0.0
    for i in range(len(gradient)):
        total += gradient[i]
    result[0] = result[0] if math.isfinite(total) else math.nan
