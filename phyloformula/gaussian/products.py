"""Products of a tall matrix and a small one, by BLAS and in the order they are stored, which spares graphs a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from phyloformula import ops
from phyloformula.gaussian.passes import run
from phyloformula.native.kernel import kernel
from phyloformula.ops import Array, Floats

LEAST = 4  # columns, below which plain loops over the rows are quicker


@kernel("f2 f2 f2")
def _product(out: Floats, tall: Floats, small: Floats) -> None:
    np.dot(tall, small, out)


@kernel("f2 f2 f2")
def _cross_product(out: Floats, left: Floats, right: Floats) -> None:
    np.dot(left.T, right, out)


def _adjoint(inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
    (tall, small), (cotangent,) = inputs, cotangents
    d_tall = run(_product, (ops.shape(tall),), [cotangent, small.T])[0]
    return [d_tall, run(_cross_product, (ops.shape(small),), [tall, cotangent])[0]]


def product(tall: Array, small: Array, shape: tuple[int, int, int]) -> Array:
    """Return `tall @ small`. `shape` has the rows, inner size and columns, which a graph may not know."""
    if not ops.is_symbolic(tall, small) or max(shape[1:]) < LEAST:
        return tall @ small
    xp, (rows, inner, columns) = ops.namespace(tall, small), shape
    arrays = [xp.specify_shape(tall, (rows, inner)), xp.specify_shape(small, (inner, columns))]
    return run(_product, ((rows, columns),), arrays, _adjoint)[0]
