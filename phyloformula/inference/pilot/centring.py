"""Measures how well the data know each shrunk coefficient, which sets how far it is centred."""

import numpy as np

from phyloformula.inference.pilot.whitening import Mode, Whitening

RESOLVED = 1e-6  # of the prior's curvature; less than this may be round-off


def recentred(mode: Mode) -> Mode:
    """Return the same place, in variables where each shrunk coefficient has a curvature of 1 given the rest."""
    target, whitening = mode
    if not target.centrings:
        return mode
    new_target, centre, scale = target.copy(), whitening.centre.copy(), whitening.scale.copy()
    values, slopes = target.values(centre), target.density(centre)[1].copy()

    def curvature(coordinate: int) -> float:
        step, moved = whitening.scale[coordinate] / 10, whitening.centre.copy()
        moved[coordinate] += step
        return (slopes[coordinate] - target.density(moved)[1][coordinate]) / step

    for centring, coordinates in target.centrings:
        variances, old = values[centring.scales] ** 2, target.data(centring.precisions)
        gains = np.array([curvature(coordinate) for coordinate in coordinates]) * (1 + variances * old) - 1
        new = np.where(np.isfinite(gains) & (gains > RESOLVED), gains / variances, old)
        new_target.data(centring.precisions)[:] = new
        centre[coordinates] *= np.sqrt((1 + variances * new) / (1 + variances * old))
        scale[coordinates] = 1
    return Mode(new_target, Whitening(centre, scale))
