"""A value of `data2`: a tree, a `vcv`, a labelled matrix, a pedigree, a precision or neighbours, checked once."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.columns.frame import as_data_frame
from phyloformula.covariance import adjacency
from phyloformula.covariance.adjacency import Adjacency
from phyloformula.covariance.pedigree import Pedigree
from phyloformula.covariance.precision import Precision, recover_precision
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats, Indices
from phyloformula.rlang.values import label
from phyloformula.trees.labels import Matching, match_labels, require_labels
from phyloformula.trees.recover import recover_tree
from phyloformula.trees.tree import Tree, describe_root
from phyloformula.trees.vcv import Vcv, unit_depth_vcv

# Asymmetry and negative eigenvalues up to this share of the diagonal and of the largest eigenvalue are round-off.
ROUND_OFF = 1e-6
SLIGHTLY_INDEFINITE = 0.15  # the sum of the negative eigenvalues, as a share of the trace


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    labels: list[str]
    vcv: Vcv | None  # the tree, as given or as recovered from the matrix; its tips are in the order of `labels`
    matrix: Floats | None = None  # as given, if it was
    graph: Pedigree | Precision | Adjacency | None = None  # in place of both

    @property
    def diagonal(self) -> Floats:
        if self.graph is not None:
            return self.graph.diagonal
        return np.diag(self.matrix) if self.vcv is None else self.vcv.diagonal()  # type: ignore[arg-type]

    @cached_property
    def as_precision(self) -> "Source | None":
        """The same source as a precision, if it is a matrix with a sparse inverse."""
        graph = None if self.matrix is None else recover_precision(self.matrix, self.labels)
        return None if graph is None else Source(self.name, self.labels, None, graph=graph)

    def dense(self, positions: Indices) -> Floats:
        if self.matrix is not None:
            return self.matrix[np.ix_(positions, positions)]
        given = self.graph or self.vcv
        assert given is not None
        return given.dense(positions)

    @property
    def is_positional(self) -> bool:
        """Whether the matrix came without labels, which only `fcor` allows."""
        return _position_labels(1)[0] in self.labels

    def match(self, levels: tuple[str, ...], group: str) -> Matching:
        if self.is_positional and not set(levels) <= set(self.labels):
            raise _unlabelled(self.name)
        if self.graph is not None:
            return require_labels(levels, self.labels, group, f"data2['{self.name}']", self.graph.cure_for_absent)
        try:
            return require_labels(levels, self.labels, group, f"data2['{self.name}']")
        except PhyloformulaError as error:
            inner = set(self.vcv.tree.labels if self.vcv else ()).difference(self.labels)
            if clades := [level for level in levels if level and level in inner]:
                hint = f"Inner nodes are labelled {listing(clades)}; tree_from_taxonomy(tips=...) makes them tips."
                raise PhyloformulaError(f"{error} {hint}") from None
            raise

    def notes(self, matching: Matching) -> Iterator[str]:
        """Yield what the printed model should say of this source and the labels matched to it."""
        if respelled := matching.respelled:
            pairs = listing((f"'{level}' = '{tip}'" for level, tip in respelled.items()), quote=False, most=3)
            yield (
                f"{len(respelled):,} labels were matched to {self.name} ignoring case, spaces and underscores: {pairs}."
            )
        if unused := len(self.labels) - len(matching.positions):
            yield f"{unused:,} of the {len(self.labels):,} labels in {self.name} have no data."
        if self.matrix is None and self.vcv is not None:
            yield from _tree_notes(self.name, self.vcv.tree)


def _tree_notes(name: str, tree: Tree) -> Iterator[str]:
    if tree.is_marked_unrooted or tree.looks_unrooted:
        yield (
            f"The tree in {name} {'is marked' if tree.is_marked_unrooted else 'looks'} unrooted, and the covariance "
            f"depends on the root. It was rooted at {describe_root(tree)}. "
            "Choose a root with tree.reroot(outgroup) or tree.midpoint()."
        )
    if (tree.length[1:] == 1).all():
        yield f"Every branch of the tree in {name} has length 1."


def as_source(name: str, value: Any) -> Source:
    if isinstance(value, Source):
        return value
    if isinstance(value, Pedigree | Precision | Adjacency):
        return Source(name, value.labels, None, graph=value)
    if hasattr(value, "tocsr"):
        raise PhyloformulaError(
            f"data2['{name}'] is a sparse matrix, which has no labels. If it is an inverse covariance, pass "
            "pf.precision(matrix, labels); else pd.DataFrame(matrix.toarray(), index=labels, columns=labels)."
        )
    if hasattr(value, "dims") and hasattr(value, "to_pandas"):
        value = value.to_pandas() if value.ndim == 2 else value.to_numpy()
    if hasattr(value, "columns"):
        return _from_matrix(name, value if isinstance(value, pd.DataFrame) else as_data_frame(value))
    if isinstance(value, list) or (hasattr(value, "shape") and not isinstance(value, Vcv)):
        try:
            rows = pd.DataFrame(value, copy=False) if isinstance(value, list | np.ndarray) else None
        except (ValueError, TypeError):
            rows = None
        if rows is None or rows.shape[0] != rows.shape[1]:
            raise _unlabelled(name)
        return _from_matrix(name, rows)
    try:
        covariance = value if isinstance(value, Vcv) else unit_depth_vcv(value)
    except PhyloformulaError as error:
        raise PhyloformulaError(f"data2['{name}']: {error}") from None
    return Source(name, covariance.labels, covariance)


def _unlabelled(name: str) -> PhyloformulaError:
    return PhyloformulaError(
        f"data2['{name}'] has no labels, and levels are matched by label, never by position. "
        "Pass pd.DataFrame(matrix, index=labels, columns=labels), or pf.vcv(tree)."
    )


def _position_labels(size: int) -> list[str]:
    return [f"[{row},]" for row in range(1, size + 1)]


def _is_default(axis: pd.Index) -> bool:
    return isinstance(axis, pd.RangeIndex) and axis.start == 0 and axis.step == 1


def _is_mangled(row: str, column: str) -> bool:
    """Tell whether `column` is `row` as R's `make.names` spells it: dots for odd characters, X before a digit."""
    return re.sub(r"[^\w.]", ".", row) in (column, column.removeprefix("X"))


def _labelled_numbers(name: str, table: pd.DataFrame) -> tuple[list[str], Floats]:
    if table.shape[0] != table.shape[1] or table.empty:
        raise PhyloformulaError(
            f"data2['{name}'] has {table.shape[0]} rows and {table.shape[1]} columns, but must be square. "
            "If its first column holds the labels, read it with index_col=0."
            + (" If it is a pedigree, pass pf.pedigree(table)." if 3 <= table.shape[1] < table.shape[0] / 2 else "")
        )
    limits.refuse_above(limits.DENSE_LEVELS, len(table), f"Rows of data2['{name}']", "Pass the tree instead.")
    axes = [[label(value) for value in axis] for axis in table.axes if not _is_default(axis)]
    axes = axes or [_position_labels(len(table))]
    rows, columns = axes[0], axes[-1]
    if "" in rows or any(axis.to_flat_index().hasnans for axis in table.axes):
        raise PhyloformulaError(f"A row or column of data2['{name}'] has no label. Label each.")
    if repeated := [key for axis in axes for key, count in Counter(axis).items() if count > 1]:
        raise PhyloformulaError(
            f"data2['{name}'] repeats the labels {listing(dict.fromkeys(repeated))}. Make them distinct."
        )
    order = match_labels(rows, columns).positions
    if (order < 0).any() and all(map(_is_mangled, rows, columns)):
        order = np.arange(len(rows))
    if (order < 0).any() or len(set(order)) < len(order):
        raise PhyloformulaError(
            f"The rows and columns of data2['{name}'] have different labels: no column is named "
            f"{listing(np.array(rows)[(order < 0) | pd.Index(order).duplicated()])}. Give both the same labels."
        )
    numbers = (
        table.apply(pd.to_numeric, errors="coerce") if not all(dtype.kind in "fiu" for dtype in table.dtypes) else table
    )
    matrix = np.take(numbers.to_numpy(dtype=float, na_value=np.nan), order, axis=1)
    if len(not_finite := np.argwhere(~np.isfinite(matrix))):
        i, j = not_finite[0]
        raise PhyloformulaError(f"data2['{name}'] has no finite number for '{rows[i]}' and '{rows[j]}'. Correct it.")
    return rows, matrix


def _is_matrix(table: pd.DataFrame) -> bool:
    """Tell a matrix of two rows from a table of two pairs."""
    return len(table) == 2 and (
        not _is_default(table.index) or _is_default(table.columns) or all(dtype.kind == "f" for dtype in table.dtypes)
    )


def _from_matrix(name: str, table: pd.DataFrame) -> Source:
    if table.shape[1] == 2 and not _is_matrix(table):
        return as_source(name, adjacency.from_pairs(name, table))
    labels, matrix = _labelled_numbers(name, table)
    if adjacency.marks_neighbours(matrix):
        return as_source(name, adjacency.from_matrix(name, labels, matrix))
    scale = np.sqrt(np.abs(np.diag(matrix)))
    _symmetrise(name, labels, matrix, scale)
    vcv = recover_tree(matrix, labels) if scale.any() else None
    if vcv is None:
        _require_covariance(name, matrix, scale)
        return Source(name, labels, None, matrix)
    order = match_labels(vcv.labels, labels).positions
    return Source(name, vcv.labels, vcv, matrix[np.ix_(order, order)])


def _symmetrise(name: str, labels: list[str], matrix: Floats, scale: Floats) -> None:
    """Average away round-off asymmetry, or refuse. It works in place, since a copy could take gigabytes."""
    for i in range(len(matrix)):
        row, column = matrix[i, :i], matrix[:i, i]
        is_asymmetric = np.abs(row - column) > ROUND_OFF * np.maximum(scale[i] * scale[:i], np.abs(row))
        if is_asymmetric.any():
            j = is_asymmetric.argmax()
            raise PhyloformulaError(
                f"data2['{name}'] is not symmetric: it has {row[j]:.8g} for '{labels[i]}' and '{labels[j]}', but "
                f"{column[j]:.8g} the other way round. A covariance matrix is needed."
            )
        row[:] = column[:] = (row + column) / 2


def _require_covariance(name: str, matrix: Floats, scale: Floats) -> None:
    if not scale.any():
        raise PhyloformulaError(
            f"data2['{name}'] has only zeros on its diagonal, so it has a negative eigenvalue or no variance. "
            "If it holds distances, convert it to a covariance. If it marks neighbours for car(), make it 0 or 1."
        )
    divisor = np.where(scale > 0, scale, scale.max())
    correlation = matrix / divisor
    correlation /= divisor[:, None]
    # A Cholesky factor, where there is one, settles it ten times sooner than the eigenvalues.
    correlation.flat[:: len(matrix) + 1] += ROUND_OFF / 2
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(correlation)
        return
    eigenvalues = np.linalg.eigvalsh(correlation) - ROUND_OFF / 2
    least, largest = eigenvalues[[0, -1]]
    if least >= -ROUND_OFF * largest:
        return
    cure = "Convert a matrix of distances to a covariance; export a rounded one with more digits."
    if -eigenvalues.clip(max=0).sum() < SLIGHTLY_INDEFINITE * len(matrix):
        cure = (
            "It is only slightly indefinite. That happens if it was rounded, or if each pair of individuals was "
            "compared at the markers that both have: fill each missing genotype with its marker's mean, and compute "
            f"it again. Or set its negative eigenvalues to 0: values, vectors = np.linalg.eigh({name}); "
            f"{name} = pd.DataFrame(vectors * values.clip(0) @ vectors.T, {name}.index, {name}.columns)"
        )
    raise PhyloformulaError(
        f"data2['{name}'] is not a covariance matrix: scaled to a unit diagonal, it has the negative eigenvalue "
        f"{least:.3g}, where round-off may reach {-ROUND_OFF * abs(largest):.3g}. {cure}"
    )
