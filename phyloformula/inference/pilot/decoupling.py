"""Finds the few directions in which the noise of trailing fields is far from standard normal.

They are the extreme eigenvectors of the density's curvature, by the block Lanczos method on differences of gradients.
"""

from collections.abc import Callable

import numpy as np

from phyloformula.inference.coupling import Coupling
from phyloformula.inference.pilot.search import Search
from phyloformula.ops import Floats

BLOCK, ROUNDS = 6, 25  # of the Lanczos method
MOST_DIRECTIONS = 60
TOLERATED = 1.4  # how many times beyond the bulk of the variances one may lie, and be left alone
MOST_FOLLOWED = 60  # parameters
KEPT_SHARE = 0.999  # of each direction's squared length, which the support must cover
WELL_KNOWN = 0.1  # the standard deviation of a log scale
STEP = 1e-2


def decouple(search: Search) -> None:
    """Give the search's target the coupling that suits its centre."""
    target, first = search.target, search.target.parameters
    target.set_coupling(None)
    slopes = search.density(np.zeros(search.size))[1]
    scale = search.whitening.scale[first : search.size]

    def curvature(direction: Floats) -> Floats:
        """Return the noise's part of the product of the curvature and a unit vector."""
        return (slopes - search.density(STEP * direction)[1])[first:] / STEP

    def of_noise(directions: Floats) -> Floats:
        return np.array([curvature(np.pad(direction, (first, 0))) for direction in directions])

    pulls = np.array([curvature(axis) for axis in np.eye(min(first, MOST_FOLLOWED), search.size)])
    if not (np.isfinite(pulls).all() and (scale == 1).all()):
        return
    basis, products = _krylov_space(
        of_noise, np.vstack([pulls, np.random.default_rng(0).standard_normal((BLOCK, len(scale)))])
    )
    if not np.isfinite(products).all():
        return
    projected = basis @ products.T
    eigenvalues, rotation = np.linalg.eigh((projected + projected.T) / 2)
    eigenvalues, vectors = np.abs(eigenvalues).clip(1e-5), rotation.T @ basis
    moves = np.array([search.whitening.step(axis)[:first] for axis in np.eye(len(pulls), search.size)])
    response = np.linalg.pinv(moves) @ (-(pulls @ vectors.T / eigenvalues) @ vectors)
    # The logarithm of an sd that may be zero falls without end, and the noise does not follow it there.
    response[target.is_bounded[:first] & (search.whitening.deviations[:first] > WELL_KNOWN)] = 0
    worst = _outliers(eigenvalues, len(scale))
    support = _support(np.vstack([vectors[worst], moves @ response]))
    # Cut down to the support, the directions are made orthogonal again, and their curvature is measured afresh.
    kept = np.zeros((min(len(worst), len(support)), len(scale)))
    kept[:, support] = np.linalg.qr(vectors[worst][:, support].T)[0].T
    projected = kept @ of_noise(kept).reshape(kept.shape).T
    if not np.isfinite(projected).all():
        return
    eigenvalues, rotation = np.linalg.eigh((projected + projected.T) / 2)
    arrays = response[:, support], rotation.T @ kept[:, support], np.abs(eigenvalues).clip(1e-5) ** -0.5 - 1
    target.set_coupling(Coupling(search.whitening.centre.copy(), first + support, *map(np.ascontiguousarray, arrays)))


def _outliers(eigenvalues: Floats, dimensions: int) -> np.ndarray:
    """Choose those that stand out at either end. Mending some of many alike would leave the condition as it is."""
    ratios, rank = np.log(eigenvalues), min(MOST_DIRECTIONS // 2, len(eigenvalues) // 5)
    low, high = np.sort(ratios)[[rank, -1 - rank]] if len(eigenvalues) < dimensions else (0, 0)
    return np.flatnonzero((ratios < min(low, 0) - np.log(TOLERATED)) | (ratios > max(high, 0) + np.log(TOLERATED)))


def _krylov_space(multiply: Callable[[Floats], Floats], start: Floats) -> tuple[Floats, Floats]:
    """Return orthonormal rows that span the start and its products with powers of a matrix, and their products."""
    basis = products = np.zeros((0, start.shape[1]))
    block = start
    for _ in range(max(6, BLOCK * ROUNDS // len(start))):
        # At unit length, what is left after the projection can be told from round-off.
        block = block / np.linalg.norm(block, axis=1, keepdims=True).clip(1e-300)
        for _ in range(2):
            block = block - block @ basis.T @ basis
        lengths, rotation = np.linalg.eigh(block @ block.T)
        is_new = lengths > 1e-8
        if not is_new.any():
            break
        block = rotation[:, is_new].T @ block / np.sqrt(lengths[is_new, None])
        basis, products = np.vstack([basis, block]), np.vstack([products, block := multiply(block)])
        if not np.isfinite(block).all():
            break
    return basis, products


def _support(directions: Floats) -> np.ndarray:
    """Return the coordinates that hold nearly all of each direction."""
    squares = directions**2
    shares = (squares / squares.sum(axis=1, keepdims=True).clip(1e-300)).sum(axis=0)
    order = np.argsort(shares)
    return np.sort(order[np.cumsum(shares[order]) > (1 - KEPT_SHARE) * len(directions)])
