"""A covariance as a Gaussian Markov random field: nodes with a sparse precision, some of which are the levels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.gaussian import dense, sparse, sparse_kernels
from phyloformula.gaussian.elimination import SymbolicCholesky, ranges
from phyloformula.gaussian.passes import run
from phyloformula.gaussian.process import TreeProcess
from phyloformula.ops import Array, Floats, Indices

# The share of a level's variance that a tip on a branch of length zero is given.
LEAST_STEP = 1e-9


class Pattern(NamedTuple):
    """The distinct entries in the lower triangle of a precision."""

    size: int
    first: Indices
    second: Indices
    places: Indices  # of each pair of nodes within a contrast


class Markov(NamedTuple):
    """The precision is `B' diag(weights) B`. Each row of the sparse `B` is a contrast among a few distinct nodes.

    Only the floats may vary with parameters. They may be PyTensor variables, or have a leading axis of draws.
    """

    size: int
    starts: Indices  # of each contrast in `nodes` and `coefficients`, and then their length
    nodes: Indices
    coefficients: Array
    weights: Array
    log_determinant: Array  # of the precision, with shape (..., 1)
    levels: Indices

    def pattern(self) -> Pattern:
        lengths = np.diff(self.starts)
        counts = ranges(np.ones_like(lengths), lengths)
        one, other = np.repeat(self.nodes, counts), self.nodes[ranges(np.repeat(self.starts[:-1], lengths), counts)]
        return Pattern(self.size, *sparse.distinct_pairs(np.maximum(one, other), np.minimum(one, other), self.size))

    def entries(self, pattern: Pattern) -> Array:
        arrays = [self.coefficients, self.weights, self.starts, pattern.places]
        return run(sparse_kernels.gram, (pattern.first.shape,), arrays, _gram_pullback)[0]

    def log_density(self, values: Array) -> Array:
        """Return the log density of the nodes' values, without the constant in pi, with shape (..., 1)."""
        rows = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))
        terms = self.coefficients * ops.take(values, self.nodes)
        contrasts = terms if len(rows) == len(self.starts) - 1 else ops.sum_by(terms, rows, len(self.starts) - 1)
        return (self.log_determinant - (self.weights * ops.square(contrasts)).sum(axis=-1, keepdims=True)) / 2


class Factorised(NamedTuple):
    """A symbolic Cholesky factorisation, for the determinants and variances of all fields with one pattern."""

    pattern: Pattern
    elimination: SymbolicCholesky

    @classmethod
    def of(cls, markov: Markov, what: str) -> "Factorised":
        pattern = markov.pattern()
        elimination = SymbolicCholesky(*pattern[:3])
        sparse.require_room(elimination, what)
        return cls(pattern, elimination)

    def normalised(self, markov: Markov) -> Markov:
        return markov._replace(log_determinant=sparse.log_determinant(self.elimination, markov.entries(self.pattern)))

    def variances(self, markov: Markov) -> Floats:
        return sparse.variances(self.elimination, markov.entries(self.pattern))[..., markov.levels]

    def covariance(self, markov: Markov) -> Floats:
        return sparse.covariance(self.elimination, markov.entries(self.pattern), markov.levels)


def _gram_pullback(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    return [*run(sparse_kernels.gram_adjoint, (1, 2), [cotangents[0], *inputs]), None, None]


def from_regressions(
    lengths: Indices, nodes: Indices, coefficients: Array, variances: Array, levels: Indices
) -> Markov:
    """Return the field in which each node is regressed on earlier ones, with these residual `variances`."""
    log_determinant = -ops.log(variances).sum(axis=-1, keepdims=True)
    return Markov(
        len(lengths), np.pad(np.cumsum(lengths), (1, 0)), nodes, coefficients, 1 / variances, log_determinant, levels
    )


def from_process(process: TreeProcess, typical: TreeProcess, typical_variance: float) -> Markov:
    """Return a process on a tree as a Markov field.

    Inner nodes on branches of length zero, judged at `typical` parameters, are merged into their parents. The root is
    0, so it stays only if it is a level.
    """
    is_kept = (typical.scale != 0) | (typical.carry != 1)
    is_kept[0], is_kept[process.levels] = False, True
    parent, is_passed = process.parent, ~is_kept & (np.arange(len(is_kept)) > 0)
    while is_passed[parent].any():
        parent = np.where(is_passed[parent], parent[parent], parent)
    own, number = np.flatnonzero(is_kept), np.cumsum(is_kept) - 1
    is_term = np.column_stack([np.ones(len(own), bool), parent[own] > 0])
    nodes = number[np.column_stack([own, parent[own]])[is_term]]
    pool = ops.concatenate([np.ones(1), -process.carry])
    coefficients = ops.take(pool, np.column_stack([np.zeros_like(own), own + 1])[is_term])
    variances = ops.maximum(ops.square(ops.take(process.scale, own)) * (own > 0), LEAST_STEP * typical_variance)
    return from_regressions(is_term.sum(axis=1), nodes, coefficients, variances, number[process.levels])


def from_precision(
    size: int, rows: Indices, columns: Indices, entries: Floats, log_determinant: float, levels: Indices
) -> Markov:
    """Write one triangle of a fixed precision as a contrast for each node and for each pair of neighbours."""
    is_edge = rows != columns
    # Scaled to a unit diagonal, nodes in different units do not swamp each other.
    scale = np.sqrt(np.bincount(rows[~is_edge], entries[~is_edge], size))
    ends = np.column_stack([rows[is_edge], columns[is_edge]])
    partial = entries[is_edge] / scale[ends].prod(axis=1)
    own = 1 + np.bincount(ends.ravel(), np.repeat(partial, 2), size)
    nodes = np.concatenate([np.arange(size), ends.ravel()])
    signs = np.concatenate([np.ones(size), np.tile([1.0, -1.0], len(ends))])
    starts = np.concatenate([np.arange(size), size + 2 * np.arange(len(ends) + 1)])
    weights = np.concatenate([own, -partial])
    return Markov(size, starts, nodes, signs * scale[nodes], weights, np.array([log_determinant]), levels)


def from_covariance(sets: Sequence[Indices], blocks: Sequence[Floats]) -> Markov:
    """Invert a fixed covariance, which has one of the `blocks` for each of the independent `sets` of levels."""
    precisions, log_determinants = zip(*map(dense.inverse, blocks), strict=True)
    size = sum(map(len, sets))
    return from_precision(size, *dense.lower_triangle(sets, precisions), sum(log_determinants), np.arange(size))


def from_cholesky(factor: Array) -> Markov:
    """Return the field whose contrasts are the rows of the inverse of a covariance's Cholesky `factor`."""
    size, xp = ops.shape(factor)[-1], ops.namespace(factor)
    inverse = np.linalg.inv(factor) if xp is np else xp.linalg.solve_triangular(factor, np.eye(size), lower=True)
    (rows, nodes), levels = np.tril_indices(size), np.arange(size)
    log_determinant = -2 * ops.log(factor[..., levels, levels]).sum(axis=-1, keepdims=True)
    starts = np.pad(np.cumsum(levels + 1), (1, 0))
    return Markov(size, starts, nodes, inverse[..., rows, nodes], np.ones(size), log_determinant, levels)


def side_by_side(parts: Sequence[Markov], places: Sequence[Indices]) -> Markov:
    """Join independent fields. `places` has the position of each one's levels among all."""
    offsets = np.cumsum([0, *(part.size for part in parts)])
    levels = np.concatenate([part.levels + offset for part, offset in zip(parts, offsets, strict=False)])
    return Markov(
        int(offsets[-1]),
        np.pad(np.cumsum(np.concatenate([np.diff(part.starts) for part in parts])), (1, 0)),
        np.concatenate([part.nodes + offset for part, offset in zip(parts, offsets, strict=False)]),
        ops.concatenate([part.coefficients for part in parts]),
        ops.concatenate([part.weights for part in parts]),
        sum(part.log_determinant for part in parts),
        levels[np.argsort(np.concatenate(places))],
    )
