"""Gaussian effects on a tree, given Gaussian information at its nodes, in time linear in their number.

These take NumPy arrays, with or without a leading draw axis, or PyTensor variables. With `M` nodes and `k`
effects at each, the arguments are:

parent       (M,) each node's parent, which precedes it; node 0 is the root, whose value is 0
scale        (..., M, k, k) the matrix `R` in `v = carry * v_parent + R e`
carry        (..., M)
precision    (..., M, k, k) symmetric, and
information  (..., M, k): each node contributes `exp(information' v - v' precision v / 2)`
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.gaussian import block_kernels, scalar_kernels
from phyloformula.gaussian.batches import by_depth
from phyloformula.native.kernel import LANES, Like, NativeKernel
from phyloformula.ops import Array, Indices

# The shapes of the scalar kernels' outputs.
TRANSPORT_LIKE = (4, None, 4, 3, 4, 3)
ADJOINT_LIKE = (2, 3, 2, 0, 0, 2)
MOMENTS_LIKE = (4, None, 3, 1, 1)


class TreeGaussian(NamedTuple):
    """Gaussian effects on a tree, with Gaussian information at its nodes. The module's docstring gives the shapes."""

    parent: Indices
    scale: Array
    carry: Array
    precision: Array
    information: Array

    @property
    def k(self) -> int:
        return ops.shape(self.information)[-1]

    def scalar(self) -> tuple[Array, ...]:
        return self.parent, self.scale[..., 0, 0], self.carry, self.precision[..., 0, 0], self.information[..., 0]


def run(
    kernel: NativeKernel, like: Like, arrays: Sequence[Array], adjoint: Any = None, wanted: int | None = None
) -> list[Array]:
    """Run a kernel on NumPy arrays, or add it to the graph of PyTensor variables with `adjoint` as its gradient."""
    if ops.is_symbolic(*arrays):
        from phyloformula.native.kernel_op import KernelOp

        return KernelOp(kernel, like, adjoint)(*arrays, return_list=True)
    return kernel.evaluate(like, arrays, wanted)


def _scalar_adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    parent, scale, carry, _, _, noise = inputs
    arrays = [cotangents[0], parent, scale, carry, noise, outputs[0], *outputs[2:], cotangents[1]]
    return [None, *run(scalar_kernels.transport_adjoint, ADJOINT_LIKE, arrays)[:5]]


def _block_adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    (*batches, _, carry, _, _, noise), (values, _, saved, kept, *_) = inputs, outputs
    size, k = values.type.shape
    like = ((size, k, k), (size,), (size, k, k), (size, k), (size, k), kept.type.shape, (11, k * k * LANES))
    arrays = [*cotangents[:2], *batches, carry, noise, values, saved, kept]
    return [None, None, None, *run(block_kernels.transport_adjoint(k), like, arrays)[:5]]


def node_batches(parent: Indices) -> tuple[Indices, Indices, Array]:
    """Return what the block kernels take for a tree: batches of nodes, their parents, and which are no repeats."""
    nodes, is_own = by_depth(parent)
    return nodes, parent[nodes], is_own


def _block_transport(field: TreeGaussian, noise: Array, wanted: int) -> list[Array]:
    batches, size, k = node_batches(field.parent), len(field.parent), field.k
    count, matrix = len(batches[0]), k * k * LANES
    like = ((size, k), None, (count, 4 * matrix), (count, 3 * k * LANES), (size, k, k), (3, matrix))
    return run(block_kernels.transport(k), like, [*batches, *field[1:], noise], _block_adjoint, wanted)


def transport(field: TreeGaussian, noise: Array) -> tuple[Array, Array]:
    """Turn standard normal `noise` (..., M, k) into values of the nodes, distributed as the field says.

    Also returns, with shape (..., 1), the log prior density of those values plus the log Jacobian of the map.
    """
    if field.k == 1:
        arrays = [*field.scalar(), noise[..., 0]]
        values, density, *_ = run(scalar_kernels.transport, TRANSPORT_LIKE, arrays, _scalar_adjoint, 2)
        return values[..., None], density
    values, density, *_ = _block_transport(field, noise, 2)
    return values, density


def _moments_adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    """Return the gradient of the marginal likelihood, from the slopes that `scalar_kernels.moments` computed."""
    _, _, variance, d_scale, d_carry = outputs
    return [None, cotangents[1] * d_scale, cotangents[1] * d_carry, cotangents[1] * -0.5 * variance, None]


def integrate(field: TreeGaussian) -> tuple[Array, Array]:
    """Return the nodes' means, and the term that turns the rows' log-likelihood there into the log marginal one.

    The gradient is right only for that sum, and only when the information is exactly that of the rows.
    """
    if field.k > 1:
        return transport(field, np.zeros((len(field.parent), field.k)))
    mean, density, *_ = run(scalar_kernels.moments, MOMENTS_LIKE, field.scalar(), _moments_adjoint)
    return mean[..., None], density


def moments(field: TreeGaussian) -> tuple[Array, Array]:
    """Return the nodes' means (..., M, k) and covariances (..., M, k, k). Takes NumPy arrays only."""
    if field.k == 1:
        mean, _, variance, *_ = run(scalar_kernels.moments, MOMENTS_LIKE, field.scalar())
        return mean[..., None], variance[..., None, None]
    size, k = len(field.parent), field.k
    mean, _, saved, *_ = _block_transport(field, np.zeros((size, k)), 3)
    arrays = [*node_batches(field.parent)[:2], field.carry, saved]
    return mean, run(block_kernels.variances(k), ((size, k, k), (3, k * k * LANES)), arrays, wanted=1)[0]


class Columns(NamedTuple):
    """Independent effects on one tree. `scale`, `precision` and `information` have shape (M, width)."""

    parent: Indices
    scale: Array
    carry: Array
    precision: Array
    information: Array
    width: int

    def _forest(self) -> TreeGaussian:
        """Hang a copy of the tree for each column from one root, interleaved so that their steps can overlap."""
        width, above = self.width, self.parent[1:, None]
        parent = np.append(0, np.where(above > 0, width * (above - 1) + np.arange(1, width + 1), 0))
        scale, precision, information = (array.ravel()[width - 1 :, None] for array in (self.scale, *self[3:5]))
        carry = ops.take(self.carry, np.arange(width - 1, len(self.parent) * width) // width)
        return TreeGaussian(parent, scale[..., None], carry, precision[..., None], information)

    def _by_column(self, forest: Array) -> Array:
        return ops.concatenate([np.zeros(self.width - 1), forest.ravel()]).reshape((len(self.parent), self.width))

    def transport(self, noise: Array) -> tuple[Array, Array]:
        values, density = transport(self._forest(), noise.ravel()[self.width - 1 :, None])
        return self._by_column(values), density - ops.square(noise[0, :-1]).sum() / 2

    def integrate(self) -> tuple[Array, Array]:
        means, density = integrate(self._forest())
        return self._by_column(means), density

    def moments(self) -> tuple[Array, Array]:
        means, variances = moments(self._forest())
        return self._by_column(means), self._by_column(variances)


def load_moments(k: int) -> int:
    """Compile or load the kernel that `moments` needs for `k` effects, and return its address."""
    return (scalar_kernels.moments if k == 1 else block_kernels.variances(k)).address
