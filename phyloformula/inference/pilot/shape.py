"""Measures how a posterior departs from a normal one, by looking to either side along each bounded parameter."""

import numpy as np

from phyloformula.inference.pilot.ascent import ascend
from phyloformula.inference.pilot.reparametrisation import Warp, tempered
from phyloformula.inference.pilot.search import Search
from phyloformula.ops import Floats

PROBE = 2.0  # how far to look, in posterior standard deviations
MOST_SCALES = 12
MOST_GROWING = 30
STRONGEST_BEND = 0.72
STRONGEST_GROWTH = 0.6


def measure_warp(search: Search) -> Warp:
    """`search` must be at the top, with a dense whitening."""
    size, matrix = search.target.parameters, search.whitening.matrix
    deviations, is_bounded = np.linalg.norm(matrix, axis=1), search.target.is_bounded[:size]
    scales, axes = np.flatnonzero(is_bounded)[:MOST_SCALES], np.eye(size, search.size)
    skew, growth = np.zeros(size), np.zeros((size, len(scales)))
    for j, scale in enumerate(scales):
        skew[scale] = _skew(search, np.pad(matrix[scale] / deviations[scale], (0, search.size - len(matrix))))
        for i in np.flatnonzero(~is_bounded)[:MOST_GROWING]:
            below, above = (_curvature(search, side * axes[scale], axes[i]) for side in (-PROBE, PROBE))
            # A quarter would match both probes, were it not for the levelling off.
            growth[i, j] = 3 / 8 * np.log(below / above) / tempered(PROBE)
    # Bending a coordinate that the others all but determine would curve a narrow ridge.
    freedom = 1 / np.linalg.norm(np.linalg.inv(matrix / deviations[:, None]), axis=0)[:size]
    most = np.minimum(STRONGEST_BEND, 2 * freedom)
    growth = np.nan_to_num(growth).clip(-STRONGEST_GROWTH, STRONGEST_GROWTH)
    return Warp(scales, growth, (1.6 * skew).clip(-most, most), 1.2 * deviations[:size])


def _skew(search: Search, axis: Floats) -> float:
    """Return a number between -1 and 1, positive if the density falls faster along `axis` than against it."""
    falls = search.height - np.array([_highest(search, side * axis) for side in (-PROBE, PROBE)])
    below, above = np.sqrt(falls.clip(0.05, 50))
    return (above - below) / (above + below)


def _highest(search: Search, start: Floats) -> float:
    """Return the highest density on the plane through `start` that is at right angles to it."""

    def within(u: Floats) -> tuple[float, Floats]:
        value, slope = search.density(start + u)
        return value, slope - start * (slope @ start) / (start @ start)

    return within(ascend(within, search.size, reach=10, flat=0.3))[0]


def _curvature(search: Search, at: Floats, axis: Floats) -> float:
    return (search.density(at - axis / 2)[1] - search.density(at + axis / 2)[1]) @ axis
