"""A covariance that is given by its sparse inverse."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.gaussian import sparse
from phyloformula.gaussian.elimination import SymbolicCholesky
from phyloformula.gaussian.markov import Markov, from_precision
from phyloformula.ops import Floats, Indices
from phyloformula.rlang.values import label

ROUND_OFF = 1e-6  # asymmetry, as a share of the diagonal
MOST_INFLATION = 1e11  # of a variance over that given all other levels, beyond which the matrix is singular
AT_ONCE = 128  # columns of an inverse
MOST_IN_A_ROW = 30  # entries of a sparse inverse, on average; a pedigree's has at most seven
NEGLIGIBLE = 1e-10  # an entry of the inverse of a matrix of correlations
REBUILT = 1e-7  # how closely the other entries must give the variances back


@dataclass(frozen=True, eq=False, repr=False)
class Precision:
    """The inverse of a covariance, as `precision` returns it: the entries of its lower triangle."""

    description = "the inverse of the precision matrix"
    cure_for_absent = "Correct the labels, or drop those rows."

    labels: list[str]
    rows: Indices
    columns: Indices
    entries: Floats

    def __repr__(self) -> str:
        return (
            f"A precision matrix of {len(self.labels):,} labels, with {len(self.entries):,} entries in its lower half"
        )

    @cached_property
    def _elimination(self) -> SymbolicCholesky:
        elimination = SymbolicCholesky(len(self.labels), self.rows, self.columns)
        sparse.require_room(elimination, "The precision matrix")
        return elimination

    @cached_property
    def diagonal(self) -> Floats:
        """The variances."""
        return sparse.variances(self._elimination, self.entries)

    def root(self, positions: Indices) -> None:
        return None

    @cached_property
    def _log_determinant(self) -> float:
        return sparse.log_determinant(self._elimination, self.entries).item()

    def markov(self, positions: Indices) -> Markov:
        return from_precision(len(self.labels), self.rows, self.columns, self.entries, self._log_determinant, positions)

    def dense(self, positions: Indices) -> Floats:
        return sparse.covariance(self._elimination, self.entries, positions)


def recover_precision(matrix: Floats, labels: list[str]) -> Precision | None:
    """Return a covariance as its inverse if that is sparse, as it is for the relationships of a whole pedigree."""
    from scipy import linalg

    if (matrix < 0).any():  # as in genomic matrices, which are thus spared a factorisation
        return None
    try:
        factor = linalg.cho_factor(matrix, lower=True, check_finite=False)
    except linalg.LinAlgError:
        return None
    scale, size = np.sqrt(np.diag(matrix)), len(matrix)
    found = []
    for start in range(0, size, AT_ONCE):
        inverse = linalg.cho_solve(factor, np.eye(size, min(AT_ONCE, size - start), -start), check_finite=False)
        rows, columns = np.nonzero(np.abs(inverse) * np.outer(scale, scale[start : start + AT_ONCE]) > NEGLIGIBLE)
        found.append((rows, start + columns, inverse[rows, columns]))
        if sum(len(rows) for rows, _, _ in found) > size * min(MOST_IN_A_ROW, size / 4):
            return None
    rows, columns, entries = map(np.concatenate, zip(*found, strict=True))
    is_lower = rows >= columns
    recovered = Precision(labels, rows[is_lower], columns[is_lower], entries[is_lower])
    if np.isinf(SymbolicCholesky(size, recovered.rows, recovered.columns).nanoseconds):
        return None
    return recovered if np.allclose(recovered.diagonal, scale**2, rtol=REBUILT, atol=0) else None


def precision(matrix: Any, labels: Any = None) -> Precision:
    """Return a covariance from its inverse, as a value for `data2`. Labels without data are integrated over.

    Parameters
    ----------
    matrix
        A symmetric, positive definite matrix: SciPy sparse, a NumPy array or a data frame.
    labels
        The label of each row. A data frame's own index is the default.
    """
    from scipy.sparse import csr_array, issparse, tril

    if isinstance(matrix, pd.DataFrame):
        is_labelled_alike = set(map(label, matrix.columns)) == set(map(label, matrix.index))
        matrix = matrix.rename(columns=label)[list(map(label, matrix.index))] if is_labelled_alike else matrix
        labels = matrix.index if labels is None and not isinstance(matrix.index, pd.RangeIndex) else labels
    try:
        numbers = csr_array(matrix if issparse(matrix) else np.asarray(matrix, float), dtype=float, copy=True)
    except (TypeError, ValueError):
        raise PhyloformulaError("precision() needs a square matrix of numbers, SciPy sparse or dense.") from None
    names = _labels(labels, numbers.shape)
    _require_symmetric(numbers, names)
    lower = tril((numbers + numbers.T) / 2, format="coo")
    found = Precision(names, lower.row.astype(np.int64), lower.col.astype(np.int64), lower.data)
    inflation = found.diagonal * numbers.diagonal()
    if not ((inflation > 0) & (inflation < MOST_INFLATION)).all():
        raise PhyloformulaError(
            "The precision matrix is not positive definite, so it is the inverse of no covariance. If its rows sum to "
            'zero, as for neighbouring areas, use car(W, gr =, type = "icar"); else export it with more digits.'
        )
    return found


def _labels(labels: Any, shape: tuple[int, ...]) -> list[str]:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise PhyloformulaError(f"The precision matrix has shape {shape}, but must be square.")
    given = list(labels) if pd.api.types.is_list_like(labels) else []
    if len(given) != shape[0] or any(not pd.api.types.is_scalar(name) or pd.isna(name) or name == "" for name in given):
        raise PhyloformulaError(
            f"precision() needs a label for each of the matrix's {shape[0]:,} rows, since levels are matched by label. "
            "Name rows without data too."
        )
    names = list(map(label, given))
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise PhyloformulaError(f"The precision matrix repeats the labels {listing(repeated)}. Make them distinct.")
    return names


def _require_symmetric(matrix: Any, names: list[str]) -> None:
    entries, diagonal = matrix.tocoo(), matrix.diagonal()
    if (is_not_finite := ~np.isfinite(entries.data)).any():
        at = is_not_finite.argmax()
        pair = f"'{names[entries.row[at]]}' and '{names[entries.col[at]]}'"
        raise PhyloformulaError(f"The precision matrix has no finite number for {pair}. Correct it.")
    if (is_not_positive := diagonal <= 0).any():
        at = is_not_positive.argmax()
        raise PhyloformulaError(
            f"The precision matrix is not positive definite: its diagonal has {diagonal[at]:g} for '{names[at]}'. "
            "If it marks neighbours, use car(W, gr =)."
        )
    gaps = abs(matrix - matrix.T).tocoo()
    if (is_asymmetric := gaps.data > ROUND_OFF * np.sqrt(diagonal[gaps.row] * diagonal[gaps.col])).any():
        at = is_asymmetric.argmax()
        i, j = gaps.row[at], gaps.col[at]
        raise PhyloformulaError(
            f"The precision matrix is not symmetric: it has {matrix[i, j]:.8g} for '{names[i]}' and '{names[j]}', but "
            f"{matrix[j, i]:.8g} the other way round. If it holds one triangle, add the other."
        )
