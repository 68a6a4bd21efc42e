"""Trees and their covariances as R holds them: with the tips in an order of their own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.trees.read import TreeSample
from phyloformula.trees.tree import Tree
from phyloformula.trees.vcv import Vcv


@dataclass(frozen=True, eq=False, repr=False)
class Phylo(Tree):
    """A tree whose `tip.label` is not in the order of the tips from left to right, as after `read.nexus`."""

    order: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class MultiPhylo(TreeSample):
    """A sample of trees that can be taken by name, and may share the order of their `tip.label`."""

    order: tuple[str, ...] = ()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return MultiPhylo(self.entries[index], self.order)
        if isinstance(index, str) and index not in self.names:
            raise PhyloformulaError(f"No tree of the sample is named '{index}'. {suggestion(index, self.names)}")
        tree = super().__getitem__(self.names.index(index) if isinstance(index, str) else index)
        return in_order(tree, list(self.order)) if self.order else tree


@dataclass(frozen=True)
class Inverse:
    """The inverse of a covariance, which scripts only ever invert back."""

    covariance: Any


def tip_order(tree: Tree) -> list[str]:
    return list(tree.order) if isinstance(tree, Phylo) else tree.tip_labels


def in_order(tree: Tree, order: list[str]) -> Tree:
    """Return the tree with its tips numbered as in `order`, which may name others too."""
    tips = set(tree.tip_labels)
    kept = tuple(label for label in order if label in tips)
    return Phylo(tree.parent, tree.length, tree.labels, tree.is_marked_unrooted, tree.is_marked_rooted, order=kept)


def mark_matrix(table: pd.DataFrame, marked: bool = True) -> pd.DataFrame:
    """Mark a table that R holds as a matrix, where one index means cells and not columns."""
    table.attrs = {"is_matrix": True} if marked else {}
    return table


def mark_table(counts: pd.Series) -> pd.Series:
    """Mark a vector as the result of `table`, which becomes a data frame of two columns."""
    counts.attrs = {"is_table": True}
    return counts


def is_matrix(x: Any) -> bool:
    return isinstance(x, pd.DataFrame) and "is_matrix" in x.attrs


def refuse_cell_index(x: Any, indices: tuple[Any, ...]) -> None:
    if is_matrix(x) and len(indices) == 1 and np.ndim(indices[0]) < 2:
        raise PhyloformulaError(
            "One index into a matrix is not supported here. Give a row and a column, as in m[3, 1]."
        )


def dense(value: Any) -> Any:
    """Return a lazy matrix as a labelled table, and anything else as it is."""
    if isinstance(value, Inverse):
        table = dense(value.covariance)
        return mark_matrix(pd.DataFrame(np.linalg.inv(table), index=table.columns, columns=table.index))
    if isinstance(value, Vcv):
        order = tip_order(value.tree)
        return mark_matrix(value.to_pandas().loc[order, order])
    return value
