"""A Gaussian with density proportional to `exp(information' u - u' Q u / 2)`, for a sparse precision `Q`.

`entries` are those of `Q`, at the places that the `SymbolicCholesky` was given. Arrays are PyTensor variables, or NumPy
arrays with or without a leading axis of draws.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phyloformula import limits, ops
from phyloformula.errors import PhyloformulaError
from phyloformula.gaussian import sparse_kernels
from phyloformula.gaussian.elimination import SymbolicCholesky
from phyloformula.gaussian.passes import run
from phyloformula.native import blas
from phyloformula.ops import Array, Floats, Indices

HELD_NUMBERS = 2**22  # of the factors of several draws at once


def distinct_pairs(first: Indices, second: Indices, size: int) -> tuple[Indices, Indices, Indices]:
    """Return the two members of each distinct pair, and which of those each given pair is."""
    keys, places = np.unique(first * size + second, return_inverse=True)
    return keys // size, keys % size, places


def require_room(elimination: SymbolicCholesky, what: str) -> None:
    if elimination.fill > limits.FACTOR_ENTRIES:
        raise PhyloformulaError(
            f"{what} would need a Cholesky factor of more than {limits.FACTOR_ENTRIES:,} numbers, which is above the "
            "limit. Use fewer levels, or a structure in which each level has fewer neighbours."
        )


def factorise(elimination: SymbolicCholesky, entries: Array) -> Array:
    """Return the Cholesky factor, in the elimination's layout."""
    layout = elimination.layout
    shapes = (layout.numbers,), (layout.work_space,), (elimination.size,)
    return run(sparse_kernels.factorise, shapes, [entries, blas.routines(), *layout], _factorise_pullback, 1)[0]


def _factorise_pullback(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    shapes = (inputs[-1].type.shape, outputs[0].type.shape, outputs[1].type.shape)
    return [run(sparse_kernels.factorise_adjoint, shapes, [cotangents[0], outputs[0], *inputs[1:]])[0], *[None] * 8]


def _solve(elimination: SymbolicCholesky, factor: Array, information: Array, noise: Array) -> list[Array]:
    layout = elimination.layout
    arrays = [factor, information, noise, layout.order, layout.columns, layout.rows]
    return run(sparse_kernels.transport, (1, None, (2, elimination.size)), arrays, _solve_pullback)


def _solve_pullback(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    arrays = [*cotangents[:2], outputs[2], inputs[0], *inputs[3:]]
    return [*run(sparse_kernels.transport_adjoint, (3, 0, 0, 0), arrays)[:3], None, None, None]


def _in_chunks(elimination: SymbolicCholesky, compute: Any, entries: Array, *vectors: Array) -> list[Array]:
    """Call `compute` on a few draws at a time, since each draw has a Cholesky factor of its own."""
    if ops.is_symbolic(entries, *vectors) or entries.ndim == 1:
        return compute(entries, *vectors)
    step = max(1, HELD_NUMBERS // elimination.layout.numbers)
    chunks = [
        compute(*(array[start : start + step] if array.ndim > 1 else array for array in (entries, *vectors)))
        for start in range(0, len(entries), step)
    ]
    return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def transport(elimination: SymbolicCholesky, entries: Array, information: Array, noise: Array) -> tuple[Array, Array]:
    """Turn standard normal noise into a draw. Also return the log Jacobian, `-log(det(Q)) / 2`, of shape (..., 1)."""

    def compute(entries: Array, information: Array, noise: Array) -> list[Array]:
        return _solve(elimination, factorise(elimination, entries), information, noise)[:2]

    values, log_jacobian = _in_chunks(elimination, compute, entries, information, noise)
    return values, log_jacobian


def moments(elimination: SymbolicCholesky, entries: Floats, information: Floats) -> tuple[Floats, Floats]:
    """Return the means, and the covariances at the places of the entries. Takes NumPy arrays only."""
    layout = elimination.layout

    def compute(entries: Floats, information: Floats) -> list[Floats]:
        factor = factorise(elimination, entries)
        means = _solve(elimination, factor, information, np.zeros(elimination.size))[0]
        # The inverse is the derivative of the log determinant.
        d_factor, diagonal = np.zeros_like(factor), layout.columns[:, 0]
        d_factor[..., diagonal] = 1 / factor[..., diagonal]
        shapes = layout.places.shape, (layout.numbers,), (layout.work_space,)
        slopes = sparse_kernels.factorise_adjoint.evaluate(shapes, [d_factor, factor, blas.routines(), *layout], 1)[0]
        return [means, np.where(elimination.first == elimination.second, 2 * slopes, slopes)]

    means, covariances = _in_chunks(elimination, compute, entries, information)
    return means, covariances


def variances(elimination: SymbolicCholesky, entries: Floats) -> Floats:
    """Return the diagonal of the inverse."""
    is_diagonal = elimination.first == elimination.second
    inverse = moments(elimination, entries, np.zeros(elimination.size))[1]
    return inverse[..., is_diagonal][..., np.argsort(elimination.first[is_diagonal])]


def log_determinant(elimination: SymbolicCholesky, entries: Array) -> Array:
    return -2 * transport(elimination, entries, *np.zeros((2, elimination.size)))[1]


def covariance(elimination: SymbolicCholesky, entries: Floats, unknowns: Indices) -> Floats:
    """Return some rows and columns of the inverse, as a dense matrix."""
    factor, zeros = factorise(elimination, entries), np.zeros(elimination.size)
    chunks = np.array_split(unknowns, 1 + len(unknowns) * elimination.size // HELD_NUMBERS)
    units = ((some[:, None] == np.arange(elimination.size)).astype(float) for some in chunks if len(some))
    return np.concatenate([_solve(elimination, factor, some, zeros)[0][:, unknowns] for some in units])
