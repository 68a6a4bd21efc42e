"""A value of `data2`: a tree, a `vcv` or a labelled matrix, checked once."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.covariance.base import Covariance
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats, Indices
from phyloformula.rlang.values import label
from phyloformula.trees.labels import Matching, match_labels, require_labels
from phyloformula.trees.read import read_tree
from phyloformula.trees.recover import recover_tree
from phyloformula.trees.tree import Tree
from phyloformula.trees.vcv import Vcv, unit_depth_vcv

# Asymmetry and negative eigenvalues up to this share of the diagonal and of the largest eigenvalue are round-off.
ROUND_OFF = 1e-6


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    labels: list[str]
    vcv: Vcv | None  # the tree, as given or as recovered from the matrix; its tips are in the order of `labels`
    matrix: Floats | None = None  # as given, if it was

    @property
    def diagonal(self) -> Floats:
        return np.diag(self.matrix) if self.vcv is None else self.vcv.diagonal()  # type: ignore[arg-type]

    def dense(self, positions: Indices) -> Floats:
        if self.matrix is not None:
            return self.matrix[np.ix_(positions, positions)]
        assert self.vcv is not None
        return self.vcv.dense(positions)

    def match(self, levels: tuple[str, ...], group: str) -> Matching:
        return require_labels(levels, self.labels, group, f"data2['{self.name}']")


@dataclass(frozen=True, eq=False)
class FromSource(Covariance):
    """A covariance whose levels are labels of a source."""

    source: Source
    matching: Matching

    @property
    def positions(self) -> Indices:
        return self.matching.positions

    @property
    def typical_variance(self) -> float:
        return float(self.source.diagonal[self.positions].mean()) or 1.0

    @property
    def notes(self) -> tuple[str, ...]:
        source, respelled, notes = self.source, self.matching.respelled, []
        if respelled:
            pairs = listing((f"'{level}' = '{tip}'" for level, tip in respelled.items()), quote=False)
            notes.append(
                f"{len(respelled):,} labels were matched to {source.name} ignoring case, "
                f"spaces and underscores: {pairs}."
            )
        if unused := len(source.labels) - len(self.levels):
            notes.append(f"{unused:,} of the {len(source.labels):,} labels in {source.name} have no data.")
        if source.matrix is None and source.vcv is not None:
            tree = source.vcv.tree
            if tree.is_marked_unrooted or (
                tree.child_counts[0] == 3 and np.ptp(tree.depth[tree.tips]) > 1e-3 * tree.depth.max()
            ):
                notes.append(
                    f"The tree in {source.name} {'is marked' if tree.is_marked_unrooted else 'looks'} unrooted, "
                    "and the covariance depends on the root. Root it with tree.reroot(outgroup) or tree.midpoint()."
                )
        return tuple(notes)


def as_source(name: str, value: Any) -> Source:
    if isinstance(value, Source):
        return value
    if hasattr(value, "dims") and hasattr(value, "to_pandas"):
        value = value.to_pandas() if value.ndim == 2 else value.to_numpy()
    if isinstance(value, pd.DataFrame):
        return _from_matrix(name, value)
    if isinstance(value, np.ndarray | list):
        raise _unlabelled(name)
    covariance = (
        value if isinstance(value, Vcv) else unit_depth_vcv(value if isinstance(value, Tree) else read_tree(value))
    )
    return Source(name, covariance.labels, covariance)


def _unlabelled(name: str) -> PhyloformulaError:
    return PhyloformulaError(
        f"data2['{name}'] has no labels, and levels are matched by label, never by position. "
        "Pass pd.DataFrame(matrix, index=labels, columns=labels), or pf.vcv(tree)."
    )


def _labelled_numbers(name: str, table: pd.DataFrame) -> tuple[list[str], Floats]:
    if table.shape[0] != table.shape[1] or table.empty:
        raise PhyloformulaError(
            f"data2['{name}'] has {table.shape[0]} rows and {table.shape[1]} columns, but must be square. "
            "If its first column holds the labels, read it with index_col=0."
        )
    limits.refuse_above(limits.DENSE_LEVELS, len(table), f"Rows of data2['{name}']", "Pass the tree instead.")
    axes = [[label(each) for each in axis] for axis in table.axes if not isinstance(axis, pd.RangeIndex) or axis.start]
    if not axes:
        raise _unlabelled(name)
    rows, columns = axes[0], axes[-1]
    if repeated := [each for axis in axes for each, count in Counter(axis).items() if count > 1]:
        raise PhyloformulaError(
            f"data2['{name}'] repeats the labels {listing(dict.fromkeys(repeated))}. Make them distinct."
        )
    order = match_labels(rows, columns).positions
    if (order < 0).any() or len(set(order)) < len(order):
        raise PhyloformulaError(
            f"The rows and columns of data2['{name}'] have different labels: no column is named "
            f"{listing(np.array(rows)[order < 0])}. Give both the same labels."
        )
    numbers = (
        table.apply(pd.to_numeric, errors="coerce") if not all(dtype.kind in "fiu" for dtype in table.dtypes) else table
    )
    matrix = numbers.to_numpy(dtype=float, na_value=np.nan)[:, order]
    for i, j in np.argwhere(~np.isfinite(matrix))[:1]:
        raise PhyloformulaError(f"data2['{name}'] has no finite number for '{rows[i]}' and '{rows[j]}'. Correct it.")
    return rows, matrix


def _from_matrix(name: str, table: pd.DataFrame) -> Source:
    labels, matrix = _labelled_numbers(name, table)
    scale = np.sqrt(np.abs(np.diag(matrix)))
    for i, j in np.argwhere(np.abs(matrix - matrix.T) > ROUND_OFF * np.outer(scale, scale))[:1]:
        raise PhyloformulaError(
            f"data2['{name}'] is not symmetric: it has {matrix[i, j]:g} for '{labels[i]}' and '{labels[j]}', but "
            f"{matrix[j, i]:g} the other way round. A covariance matrix is needed."
        )
    matrix = (matrix + matrix.T) / 2
    vcv = recover_tree(matrix, labels) if scale.any() else None
    if vcv is not None:
        order = match_labels(vcv.labels, labels).positions
        return Source(name, vcv.labels, vcv, matrix[np.ix_(order, order)])
    divisor = np.where(scale > 0, scale, scale.max() or 1)
    least, largest = np.linalg.eigvalsh(matrix / np.outer(divisor, divisor))[[0, -1]]
    if least < -ROUND_OFF * largest or largest <= 0:
        raise PhyloformulaError(
            f"data2['{name}'] is not a covariance matrix: it has a negative eigenvalue or none above zero "
            f"(the least is {least:.3g} of its diagonal). Convert a matrix of distances to a covariance; "
            "export a rounded one with more digits."
        )
    return Source(name, labels, None, matrix)
