"""Gaussian approximations of rows: the mean slope and curvature of each log-likelihood around its predictor.

By Stein's lemma, Gauss-Hermite quadrature gives both from values alone, also at a kink.
"""

import numpy as np

from phyloformula.ops import Floats


class Parabolas:
    def __init__(self, points: int) -> None:
        """`points` is odd."""
        self.nodes, weights = np.polynomial.hermite_e.hermegauss(points)
        self._slope = weights / weights.sum() * self.nodes
        self._curvature = weights / weights.sum() * (1 - self.nodes**2)

    def fit(self, densities: Floats, centre: Floats, width: Floats) -> tuple[Floats, Floats]:
        """Return each row's precision and information. Upward curvature counts as none.

        The first axis of `densities` has the log-likelihoods at `centre + width * nodes`.
        """
        changes = densities - densities[len(self.nodes) // 2]
        precision = (np.tensordot(self._curvature, changes, 1) / width**2).clip(0)
        slope = np.tensordot(self._slope, changes, 1) / width
        is_usable = np.isfinite(precision) & np.isfinite(slope)
        return np.where(is_usable, precision, 0), np.where(is_usable, slope + precision * centre, 0)
