"""Which areas are neighbours: a value of `data2` for `car()`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats, Indices
from phyloformula.rlang.values import label
from phyloformula.trees.labels import canonical_number

NO_COVARIANCE = (
    "is no covariance. If it says which areas are neighbours, use it in car(W, gr = area). "
    "If it holds distances, convert it to a covariance."
)


@dataclass(frozen=True, eq=False)
class Adjacency:
    description = "the matrix"
    cure_for_absent = (
        "Correct the labels. An area without neighbours needs a row of zeros in a matrix, "
        "or a row with a missing neighbour in a table."
    )

    labels: list[str]
    edges: Indices  # (pairs, 2), each once

    @property
    def counts(self) -> Indices:
        return np.bincount(self.edges.ravel(), minlength=len(self.labels))

    @property
    def diagonal(self) -> Floats:
        raise PhyloformulaError(f"This value {NO_COVARIANCE}")

    def dense(self, positions: Indices) -> Floats:
        raise PhyloformulaError(f"This value {NO_COVARIANCE}")


def marks_neighbours(matrix: Floats) -> bool:
    """Tell whether this is an adjacency matrix: 0 and 1, with zeros on its diagonal."""
    return bool(not np.diag(matrix).any() and matrix.any() and ((matrix == 0) | (matrix == 1)).all())


def from_matrix(name: str, labels: list[str], matrix: Floats) -> Adjacency:
    if len(one_sided := np.argwhere(matrix > matrix.T)):
        i, j = one_sided[0]
        raise PhyloformulaError(
            f"data2['{name}'] is not symmetric: '{labels[j]}' is a neighbour of '{labels[i]}', but not the other way "
            f"round. To count either, pass np.maximum({name}, {name}.T)."
        )
    return Adjacency(labels, np.argwhere(np.tril(matrix)))


def from_pairs(name: str, table: pd.DataFrame) -> Adjacency:
    """Read neighbours from a table of two columns. A pair may be listed once, or once each way round."""
    texts = [
        "" if pd.isna(value) else canonical_number(label(value).strip()) for value in table.to_numpy(object).ravel()
    ]
    codes, labels = pd.factorize(np.array([text or None for text in texts], dtype=object))
    pairs = codes.reshape(-1, 2)[(codes.reshape(-1, 2) >= 0).all(axis=1)]
    if len(loops := pairs[pairs[:, 0] == pairs[:, 1], 0]):
        raise PhyloformulaError(f"data2['{name}'] lists '{labels[loops[0]]}' as its own neighbour. Remove that row.")
    if not len(pairs):
        raise PhyloformulaError(f"data2['{name}'] has two columns but no pair of neighbours. Give a row for each pair.")
    return Adjacency(list(labels), np.unique(np.sort(pairs)[:, ::-1], axis=0))
