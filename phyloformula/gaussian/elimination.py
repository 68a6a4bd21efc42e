"""The symbolic part of a sparse Cholesky factorisation: the order of the unknowns, and where the factor has entries.

The order is approximate minimum degree (COLAMD; Davis and others 2004), from SciPy. The entries of a row of the factor
are found by walking up the elimination tree (Liu 1990). Columns with nearly the same rows are stored side by side as
one dense panel, a supernode, so that BLAS can work on them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from phyloformula import limits
from phyloformula.native.kernel import kernel
from phyloformula.ops import Indices

WIDEST_PANEL = 64
LEAST_PANEL_WORK = 2_000  # multiplications, below which calling BLAS costs more than it saves
PADDING = 0.2  # the share of a panel that may be zeros


class FactorLayout(NamedTuple):
    """Where the numbers of the factor are. Each panel is stored by columns, with all its rows in each.

    Attributes
    ----------
    order
        The unknown that each column stands for.
    panels
        The first column of each panel, and then the number of columns.
    columns
        For each column: where its diagonal is in the factor, where in `rows`, and its length from there on.
    rows
        Each panel's own columns, then the rows below them.
    links, relative
        For positions `p <= q` of `rows` below a panel, the entry in column `rows[p]` and row `rows[q]` lies
        `relative[links[p] + q] - relative[links[p] + p]` after that column's diagonal.
    places
        Where each of the matrix's entries is in the factor.
    """

    order: Indices
    panels: Indices
    columns: Indices
    rows: Indices
    links: Indices
    relative: Indices
    places: Indices

    @property
    def numbers(self) -> int:
        return int(self.columns[-1, 0]) + 1

    @property
    def work_space(self) -> int:
        """The size of the largest update that a panel of several columns makes."""
        last = self.panels[1:][np.diff(self.panels) > 1] - 1
        return int(self.columns[last, 2].max(initial=1)) ** 2


@kernel("i1 i1 i1 i1 i1 i1 i1 i1")
def _walk_rows(
    parent: Indices, counts: Indices, rows: Indices, cursor: Indices, visited: Indices,
    starts: Indices, earlier: Indices, budget: Indices,
) -> None:  # fmt: skip
    """Count the entries below each diagonal, and list them at `cursor` unless that is negative."""
    total = 0
    for i in range(len(parent)):
        parent[i], counts[i], visited[i] = -1, 0, i
        for p in range(starts[i], starts[i + 1]):
            j = earlier[p]
            while visited[j] != i:
                visited[j] = i
                counts[j] += 1
                total += 1
                if cursor[j] >= 0:
                    rows[cursor[j]] = i
                    cursor[j] += 1
                if parent[j] < 0:
                    parent[j] = i
                j = parent[j]
        if total > budget[0]:
            return


def _minimum_degree_ranks(size: int, edges: Indices) -> Indices:
    """COLAMD orders the columns of `B` for `B'B`, so `B` has a row for each edge, and a column to make it square.

    SciPy gives the order only with an incomplete factorisation, which costs nothing if all else is dropped.
    """
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import spilu

    diagonal = np.arange(size + len(edges))
    rows, columns = np.concatenate([diagonal, np.repeat(diagonal[size:], 2)]), np.concatenate([diagonal, edges.ravel()])
    matrix = csc_array((np.where(rows == columns, 1, 1e-9), (rows, columns)))
    return spilu(matrix, 1e-3, 1, permc_spec="COLAMD", diag_pivot_thresh=0, relax=1, panel_size=1).perm_c[:size]


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """Return `arange(start, start + length)` for each pair, joined."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


@dataclass(frozen=True, eq=False)
class SymbolicCholesky:
    """The analysis of a symmetric matrix whose distinct entries are at `first` and `second`, in either triangle."""

    size: int
    first: Indices
    second: Indices

    @cached_property
    def order(self) -> Indices:
        """Unknowns with very many neighbours go last, as the ordering would be slow to find."""
        edges = np.column_stack([self.first, self.second])[self.first != self.second]
        is_dense = np.bincount(edges.ravel(), minlength=self.size) > max(16, 10 * np.sqrt(self.size))
        ranks = _minimum_degree_ranks(self.size, edges[~is_dense[edges].any(axis=1)])
        return np.lexsort([ranks, is_dense])

    @cached_property
    def _entries(self) -> tuple[Indices, Indices]:
        """The row and the column of each entry, in the lower triangle after ordering."""
        rank = np.argsort(self.order)
        return np.maximum(rank[self.first], rank[self.second]), np.minimum(rank[self.first], rank[self.second])

    def _walk(self, rows: Indices, cursor: Indices) -> tuple[Indices, Indices]:
        row, column = self._entries
        starts = np.concatenate([[0], np.cumsum(np.bincount(row, minlength=self.size))])
        parent, counts, visited = np.zeros((3, self.size), np.int64)
        budget = np.array([limits.FACTOR_ENTRIES])
        _walk_rows(parent, counts, rows, cursor, visited, starts, column[np.argsort(row, kind="stable")], budget)
        return parent, counts

    @cached_property
    def _tree(self) -> tuple[Indices, Indices]:
        return self._walk(np.zeros(1, np.int64), np.full(self.size, -1))

    @property
    def parents(self) -> Indices:
        """Each unknown's parent in the elimination tree, or -1 at the top."""
        return np.append(self.order, -1)[self._tree[0]][np.argsort(self.order)]

    @property
    def fill(self) -> int:
        """The entries below the factor's diagonal. Counting stops soon after their limit."""
        return int(self._tree[1].sum())

    @property
    def nanoseconds(self) -> float:
        """The rough time of one factorisation and its solves; infinite if the factor is too large to make."""
        if self.fill > limits.FACTOR_ENTRIES:
            return np.inf
        return 25.0 * self.size + 5.0 * self.fill + float(np.square(self._tree[1], dtype=float).sum()) / 18

    def _panels(self) -> Indices:
        parent, counts = (array.tolist() for array in self._tree)
        starts: list[int] = []
        start = entries = 0
        for j, count in enumerate(counts):
            entries += count
            width = j + 1 - start
            if parent[j] == j + 1 and width < WIDEST_PANEL:
                joined = (width + 1) * (counts[j + 1] + width / 2)
                if entries + counts[j + 1] >= (1 - PADDING) * joined:
                    continue
            starts += [start] if width * (width + count) ** 2 >= LEAST_PANEL_WORK else range(start, j + 1)
            start, entries = j + 1, 0
        return np.array([*starts, self.size])

    @cached_property
    def layout(self) -> FactorLayout:
        panels = self._panels()
        widths, last = np.diff(panels), panels[1:] - 1
        below = self._tree[1][last]
        heights = widths + below
        row_starts, number_starts = np.cumsum(heights) - heights, np.cumsum(heights * widths) - heights * widths
        rows, cursor = np.empty(heights.sum(), np.int64), np.full(self.size, -1)
        rows[ranges(row_starts, widths)], cursor[last] = np.arange(self.size), row_starts + widths
        self._walk(rows, cursor)

        panel_of = np.repeat(np.arange(len(widths)), widths)
        offset = np.arange(self.size) - panels[panel_of]
        diagonals = number_starts[panel_of] + offset * (heights[panel_of] + 1)
        columns = np.column_stack([diagonals, row_starts[panel_of] + offset, heights[panel_of] - offset])
        owner = np.repeat(np.arange(len(widths)), heights)
        keys = owner * self.size + rows

        def find(panel: Indices, row: Indices) -> Indices:
            return np.searchsorted(keys, panel * self.size + row)

        # A run of a panel's rows that are columns of one later panel shares its relative positions.
        target = panel_of[rows]
        is_first = (target != owner) & (target != np.roll(target, 1))
        runs = np.flatnonzero(is_first)
        lengths = (row_starts + heights)[owner[runs]] - runs
        relative = find(np.repeat(target[runs], lengths), rows[ranges(runs, lengths)])
        links = np.concatenate([[0], np.cumsum(lengths) - lengths - runs])[np.cumsum(is_first)]
        row, column = self._entries
        places = columns[column, 0] + find(panel_of[column], row) - columns[column, 1]
        return FactorLayout(self.order, panels, columns, rows, links, relative, places)
