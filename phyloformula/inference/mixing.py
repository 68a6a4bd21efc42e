"""R-hat and effective sample sizes, as Vehtari et al. (2021) define them, for many variables at once.

They run at the end of every fit. ArviZ's, which the tests compare them with, go one variable at a time, take
seconds to import, and give no R-hat for a single chain. Arrays here have shape (variables, chains, draws).
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from phyloformula.ops import Floats

LEAST_DRAWS = 8  # in a chain, for each half to have an autocorrelation
BATCH_NUMBERS = 2**17


class Mixing(NamedTuple):
    """One number for each variable; NaN for a constant, or when the chains are too short."""

    rhat: Floats
    bulk: Floats
    tail: Floats


def mixing(chains: Floats) -> Mixing:
    found = np.full((3, len(chains)), np.nan)
    if chains.shape[-1] >= LEAST_DRAWS:
        varying = np.flatnonzero(np.isfinite(chains).all(axis=(1, 2)) & (chains != chains[:, :1, :1]).any(axis=(1, 2)))
        size = max(1, BATCH_NUMBERS // (chains.shape[1] * chains.shape[2]))
        for start in range(0, len(varying), size):
            batch = varying[start : start + size]
            found[:, batch] = _mixing(chains[batch])
    return Mixing(*found)


def frozen_chains(chains: Floats) -> np.ndarray:
    """Return a mask of the chains that did not move, in most variables, by more than rounding or a rare step.

    Rounding noise can give such chains any R-hat. Variables that are constant throughout have no vote.
    """
    if chains.shape[-1] < LEAST_DRAWS or not len(chains):
        return np.zeros(chains.shape[1], bool)
    low, high = chains.min(axis=2), chains.max(axis=2)
    whole = high.max(axis=1, keepdims=True) - low.min(axis=1, keepdims=True)
    is_still = high - low <= np.maximum(1e-12 * np.abs(high), 1e-7 * whole)
    is_still |= (chains[..., 1:] != chains[..., :-1]).mean(axis=2) < 0.02
    votes = is_still[whole[:, 0] > 0]
    return 2 * votes.sum(axis=0) > len(votes) if len(votes) else np.ones(chains.shape[1], bool)


def _mixing(chains: Floats) -> Mixing:
    halves = split(chains)
    scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    low, high = (
        _effective_size((halves <= cut).astype(float))
        for cut in np.quantile(chains, [0.05, 0.95], axis=(1, 2), keepdims=True)
    )
    return Mixing(np.fmax(plain_rhat(scores), plain_rhat(folded)), _effective_size(scores), np.fmin(low, high))


def split(chains: Floats) -> Floats:
    half = chains.shape[-1] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)


def plain_rhat(chains: Floats) -> Floats:
    within, between = chains.var(axis=2, ddof=1).mean(axis=1), chains.mean(axis=2).var(axis=1, ddof=1)
    with np.errstate(all="ignore"):
        return np.sqrt(between / within + 1 - 1 / chains.shape[2])


def _normal_scores(chains: Floats) -> Floats:
    """Replace each draw by the normal quantile of its rank. Ties share their mean rank."""
    flat = chains.reshape(len(chains), -1)
    count, order = flat.shape[1], np.argsort(flat)
    ordered, places = np.take_along_axis(flat, order, 1), np.arange(count)
    is_edge = np.pad(ordered[:, 1:] != ordered[:, :-1], ((0, 0), (1, 1)), constant_values=True)
    first = np.maximum.accumulate(np.where(is_edge[:, :-1], places, 0), axis=1)
    last = np.minimum.accumulate(np.where(is_edge[:, 1:], places, count)[:, ::-1], axis=1)[:, ::-1]
    by_half_rank = special.ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4))
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, by_half_rank[first + last], 1)
    return scores.reshape(chains.shape)


def _effective_size(chains: Floats) -> Floats:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    _, number, length = chains.shape
    means = chains.mean(axis=2, keepdims=True)
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(chains - means, padded)
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), padded)[:, :length] / length
    total = covariance[:, :1] + means.var(axis=1, ddof=1)
    with np.errstate(all="ignore"):
        correlation = 1 - (covariance[:, :1] * length / (length - 1) - covariance) / total
    correlation[:, 0] = 1
    even = correlation[:, : length - 2 : 2]
    pairs = even + correlation[:, 1 : length - 1 : 2]
    is_summed = np.logical_and.accumulate(pairs > 0, axis=1)
    is_summed[:, -1] = False
    rest = np.take_along_axis(even, is_summed.sum(axis=1, keepdims=True), 1)[:, 0].clip(0)
    time = 2 * np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=is_summed) - 1 + rest
    size = number * length / np.maximum(time, 1 / np.log10(number * length))
    return np.where(total[:, 0] > 0, size, np.nan)
