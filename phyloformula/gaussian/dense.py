"""Factors and inverses of dense covariance matrices, singular ones included."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack

from phyloformula.ops import Floats, Indices

# The least eigenvalue that a matrix of correlations is given, so that a singular one has an inverse.
LEAST_EIGENVALUE = 1e-8


class Spectrum(NamedTuple):
    """`basis @ basis.T` is a covariance, and `basis.T @ diag(weights) @ basis` is `diag(eigenvalues)`."""

    basis: Floats
    eigenvalues: Floats


def _correlations(matrix: Floats) -> tuple[Floats, Floats]:
    scale = np.sqrt(np.diag(matrix).clip(0))
    divisor = np.where(scale > 0, scale, 1)
    return matrix / divisor / divisor[:, None], scale


def _positive_part(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues that are more than round-off, and their vectors. The matrix is overwritten."""
    eigenvalues, vectors = eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    first = np.searchsorted(eigenvalues, len(matrix) * np.finfo(float).eps * eigenvalues[-1], side="right")
    return eigenvalues[first:], vectors[:, first:]


def square_root(matrix: Floats) -> Floats:
    """Return `F` with `F @ F.T == matrix`, and as many columns as the matrix has rank."""
    correlations, scale = _correlations(matrix)
    eigenvalues, vectors = _positive_part(correlations)
    return scale[:, None] * vectors * np.sqrt(eigenvalues)


def spectrum(matrix: Floats, weights: Floats) -> Spectrum:
    """Return a square root of a covariance that also diagonalises the precisions `weights`. See `Spectrum`."""
    if weights.min() > 1e-8 * weights.max():
        root = np.sqrt(weights)
        eigenvalues, vectors = _positive_part(matrix * root * root[:, None])
        return Spectrum(vectors * np.sqrt(eigenvalues) / root[:, None], eigenvalues)
    root = square_root(matrix)
    eigenvalues, vectors = np.linalg.eigh(root.T * weights @ root)
    return Spectrum(root @ vectors, eigenvalues.clip(0))


def semidefinite_cholesky(matrix: Floats) -> Floats:
    """Return a lower-triangular factor, also of a singular matrix such as zero-length sisters give."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        triangle = np.linalg.qr(square_root(matrix).T, mode="r").T
        return np.pad(triangle * np.where(np.diag(triangle) < 0, -1, 1), ((0, 0), (0, len(matrix) - triangle.shape[1])))


def semidefinite_root(matrix: Floats) -> Floats:
    """Return a square `F` with `F @ F.T == matrix`, also where round-off has left the matrix slightly indefinite."""
    with suppress(np.linalg.LinAlgError):
        return np.linalg.cholesky(matrix)
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(eigenvalues.clip(0))


def whitening(correlations: Floats) -> Floats:
    """Return `W` such that `W.T @ W` is the inverse of a matrix of correlations, or its pseudoinverse."""
    with suppress(np.linalg.LinAlgError):
        found = lapack.dtrtri(np.linalg.cholesky(correlations), lower=True)[0]
        if np.abs(found).max() < LEAST_EIGENVALUE**-0.5:
            return found
    eigenvalues, vectors = _positive_part(correlations.copy())
    return (vectors / np.sqrt(eigenvalues)).T


def inverse(matrix: Floats) -> tuple[Floats, float]:
    """Return the inverse of a covariance, and the inverse's log determinant. A singular one is widened a little."""
    correlations, scale = _correlations(matrix)
    scale = np.where(scale > 0, scale, scale.max() or 1.0)
    log_scale = 2 * np.log(scale).sum()
    with suppress(np.linalg.LinAlgError):
        factor = np.linalg.cholesky(correlations)
        lower = np.tril(lapack.dpotri(factor, lower=True)[0])
        if np.diag(lower).max() < 1 / LEAST_EIGENVALUE:
            log_determinant = -2 * np.log(np.diag(factor)).sum() - log_scale
            return (lower + np.tril(lower, -1).T) / scale / scale[:, None], log_determinant
    eigenvalues, vectors = np.linalg.eigh(correlations)
    eigenvalues = eigenvalues.clip(LEAST_EIGENVALUE)
    return (vectors / eigenvalues) @ vectors.T / scale / scale[:, None], -np.log(eigenvalues).sum() - log_scale


def groups_of(codes: Indices) -> list[Indices]:
    """Return the positions that have each code."""
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def independent_sets(matrix: Any) -> list[Indices]:
    """Return the rows of each block, of a symmetric matrix that is block diagonal in some order."""
    from scipy.sparse.csgraph import connected_components

    if isinstance(matrix, np.ndarray) and matrix[0].all():
        return [np.arange(len(matrix))]
    return groups_of(connected_components(matrix != 0, directed=False)[1])


def lower_triangle(sets: Sequence[Indices], blocks: Sequence[Floats]) -> tuple[Indices, Indices, Floats]:
    """Return the rows, columns and entries of one half of a block-diagonal matrix."""
    rows, columns, entries = [], [], []
    for own, block in zip(sets, blocks, strict=True):
        i, j = np.nonzero(np.tri(len(own), dtype=bool))
        rows.append(own[i])
        columns.append(own[j])
        entries.append(block[i, j])
    return np.concatenate(rows), np.concatenate(columns), np.concatenate(entries)


def dense_conditional(matrix: Floats, known: int) -> tuple[Floats, Floats]:
    """Return `W` and `F` such that the levels after the first `known` are `W @ known values + F @ noise`.

    The matrix may be singular. `F` is square.
    """
    scale = np.sqrt(np.diag(matrix).clip(0))
    scale = np.where(scale > 0, scale, 1)
    unit = matrix / scale / scale[:, None]
    whiten = whitening(unit[:known, :known])
    shared = unit[known:, :known] @ whiten.T
    left = semidefinite_root(unit[known:, known:] - shared @ shared.T)
    return scale[known:, None] * (shared @ whiten) / scale[:known], scale[known:, None] * left
