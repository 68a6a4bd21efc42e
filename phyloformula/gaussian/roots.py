"""Square roots of a fixed covariance that are applied without being made: `levels = L @ noise`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from phyloformula import ops
from phyloformula.gaussian.passes import run
from phyloformula.gaussian.process import TreeProcess
from phyloformula.native.kernel import kernel
from phyloformula.ops import Array, Floats, Indices

AT_ONCE = 64  # columns of a dense covariance


class Root(Protocol):
    @property
    def size(self) -> int:
        """The number of columns of `L`."""

    def apply(self, noise: Array) -> Array:
        """Turn noise of shape (..., size, columns) into levels of shape (..., levels, columns)."""

    def transposed(self, levels: Floats) -> Floats:
        """Return `L' @ levels`, for a NumPy array of shape (levels, columns)."""

    def squared(self) -> "Root":
        """Return an approximation of `L` with each entry squared. It only guides the sampler."""


@dataclass(frozen=True, eq=False)
class DenseRoot:
    matrix: Floats

    @property
    def size(self) -> int:
        return self.matrix.shape[1]

    def apply(self, noise: Array) -> Array:
        return ops.apply_matrix(self.matrix, noise.mT).mT

    def transposed(self, levels: Floats) -> Floats:
        return self.matrix.T @ levels

    def squared(self) -> "DenseRoot":
        return DenseRoot(self.matrix**2)


@kernel("f2 f2 i1 f1 i2 f2")
def _descend(x: Floats, noise: Floats, sources: Indices, scale: Floats, parents: Indices, shares: Floats) -> None:
    for i in range(len(x)):
        one, other, own = np.uint64(parents[i, 0]), np.uint64(parents[i, 1]), np.uint64(sources[i])
        for c in range(x.shape[1]):
            x[i, c] = scale[i] * noise[own, c]
        if i:
            for c in range(x.shape[1]):
                x[i, c] += shares[i, 0] * x[one, c] + shares[i, 1] * x[other, c]


@kernel("f2 f2 f2 i1 f1 i2 f2")
def _ascend(
    d_noise: Floats, total: Floats, d_x: Floats, sources: Indices, scale: Floats, parents: Indices, shares: Floats
) -> None:
    """The transpose of `_descend`."""
    for i in range(len(d_noise)):
        for c in range(d_x.shape[1]):
            d_noise[i, c] = 0.0
    for i in range(len(d_x)):
        for c in range(d_x.shape[1]):
            total[i, c] = d_x[i, c]
    for i in range(len(d_x) - 1, -1, -1):
        one, other, own = np.uint64(parents[i, 0]), np.uint64(parents[i, 1]), np.uint64(sources[i])
        for c in range(d_x.shape[1]):
            pull = total[i, c]
            d_noise[own, c] += scale[i] * pull
            total[one, c] += shares[i, 0] * pull
            total[other, c] += shares[i, 1] * pull


def _descend_pullback(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    return [run(_ascend, (inputs[0].type.shape, 0), [cotangents[0], *inputs[1:]])[0], None, None, None, None]


@dataclass(frozen=True, eq=False)
class Recursion:
    """Each node is `shares @ x[parents] + scale * noise[source]`. Node 0 is 0, and stands for an absent parent."""

    size: int
    sources: Indices
    scale: Floats
    parents: Indices  # (nodes, 2), which precede their node
    shares: Floats  # (nodes, 2)
    levels: Indices

    def _arrays(self) -> list[np.ndarray]:
        return [self.sources, self.scale, self.parents, self.shares]

    def apply(self, noise: Array) -> Array:
        shape = len(self.scale), ops.shape(noise)[-1]
        return ops.take(run(_descend, (shape,), [noise, *self._arrays()], _descend_pullback)[0], self.levels, -2)

    def transposed(self, levels: Floats) -> Floats:
        at_nodes = ops.sum_by(levels.T, self.levels, len(self.scale)).T
        return run(_ascend, ((self.size, levels.shape[1]), 0), [at_nodes, *self._arrays()])[0]

    def squared(self) -> "Recursion":
        """Exact unless two paths lead from some noise to one level, as in an inbred pedigree."""
        return replace(self, scale=self.scale**2, shares=self.shares**2)

    def covariance(self) -> Floats:
        count = len(self.levels)
        units = (np.eye(count, min(AT_ONCE, count - start), -start) for start in range(0, count, AT_ONCE))
        return np.hstack([self.apply(self.transposed(some)) for some in units])


def independent_contrasts(process: TreeProcess) -> Recursion:
    """Return the root of a tree's covariance whose noise is Felsenstein's (1985) contrasts: one number a tip.

    Going up, two estimates of a node are merged into their weighted mean and their difference. The recursion undoes
    those merges from the root down. The process's levels must be distinct leaves.
    """
    # For each tip, then each merged mean: the mean that it was merged into, its share of that, its scale and source.
    steps: list[tuple[int, float, float, int]] = [(-1, 0.0, 0.0, 0)] * len(process.levels)
    # A node's estimate so far: which of those it is a multiple of, that multiple, and its variance about the node.
    estimates = {node: (level, 1.0, 0.0) for level, node in enumerate(process.levels.tolist())}
    sources = 0
    for node in range(len(process.parent) - 1, 0, -1):
        if node not in estimates:
            continue
        (number, multiple, variance), above, carry = estimates.pop(node), int(process.parent[node]), process.carry[node]
        variance += process.scale[node] ** 2
        if above == 0 or carry == 0:
            steps[number] = (-1, 0.0, np.sqrt(variance) / multiple, sources)
            sources += 1
            continue
        multiple, variance = multiple / carry, variance / carry**2
        if above not in estimates:
            estimates[above] = number, multiple, variance
            continue
        other, other_multiple, other_variance = estimates[above]
        total = variance + other_variance
        spread = 1 / np.sqrt(total) if total > 0 else 0.0
        steps[number] = (len(steps), 1 / multiple, variance * spread / multiple, sources)
        steps[other] = (len(steps), 1 / other_multiple, -other_variance * spread / other_multiple, sources)
        estimates[above], sources = (len(steps), 1.0, variance * other_variance * spread**2), sources + 1
        steps.append(steps[0])
    merged, share, scale, source = np.array([(-1, 0, 0, 0), *steps[::-1]]).T
    parents = np.column_stack([np.where(merged < 0, 0, len(steps) - merged), np.zeros_like(merged)]).astype(np.int64)
    levels = len(steps) - np.arange(len(process.levels))
    return Recursion(
        sources, source.astype(np.int64), scale, parents, np.column_stack([share, np.zeros_like(share)]), levels
    )


@dataclass(frozen=True, eq=False)
class Product:
    """The root of a Kronecker product, `L_left Z L_right'`, at the cells `rows` and `columns` of that grid."""

    left: Root
    right: Root
    rows: Indices
    columns: Indices

    @property
    def size(self) -> int:
        return self.left.size * self.right.size

    @property
    def _grid(self) -> tuple[int, int]:
        return int(self.columns.max()) + 1, int(self.rows.max()) + 1

    def apply(self, noise: Array) -> Array:
        *draws, _, k = ops.shape(noise)
        width, height = self._grid
        half = self.left.apply(noise.reshape((*draws, self.left.size, self.right.size * k)))
        half = half.reshape((*draws, height, self.right.size, k)).swapaxes(-3, -2)
        whole = self.right.apply(half.reshape((*draws, self.right.size, height * k)))
        return ops.take(whole.reshape((*draws, width * height, k)), self.columns * height + self.rows, -2)

    def transposed(self, levels: Floats) -> Floats:
        (width, height), k = self._grid, levels.shape[1]
        grid = ops.sum_by(levels.T, self.columns * height + self.rows, width * height).T.reshape(width, height * k)
        half = self.right.transposed(grid).reshape(self.right.size, height, k).swapaxes(0, 1)
        return self.left.transposed(half.reshape(height, -1)).reshape(self.size, k)

    def squared(self) -> "Product":
        return replace(self, left=self.left.squared(), right=self.right.squared())
