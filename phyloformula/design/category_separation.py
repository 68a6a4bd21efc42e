"""Constraints for finding separation in ordinal and categorical models, where all thresholds or categories move at
once.

A predictor that puts the categories in order separates them although no threshold or category can move alone. Each
function returns constraints, which such a move keeps at or above zero, as a sparse matrix with a column for each
coefficient.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from phyloformula.families.ordinal import Ordinal
from phyloformula.ops import Floats, Indices

# A coefficient's column, and how much of it each threshold's margin, or each category's predictor, gains.
type Loading = tuple[Floats, Floats]


def _constraints(rows: Indices, contrasts: sparse.csr_array, loadings: Sequence[Loading]) -> sparse.csr_array:
    """Each constraint is a contrast among the margins or predictors of one of the `rows`."""
    columns = [
        sparse.csc_array((values[rows] / np.abs(values).max().clip(1e-300) * (contrasts @ gains))[:, None])
        for values, gains in loadings
    ]
    return sparse.hstack(columns, format="csr")


def _differences(rows: Indices, chosen: Indices, count: int) -> tuple[Indices, sparse.csr_array]:
    """Return, for each row, the contrasts of its chosen category with every other one."""
    pair, other = np.nonzero(chosen[:, None] != np.arange(count))
    identity = sparse.eye_array(count, format="csr")
    return rows[pair], identity[chosen[pair]] - identity[other]


def categorical_constraints(seen: np.ndarray, loadings: Sequence[Loading]) -> sparse.csr_array:
    """Require that the predictors of the categories `seen` in each row do not fall against any other's."""
    rows, chosen = np.nonzero(seen)
    return _constraints(*_differences(rows, chosen, seen.shape[1]), loadings)


def ordinal_constraints(family: Ordinal, seen: np.ndarray, loadings: Sequence[Loading]) -> sparse.csr_array:
    """Require that no margin, a threshold less the predictor, rises below a row's category or falls above it."""
    (rows, chosen), count = np.nonzero(seen), seen.shape[1] - 1
    if family.is_softmax:
        below = -np.tri(count + 1, count, -1)
        return categorical_constraints(seen, [(values, below @ gains) for values, gains in loadings])
    distance = np.arange(count) - chosen[:, None]
    pair, threshold = np.nonzero(family.depends_on_threshold(distance))
    signs = np.where(distance[pair, threshold] < 0, -1.0, 1.0)
    contrasts = sparse.csr_array((signs, (np.arange(len(pair)), threshold)), shape=(len(pair), count))
    return _constraints(rows[pair], contrasts, loadings)
