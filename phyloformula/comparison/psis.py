"""Pareto-smoothed importance sampling for many rows at once.

Vehtari, Simpson, Gelman, Yao & Gabry (2024), with the fit of Zhang & Stephens (2009). The numbers are ArviZ's, which
takes one row at a time and so needs longer than the fit on a large tree.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from phyloformula.ops import Floats
from phyloformula.posterior.threads import in_threads

FEWEST_DRAWS = 25
# Terms of a sum of logarithms are multiplied in runs of this length, which saves most of the logarithms.
RUN = 8
CACHED_NUMBERS = 2**18
MANY_ROWS = 2**17


class Smoothed(NamedTuple):
    elpd: Floats
    pareto_k: Floats
    lppd: Floats


def good_k(draws: int) -> float:
    return min(1 - 1 / float(np.log10(draws)), 0.7)


def log_mean_exp(logs: Floats) -> Floats:
    """Return the log of the mean of the exponentials, along the first axis."""
    return special.logsumexp(logs, axis=0) - np.log(len(logs))


class _Tails:
    """What smoothing needs of each row: its least log densities, whose weights are largest, and two sums."""

    def __init__(self, rows: int, length: int) -> None:
        # The tail and its cutoff, in no order. Single precision is far finer than the Monte Carlo error.
        self.least = np.empty((rows, length + 1), np.float32 if rows > MANY_ROWS else float)
        self.filled = 0  # how many columns of `least` are in use
        self.log_other_weights, self.log_densities = np.full((2, rows), -np.inf)

    def add(self, batch: Floats) -> None:
        in_threads(partial(self._add, batch), _row_slices(len(self.least), len(batch) + self.filled))
        self.filled = min(self.filled + len(batch), self.least.shape[1])

    def _add(self, batch: Floats, rows: slice) -> None:
        width, own = self.least.shape[1], np.array(batch[:, rows].T, order="C")
        logs = np.concatenate([self.least[rows, : self.filled], own], axis=1)
        with np.errstate(all="ignore"):
            self.log_densities[rows] = np.logaddexp(self.log_densities[rows], _log_sum_exp(own))
            if logs.shape[1] > width:
                logs.partition(width - 1, axis=1)
                others = _log_sum_exp(np.negative(logs[:, width:]))
                self.log_other_weights[rows] = np.logaddexp(self.log_other_weights[rows], others)
            self.least[rows, : logs.shape[1]] = logs[:, :width]


def _row_slices(rows: int, width: int) -> list[slice]:
    size = max(1, CACHED_NUMBERS // width)
    return [slice(start, start + size) for start in range(0, rows, size)]


def _log_sum_exp(logs: Floats) -> Floats:
    """Return SciPy's `logsumexp` along the last axis, but overwriting `logs` where that makes several copies."""
    largest = np.nan_to_num(logs.max(axis=1), posinf=0, neginf=0)
    logs -= largest[:, None]
    return largest + np.log(np.exp(logs, out=logs).sum(axis=1))


def smooth(batches: Iterable[Floats], draws: int) -> Smoothed:
    """Return leave-one-out estimates from log densities, in batches of shape (some of the draws, rows).

    A row with an undefined density has an undefined `lppd`.
    """
    tails = None
    for batch in batches:
        tails = tails or _Tails(batch.shape[1], int(3 * np.sqrt(draws)) if draws > 225 else draws // 5)
        tails.add(batch)
        del batch  # or it would be held while the next is made
    assert tails is not None
    pieces = in_threads(partial(_smooth_tails, tails, draws), _row_slices(len(tails.least), draws))
    return Smoothed(*np.concatenate(pieces, axis=1))


def _smooth_tails(tails: _Tails, draws: int, rows: slice) -> Smoothed:
    logs = np.sort(tails.least[rows], axis=1)[:, ::-1].astype(float)
    length, least, lppd = logs.shape[1] - 1, logs[:, -1:], tails.log_densities[rows] - np.log(draws)
    with np.errstate(all="ignore"):
        weights = np.exp(least - logs)
        cutoff, tail = weights[:, :1], weights[:, 1:]
        untouched = cutoff[:, 0] + np.exp(least[:, 0] + tails.log_other_weights[rows])
        k, sigma = _fit_pareto(tail - cutoff)
        quantiles = cutoff + sigma * np.expm1(-k * np.log1p(-np.arange(0.5, length) / length)) / k
        smoothed = np.where(np.isfinite(quantiles), np.minimum(quantiles, 1), tail)
        # A draw's raw weight times its density is the same for all draws.
        share = draws - length + np.where(tail > 0, smoothed / tail, 1).sum(axis=1)
        elpd = least[:, 0] + np.log(share / (untouched + smoothed.sum(axis=1)))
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
