"""Gaussian effects on a tree, given Gaussian information at its nodes, in time linear in their number.

These take NumPy arrays, with or without a leading draw axis, or PyTensor variables. With `M` nodes and `k`
effects at each, the arguments are:

parent       (M,) each node's parent, which precedes it; node 0 is the root, whose value is 0
scale        (..., M, k, k) the matrix `R` in `v = carry * v_parent + R e`
carry        (..., M)
precision    (..., M, k, k) symmetric, and
information  (..., M, k): each node contributes `exp(information' v - v' precision v / 2)`
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from phyloformula import ops
from phyloformula.gaussian import block_kernels, scalar_kernels
from phyloformula.native.kernel import Kernel
from phyloformula.ops import Array, Indices

# For each output of a kernel, the input that has its shape; None for one number.
TRANSPORT_LIKE = (4, None, 4, 3, 4, 3)
ADJOINT_LIKE = (2, 3, 2, 0, 0, 2)
MOMENTS_LIKE = (4, None, 3, 1, 1)


class Field(NamedTuple):
    parent: Indices
    scale: Array
    carry: Array
    precision: Array
    information: Array

    @property
    def k(self) -> int:
        shape = self.information.type.shape if ops.is_symbolic(self.information) else self.information.shape
        return shape[-1]

    def scalar(self) -> tuple[Array, ...]:
        return self.parent, self.scale[..., 0, 0], self.carry, self.precision[..., 0, 0], self.information[..., 0]


def run(
    kernel: Kernel, like: Sequence[int | None], arrays: Sequence[Array], adjoint: Any = None, wanted: int | None = None
) -> list[Array]:
    """Return a kernel's outputs: numbers for each draw, or a graph."""
    if ops.is_symbolic(*arrays):
        from phyloformula.native.kernel_op import KernelOp

        return KernelOp(kernel, like, adjoint)(*arrays, return_list=True)
    return kernel.evaluate(like, arrays, wanted)


@cache
def _transport_adjoint(k: int) -> Callable[..., Any]:
    kernel = scalar_kernels.transport_adjoint if k == 1 else block_kernels.transport_adjoint(k)

    def adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        parent, scale, carry, _, _, noise = inputs
        arrays = [cotangents[0], parent, scale, carry, noise, outputs[0], *outputs[2:], cotangents[1]]
        return [None, *run(kernel, ADJOINT_LIKE, arrays)[:5]]

    return adjoint


def transport(field: Field, noise: Array) -> tuple[Array, Array]:
    """Turn standard normal `noise` (..., M, k) into values of the nodes, distributed as the field says.

    Also returns, with shape (..., 1), the log prior density of those values plus the log Jacobian of the map.
    """
    if field.k == 1:
        arrays = [*field.scalar(), noise[..., 0]]
        values, density, *_ = run(scalar_kernels.transport, TRANSPORT_LIKE, arrays, _transport_adjoint(1), 2)
        return values[..., None], density
    kernel = block_kernels.transport(field.k)
    values, density, *_ = run(kernel, TRANSPORT_LIKE, [*field, noise], _transport_adjoint(field.k), 2)
    return values, density


def _envelope(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    _, _, variance, d_scale, d_carry = outputs
    return [None, cotangents[1] * d_scale, cotangents[1] * d_carry, cotangents[1] * -0.5 * variance, None]


def integrate(field: Field) -> tuple[Array, Array]:
    """Return the nodes' means, and what turns the rows' log-likelihood at those means into the log marginal.

    The gradient is right only for that sum, and only when the information is exactly that of the rows.
    """
    if field.k > 1:
        return transport(field, np.zeros((len(field.parent), field.k)))
    mean, density, *_ = run(scalar_kernels.moments, MOMENTS_LIKE, field.scalar(), _envelope)
    return mean[..., None], density


def moments(field: Field) -> tuple[Array, Array]:
    """Return the nodes' means (..., M, k) and covariances (..., M, k, k). Takes NumPy arrays only."""
    if field.k == 1:
        mean, _, variance, *_ = run(scalar_kernels.moments, MOMENTS_LIKE, field.scalar())
        return mean[..., None], variance[..., None, None]
    noise = np.zeros((len(field.parent), field.k))
    mean, _, _, precision, _, root = run(block_kernels.transport(field.k), TRANSPORT_LIKE, [*field, noise])
    return mean, run(block_kernels.variances(field.k), (3,), [*field[:3], precision, root])[0]


def load_kernels(sizes: set[int]) -> list[int]:
    """Have `moments` ready for these numbers of effects, so that compiling it is not timed as sampling."""
    return [(scalar_kernels.moments if k == 1 else block_kernels.variances(k)).address for k in sizes]
