"""Detects separation (Konis 2007): looks for a direction `d`, not zero, with `level @ d = 0` and `rising @ d >= 0`."""

from typing import Any

import numpy as np

from phyloformula.ops import Floats

# For columns of unit size. Exact dependence survives a CSV file at about 1e-15, and year^3 beside year^2 is 1e-6.
COLLINEAR = 1e-9
SLACK = 1e-7


def null_space(rows: Floats) -> Floats:
    """Return orthonormal columns that span the directions which no row sees."""
    size = rows.shape[1]
    if not len(rows) or not size:
        return np.eye(size)
    # Cross-products lose half the digits, but settle the usual case many times sooner.
    if np.linalg.eigvalsh(rows.T @ rows)[0] > 1e-8 * len(rows):
        return np.zeros((size, 0))
    _, values, vectors = np.linalg.svd(np.linalg.qr(rows, mode="r"))
    return vectors[(values > COLLINEAR * np.sqrt(len(rows))).sum() :].T


def find_direction(level: Floats, rising: Floats) -> Floats | None:
    basis = null_space(level)
    if not basis.shape[1]:
        return None
    rising = rising @ basis
    unseen = null_space(rising)
    found = unseen[:, 0] if unseen.shape[1] else _rising_direction(rising)
    return None if found is None else basis @ found


def find_sparse_direction(rising: Any) -> Floats | None:
    """Like `find_direction` for many sparse rows: solve for a few, and add those that the answer violates."""
    count, size = rising.shape
    batch = 100 + 10 * size
    active = np.random.default_rng(0).choice(count, min(count, batch), replace=False)
    while (direction := find_direction(np.zeros((0, size)), rising[active].toarray())) is not None:
        margins = rising @ direction / np.abs(direction).max()
        violated = np.setdiff1d(np.flatnonzero(margins < -COLLINEAR), active)
        if not len(violated):
            return direction
        active = np.concatenate([active, violated[np.argsort(margins[violated])[:batch]]])
    return None


def _rising_direction(rows: Floats) -> Floats | None:
    """Solve Konis's (2007) linear programme on a few rows, adding those that its answer violates."""
    from scipy.optimize import linprog

    # With orthonormal columns and rows of unit length, one tolerance suits predictors of any scale and skew.
    triangle = np.linalg.qr(rows, mode="r")
    sizes = np.linalg.norm(rows, axis=1)
    rows = rows[sizes > COLLINEAR] @ np.linalg.inv(triangle)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    batch = 100 + 10 * rows.shape[1]
    active = np.arange(0, len(rows), max(1, len(rows) // batch))
    while True:
        solved = linprog(-rows.sum(axis=0), -rows[active], np.zeros(len(active)), bounds=(-1, 1))
        # A direction that exists can be stretched to the edge of the box.
        if not solved.success or np.abs(solved.x).max() < 0.5:
            return None
        margins = rows @ solved.x
        violated = np.setdiff1d(np.flatnonzero(margins < -SLACK), active)
        if not len(violated):
            return np.linalg.solve(triangle, solved.x)
        active = np.concatenate([active, violated[np.argsort(margins[violated])[:batch]]])
