"""Pareto-smoothed importance sampling for many rows at once.

Vehtari, Simpson, Gelman, Yao & Gabry (2024), with the fit of Zhang & Stephens (2009). The numbers are ArviZ's, which
takes one row at a time and so needs longer than the fit on a large tree.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from phyloformula.ops import Floats

FEWEST_DRAWS = 25
# Terms of a sum of logarithms are multiplied in runs of this length, which saves most of the logarithms.
RUN = 8


class Smoothed(NamedTuple):
    elpd: Floats
    pareto_k: Floats
    lppd: Floats


def good_k(draws: int) -> float:
    return min(1 - 1 / float(np.log10(draws)), 0.7)


def log_mean_exp(logs: Floats) -> Floats:
    """Along the first axis."""
    return special.logsumexp(logs, axis=0) - np.log(len(logs))


def smooth(log_densities: Floats) -> Smoothed:
    """Return leave-one-out estimates from log densities of shape (draws, rows)."""
    draws = len(log_densities)
    length = int(3 * np.sqrt(draws)) if draws > 225 else draws // 5
    logs = np.array(log_densities.T, order="C")
    with np.errstate(all="ignore"):
        least = logs.min(axis=1, keepdims=True)
        weights = np.exp(np.subtract(least, logs, out=logs), out=logs)
        lppd = least[:, 0] + np.log(np.mean(1 / weights, axis=1))
        if (overflows := ~np.isfinite(lppd)).any():
            lppd[overflows] = log_mean_exp(log_densities[:, overflows])
        weights.partition(draws - length - 1, axis=1)
        cutoff, tail = weights[:, -length - 1, None], np.sort(weights[:, -length:], axis=1)
        k, sigma = _fit_pareto(tail - cutoff)
        quantiles = cutoff + sigma * np.expm1(-k * np.log1p(-np.arange(0.5, length) / length)) / k
        smoothed = np.where(np.isfinite(quantiles), np.minimum(quantiles, 1), tail)
        # A draw's raw weight times its density is the same for all draws.
        share = draws - length + np.where(tail > 0, smoothed / tail, 1).sum(axis=1)
        elpd = least[:, 0] + np.log(share / (weights[:, :-length].sum(axis=1) + smoothed.sum(axis=1)))
    # Equal weights have no tail to fit, and need none; weights that underflow have the worst.
    is_flat = tail[:, 0] > 0.999
    k = np.where(is_flat & ~np.isfinite(k[:, 0]), 0, np.where(np.isnan(k[:, 0]), np.inf, k[:, 0]))
    return Smoothed(np.where(np.isneginf(least[:, 0]), -np.inf, elpd), k, lppd)


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Return the shape and scale, each (rows, 1), of the generalised Pareto distribution for sorted rows."""
    length = excess.shape[1]
    size = 30 + int(np.sqrt(length))
    quartile = excess[:, int(length / 4 - 0.5), None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / (3 * quartile)
    shapes = _mean_log(grid, excess)
    profile = length * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    b = (grid * weights).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    k = np.log1p(-b * excess).mean(axis=1, keepdims=True)
    return np.where(quartile > excess[:, :1], (length * k + 5) / (length + 10), np.nan), -k / b


def _mean_log(grid: Floats, excess: Floats) -> Floats:
    """Return the mean of `log(1 - b * excess)` for each `b` in each row of the grid."""
    runs = np.pad(excess, ((0, 0), (0, -excess.shape[1] % RUN))).reshape(len(excess), RUN, -1)
    product = np.ones((*grid.shape, runs.shape[2]))
    for position in range(RUN):
        product *= 1 - grid[:, :, None] * runs[:, None, position]
    total = np.log(product).sum(axis=2)
    if (overflows := np.isinf(total).any(axis=1)).any():
        total[overflows] = np.log1p(-grid[overflows, :, None] * excess[overflows, None]).sum(axis=2)
    return total / excess.shape[1]
