"""Factors of dense covariance matrices, singular ones included."""

import numpy as np

from phyloformula.ops import Floats


def square_root(matrix: Floats) -> Floats:
    """Return `F` with `F @ F.T == matrix`, and as many columns as the matrix has rank."""
    scale = np.sqrt(np.diag(matrix).clip(0))
    divisor = np.where(scale > 0, scale, 1)
    eigenvalues, vectors = np.linalg.eigh(matrix / np.outer(divisor, divisor))
    kept = eigenvalues > len(matrix) * np.finfo(float).eps * eigenvalues[-1]
    return scale[:, None] * vectors[:, kept] * np.sqrt(eigenvalues[kept])


def semidefinite_cholesky(matrix: Floats) -> Floats:
    """Return a lower-triangular factor, also of a singular matrix such as zero-length sisters give."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        triangle = np.linalg.qr(square_root(matrix).T, mode="r").T
        return np.pad(triangle * np.where(np.diag(triangle) < 0, -1, 1), ((0, 0), (0, len(matrix) - triangle.shape[1])))
