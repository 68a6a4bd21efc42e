"""A symmetric matrix for each row, where many rows may have the same one.

Rows with the same responses missing share their precision, so it is computed once for each such pattern
(Hassler and others 2022, JASA 117).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from phyloformula import ops
from phyloformula.gaussian.batches import in_batches
from phyloformula.gaussian.passes import run
from phyloformula.gaussian.products import product
from phyloformula.native.kernel import LANES, NativeKernel, kernel
from phyloformula.ops import Array, Floats, Indices


class RowMatrices(NamedTuple):
    table: Array  # (*draws, patterns, k, k)
    patterns: Indices  # (rows,): each row's place in the table

    @classmethod
    def from_entries(cls, entries: Sequence[Sequence[Array]], rows: int) -> "RowMatrices":
        """Each entry broadcasts to (*draws, rows)."""
        table = ops.stack([ops.stack([entry + np.zeros(1) for entry in row]) for row in entries], axis=-2)
        is_shared = all(ops.is_single(entry) for row in entries for entry in row)
        return cls(table, np.zeros(rows, np.int64) if is_shared else np.arange(rows))

    @property
    def pattern_count(self) -> int:
        return int(self.patterns.max(initial=0)) + 1

    @property
    def size(self) -> int:
        return ops.shape(self.table)[-1]

    def of_rows(self, by_pattern: Array) -> Array:
        """Spread a last axis of patterns over the rows. With one pattern it keeps its length of 1."""
        return by_pattern if self.pattern_count == 1 else ops.take(by_pattern, self.patterns)

    def split(self, labels: np.ndarray) -> tuple["RowMatrices", Indices]:
        """Split the patterns so that rows which share one have equal `labels`. Also returns a row with each pattern."""
        patterns = distinct_rows(np.column_stack([self.patterns, labels]))[1]
        examples = np.unique(patterns, return_index=True)[1]
        return RowMatrices(ops.take(self.table, self.patterns[examples], -3), patterns), examples

    def weighted(self, weights: Floats) -> "RowMatrices":
        """Multiply each row's matrix by a known number."""
        own, examples = self.split(weights)
        return own._replace(table=own.table * weights[examples, None, None])

    def scaled(self, scales: Sequence[Array]) -> "RowMatrices":
        """Return `diag(s) @ matrix @ diag(s)`, where each of the k scales broadcasts to (*draws, rows)."""
        own = self if all(map(ops.is_single, scales)) else self.in_row_order()
        stacked = ops.stack(scales)
        return own._replace(table=own.table * (stacked[..., None] * stacked[..., None, :]))

    def in_row_order(self) -> "RowMatrices":
        return RowMatrices(ops.take(self.table, self.patterns, -3), np.arange(len(self.patterns)))

    def times(self, vectors: Array) -> Array:
        """Return each row's matrix times its vector: (..., rows, k)."""
        if self.pattern_count == 1:
            return product(vectors, self.table[..., 0, :, :], (len(self.patterns), self.size, self.size))
        if ops.is_symbolic(self.table, vectors):
            return run(_times, (2,), [self.table, self.patterns, vectors], _times_adjoint)[0]
        draws = np.broadcast_shapes(self.table.shape[:-3], vectors.shape[:-2])
        table, vectors = (
            np.broadcast_to(array, draws + core).reshape(-1, *core)
            for array, core in ((self.table, self.table.shape[-3:]), (vectors, vectors.shape[-2:]))
        )
        return run(_times, (2,), [table, self.patterns, vectors])[0].reshape(*draws, *vectors.shape[1:])

    def quadratic(self, vectors: Array) -> Array:
        """Return `x' matrix x` for each row: (..., rows)."""
        return (vectors * self.times(vectors)).sum(axis=-1)


def block_diagonal(parts: Sequence[RowMatrices]) -> RowMatrices:
    """Return each row's matrices along the diagonal of a larger one."""
    sources, patterns = distinct_rows(np.column_stack([part.patterns for part in parts]))
    sizes = [part.size for part in parts]
    bands = []
    for i, part in enumerate(parts):
        before, after = (np.zeros((len(sources), sizes[i], sum(others))) for others in (sizes[:i], sizes[i + 1 :]))
        bands.append(ops.concatenate([before, ops.take(part.table, sources[:, i], -3), after]))
    return RowMatrices(ops.concatenate(bands, -2), patterns)


def distinct_rows(table: np.ndarray) -> tuple[np.ndarray, Indices]:
    """Return the distinct rows of a table in the order they first appear, and each row's place among them."""
    places = np.zeros(len(table), np.int64)
    for column in table.T[(table != table[:1]).any(axis=0)]:
        codes, values = pd.factorize(column)
        places = pd.factorize(places * len(values) + codes)[0].astype(np.int64)
    return table[np.unique(places, return_index=True)[1]], places


@kernel("f2 f3 i1 f2")
def _times(out: Floats, table: Floats, patterns: Indices, vectors: Floats) -> None:
    for row in range(len(patterns)):
        pattern = np.uint64(patterns[row])
        for i in range(out.shape[1]):
            total = 0.0
            for j in range(out.shape[1]):
                total += table[pattern, i, j] * vectors[row, j]
            out[row, i] = total


@kernel("f3 f3 i1 f2 f2")
def _outer_sums(out: Floats, _table: Floats, patterns: Indices, left: Floats, right: Floats) -> None:
    out[:] = 0.0
    for row in range(len(patterns)):
        pattern = np.uint64(patterns[row])
        for i in range(out.shape[1]):
            factor = left[row, i]
            for j in range(out.shape[1]):
                out[pattern, i, j] += factor * right[row, j]


def _times_adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    table, patterns, vectors = inputs
    d_table = run(_outer_sums, (0,), [table, patterns, cotangents[0], vectors])[0]
    return [d_table, None, run(_times, (2,), [table, patterns, cotangents[0]])[0]]


def _make_invert() -> Callable[..., None]:
    from phyloformula.gaussian import lane_algebra as algebra
    from phyloformula.native import lanes

    def invert(inverse: Floats, log_determinant: Floats, work: Floats, batches: Indices, matrices: Floats) -> None:
        k = matrices.shape[1]
        room = lanes.over(work, (2, k, k))
        C, G = room[0], room[1]
        for batch in range(len(batches)):
            algebra.load_symmetric(C, lanes.rows(matrices, batches[batch]))
            algebra.inverse_root(G, C)
            for lane in range(LANES):
                log_determinant[batches[batch, lane]] = -2 * algebra.log_determinant(G, lane)
            algebra.product(C, G, G.T, True)
            algebra.store_symmetric(lanes.rows(inverse, batches[batch]), C)

    return invert


def _make_sandwich() -> Callable[..., None]:
    from phyloformula.gaussian import lane_algebra as algebra
    from phyloformula.native import lanes

    def sandwich(out: Floats, work: Floats, batches: Indices, outer: Floats, inner: Floats) -> None:
        """out = outer @ inner @ outer, for symmetric matrices"""
        k = outer.shape[1]
        room = lanes.over(work, (3, k, k))
        S, T, U = room[0], room[1], room[2]
        for batch in range(len(batches)):
            algebra.load_symmetric(S, lanes.rows(outer, batches[batch]))
            algebra.load_symmetric(T, lanes.rows(inner, batches[batch]))
            algebra.product(U, S, T, False)
            algebra.product(T, U, S, True)
            algebra.store_symmetric(lanes.rows(out, batches[batch]), T)

    return sandwich


_INVERT = NativeKernel(_make_invert, "f3 f1 f2 i2 f3")
_SANDWICH = NativeKernel(_make_sandwich, "f3 f2 i2 f3 f3")


def _invert_adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    inverse, symmetric = outputs[0], (cotangents[0] + cotangents[0].mT) / 2
    through_inverse = run(_SANDWICH, (1, outputs[2].type.shape), [inputs[0], inverse, symmetric])[0]
    return [None, cotangents[1][:, None, None] * inverse - through_inverse]


def invert_parts(matrix: Array, masks: np.ndarray) -> tuple[Array, Array]:
    """Invert the parts of a positive definite `matrix`, (*draws, k, k), that each row of `masks` selects.

    Returns the inverses, (*draws, masks, k, k), with zeros for what was left out, and the parts' log determinants.
    """
    (count, k), selected = masks.shape, masks[:, :, None] & masks[:, None, :]
    parts = ops.where(selected, matrix[..., None, :, :], np.eye(k))
    if ops.is_symbolic(parts):
        batches = in_batches(np.arange(count), np.zeros(count, np.int64)).items
        like = ((count, k, k), (count,), (3, k * k * LANES))
        inverse, log_determinant, _ = run(_INVERT, like, [batches, parts], _invert_adjoint)
    else:
        inverse, log_determinant = np.linalg.inv(parts), np.linalg.slogdet(parts)[1]
    return ops.where(selected, inverse, 0.0), log_determinant
