"""Learns the change of variables again from an attempt's draws, which know the posterior better than any mode does."""

import numpy as np

from phyloformula.inference.pilot.reparametrisation import REACH, Warp
from phyloformula.inference.pilot.search import symmetric_root
from phyloformula.inference.pilot.shape import MOST_SCALES, STRONGEST_BEND, STRONGEST_GROWTH
from phyloformula.inference.pilot.whitening import Mode, Whitening
from phyloformula.ops import Floats

WIDTH = 1.2  # of a bend, in standard deviations
SLIGHT_GROWTH = 0.08  # a slope that chance could give


def relearned_whitening(mode: Mode, heads: Floats) -> Whitening:
    """`heads` has a row for each draw of the first coordinates of the position, which include all parameters."""
    (target, old), size = mode, heads.shape[1]
    is_bounded = np.pad(target.is_bounded[: target.parameters], (0, size - target.parameters))
    low, centre, high = np.quantile(heads, [0.023, 0.5, 0.977], axis=0)
    width = WIDTH * (high - low) / 4
    # This takes two standard deviations on either side to the two quantiles.
    skew = (2 * centre - low - high) / (high - low) * 2 / (np.hypot(2, WIDTH) - WIDTH)
    correlations = np.corrcoef(heads.T).reshape(size, size)
    # Bending a coordinate that the others all but determine would curve a narrow ridge.
    most = np.minimum(STRONGEST_BEND, 2 * np.diag(np.linalg.pinv(correlations, hermitian=True)) ** -0.5)
    bend = skew.clip(-most, most) * is_bounded
    moves = _unbent(heads - centre, bend, width)
    matrix = _covariance_root(moves, old)
    white = np.linalg.solve(matrix, moves.T).T
    scales = np.flatnonzero(is_bounded)[:MOST_SCALES]
    growth = _growth(white, white[:, scales]) * ~is_bounded[:, None]
    return Whitening(np.concatenate([centre, old.centre[size:]]), old.scale, matrix, Warp(scales, growth, bend, width))


def _unbent(bent: Floats, bend: Floats, width: Floats) -> Floats:
    """Solve `bent = t - bend * (hypot(t, width) - width)` for `t`."""
    shifted = bent - bend * width
    return (shifted + bend * np.sqrt(shifted**2 + (1 - bend**2) * width**2)) / (1 - bend**2)


def _covariance_root(moves: Floats, old: Whitening) -> Floats:
    """Shrink the correlations that the old whitening left, since successive draws tell little of so many."""
    count, size = moves.shape
    before = old.matrix if len(old.matrix) == size else np.diag(old.deviations[:size])
    covariance = np.cov(np.linalg.solve(before, moves.T)).reshape(size, size)
    weight = size / (size + count / 4)
    return symmetric_root(
        before @ np.linalg.cholesky((1 - weight) * covariance + weight * np.diag(np.diag(covariance)))
    )


def _growth(white: Floats, scales: Floats) -> Floats:
    """Regress the logarithm of each coordinate's size on the scales."""
    levels = np.column_stack([scales / np.sqrt(1 + (scales / REACH) ** 2), np.ones(len(white))])
    slopes = np.linalg.lstsq(levels, np.log(np.abs(white) + 0.05))[0][:-1].T
    # The warp levels off upwards, which a steeper growth makes up for.
    return (1.6 * slopes * (np.abs(slopes) > SLIGHT_GROWTH)).clip(-STRONGEST_GROWTH, STRONGEST_GROWTH)
