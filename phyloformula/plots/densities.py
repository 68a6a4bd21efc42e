"""Density curves of draws, and the range in which they are worth seeing."""

import numpy as np

from phyloformula.ops import Floats

BINS = 1024
POINTS = 256
REACH = 4  # bandwidths beyond which a kernel adds nothing


def bulk(values: Floats, tail: float = 0.002) -> tuple[float, float]:
    """Return a range with all but the far tails, which would squeeze the rest into a line."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [tail, 1 - tail]) if finite.size else (0, 0)
    return (low, high) if high > low else (low - 0.5, high + 0.5)


def padded(low: float, high: float, share: float = 0.05) -> tuple[float, float]:
    margin = share * (high - low) or 0.5
    return low - margin, high + margin


def density(values: Floats, grid: Floats, bounds: tuple[float, float] | None = None, adjust: float = 1) -> Floats:
    """Return a Gaussian kernel estimate with Silverman's bandwidth, reflected at the bounds and 0 beyond them.

    The bounds are by default the extreme values. Values off the grid keep their share of the mass.
    """
    from scipy.ndimage import gaussian_filter1d  # slow to import, and every model loads this file

    finite = values[np.isfinite(values)]
    if not finite.size:
        return np.zeros(len(grid))
    with np.errstate(over="ignore"):
        spread = min(finite.std(), np.ptp(np.quantile(finite, [0.25, 0.75])) / 1.34 or np.inf)
    width = max(adjust * 0.9 * spread * len(finite) ** -0.2, np.ptp(grid) / POINTS)
    lb, ub = bounds or (finite.min(), finite.max())
    low, high = max(lb, grid[0] - REACH * width), min(ub, grid[-1] + REACH * width)
    if not 0 < high - low < np.inf:
        return np.zeros(len(grid))
    counts, edges = np.histogram(finite, BINS, (low, high))
    step = edges[1] - edges[0]
    smooth = gaussian_filter1d(counts / (step * len(values)), min(width / step, BINS), mode="reflect")
    return np.interp(grid, edges[:-1] + step / 2, smooth) * ((grid >= lb) & (grid <= ub))


def curve(values: Floats) -> tuple[Floats, Floats]:
    grid = np.linspace(*bulk(values), POINTS)
    return grid, density(values, grid)
