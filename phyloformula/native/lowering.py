"""Translates a PyTensor graph into kernel calls on a tape.

PyTensor's numba linker compiles each model as a whole, which takes 10 s or more. Here only single Ops are
compiled, once and for all models. Whatever depends on data alone is computed now and not at each gradient.
"""

import math
from collections.abc import Sequence
from functools import reduce, singledispatch
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from phyloformula.native import primitives
from phyloformula.native.kernel import output_shapes
from phyloformula.native.kernel_op import KernelOp
from phyloformula.native.tape import NARROW, Cells, Tape, Value, rearrange


def lower(tape: Tape, inputs: dict[Any, Value], outputs: Sequence[Any]) -> list[Value]:
    """Record on `tape` the calls that compute `outputs`. With only known inputs, this just evaluates them."""
    values = Values(inputs)
    with np.errstate(all="ignore"):
        for node in toposort(outputs, blockers=list(inputs)):
            results = lower_node(tape, node, [values[variable] for variable in node.inputs])
            values.update(zip(node.outputs, results, strict=True))
    return [values[output] for output in outputs]


def lower_node(tape: Tape, node: Apply, operands: list[Value]) -> list[Value]:
    """Record one node's calls. Its results depend only on the operands and on where the tape puts the outputs."""
    if isinstance(node.op, OpFromGraph):
        return lower(tape, dict(zip(node.op.inner_inputs, operands, strict=True)), node.op.inner_outputs)
    if any(isinstance(operand, Cells) for operand in operands):
        return _lower(node.op, node, tape, operands)
    return _perform(node, operands)


class Values(dict[Any, Value]):
    """The value of each variable so far. Constants are added when first read."""

    def __missing__(self, leaf: Any) -> Value:
        return self.setdefault(leaf, value_of(leaf))


def value_of(leaf: Any) -> np.ndarray:
    """Return the data of a constant or a shared variable."""
    return np.asarray(leaf.data if isinstance(leaf, Constant) else leaf.get_value(borrow=True))


def _perform(node: Apply, operands: Sequence[Any]) -> list[Any]:
    """Evaluate a node now, on NumPy arrays."""
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    typed = [
        operand[()] if isinstance(variable.type, ps.ScalarType) else operand
        for operand, variable in zip(operands, node.inputs, strict=True)
    ]
    op = node.op
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Second):
        return [np.broadcast_arrays(*typed)[1]]
    if isinstance(op, Elemwise) and isinstance(op.scalar_op, ps.Cast):
        return [typed[0].astype(node.outputs[0].dtype)]
    op.perform(node, typed, storage)
    return [np.asarray(cell[0]) for cell in storage]


@singledispatch
def _lower(op: Op, node: Apply, tape: Tape, operands: list[Value]) -> list[Value]:
    """Record one Op. This fallback calls PyTensor's numba form of it, and finds its shapes from a trial run."""
    trial = [
        (
            1 + np.eye(value.shape[-2], value.shape[-1]) * np.ones(value.shape)
            if len(value.shape) > 1
            else np.ones(value.shape)
        )
        if isinstance(value, Cells)
        else value
        for value in operands
    ]
    shapes = [result.shape for result in _perform(node, trial)]
    flat: list[tuple[int, ...]] = [(math.prod(shape),) for shape in shapes]
    results = tape.call(primitives.whole_node(node), flat, [rearrange(value, np.atleast_1d) for value in operands])
    return [Cells(result.at.reshape(shape)) for result, shape in zip(results, shapes, strict=True)]


@_lower.register
def _kernel(op: KernelOp, node: Apply, tape: Tape, operands: list[Value]) -> list[Value]:
    return [*tape.call(op.kernel, output_shapes(op.like, [operand.shape for operand in operands]), operands)]


@_lower.register
def _shape(op: Shape | Shape_i, node: Apply, tape: Tape, operands: list[Value]) -> list[Value]:
    return _perform(node, [tape.cells(operands[0]).at])


@_lower.register
def _unchanged(
    op: ViewOp | DeepCopyOp | CheckAndRaise | SpecifyShape | basic.TensorFromScalar | basic.ScalarFromTensor,
    node: Apply,
    tape: Tape,
    operands: list[Value],
) -> list[Value]:
    return operands[:1]


def _move(node: Apply, tape: Tape, operands: list[Value], data: slice) -> list[Value]:
    """Lower an Op that only rearranges `operands[data]`, by applying it to their positions in memory."""
    moved: list[Any] = list(operands)
    moved[data] = [tape.cells(value).at for value in operands[data]]
    if any(isinstance(value, Cells) for value in moved):
        raise NotImplementedError(f"The indices or sizes of {node.op} depend on parameters")
    return [Cells(result.astype(np.int64, copy=False)) for result in _perform(node, moved)]


@_lower.register
def _move_first(
    op: DimShuffle
    | subtensor.Subtensor
    | subtensor.AdvancedSubtensor
    | Reshape
    | JoinDims
    | SplitDims
    | basic.Alloc
    | basic.Split
    | basic.ExtractDiag
    | Repeat,
    node: Apply,
    tape: Tape,
    operands: list[Value],
) -> list[Value]:
    return _move(node, tape, operands, slice(1))


@_lower.register
def _move_all(op: basic.Join | basic.MakeVector, node: Apply, tape: Tape, operands: list[Value]) -> list[Value]:
    return _move(node, tape, operands, slice(None))


@_lower.register
def _increment(
    op: subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor, node: Apply, tape: Tape, operands: list[Value]
) -> list[Value]:
    if op.set_instead_of_inc:
        return _move(node, tape, operands, slice(2))
    base, addend, *indices = operands
    size = math.prod(base.shape)
    index = subtensor.unflatten_index_variables([np.asarray(entry)[()] for entry in indices], op.idx_list)
    places = np.asarray(np.arange(size).reshape(base.shape)[index])
    added = np.broadcast_to(tape.cells(addend).at, places.shape).ravel()
    if np.bincount(places.ravel(), minlength=1).max() <= 1:
        spread = tape.cells(np.zeros(size)).at.copy()
        spread[places.ravel()] = added
    else:
        spread = tape.call(primitives.sum_into, [(size,)], [Cells(added), places.ravel()])[0].at
    return [_binary(tape, ps.add, base, Cells(spread.reshape(base.shape)))]


def _is_all(value: Value, number: float) -> bool:
    return not isinstance(value, Cells) and bool((value == number).all())


def _binary(tape: Tape, scalar_op: Any, left: Value, right: Value) -> Value:
    """Add or multiply, skipping the zeros and ones that gradients are full of."""
    result = np.broadcast_shapes(left.shape, right.shape)
    if not isinstance(left, Cells) and not isinstance(right, Cells):
        return np.asarray((np.add if scalar_op == ps.add else np.multiply)(left, right, dtype=float))
    if math.prod(left.shape) < math.prod(right.shape) or not isinstance(left, Cells):
        left, right = right, left
    for one, other in ((left, right), (right, left)):
        if _is_all(other, 0 if scalar_op == ps.add else 1):
            return rearrange(one, lambda array: np.broadcast_to(array, result))
    return _loop(tape, scalar_op, ("float64", "float64"), [left, right])


def _compact(value: Value) -> Value:
    """Undo broadcasting, so that nothing is computed more than once."""
    array = value.at if isinstance(value, Cells) else value
    if array.size > 1 and array.flat[0] == array.flat[-1] and (array == array.flat[0]).all():
        return rearrange(value, lambda array: array[(slice(1),) * array.ndim])
    return value


def _loop(tape: Tape, scalar_op: Any, dtypes: tuple[str, ...], operands: list[Value]) -> Cells:
    """Record an elementwise kernel over the broadcast operands."""
    whole = np.broadcast_shapes(*(operand.shape for operand in operands))
    operands = [_compact(operand) for operand in operands]
    computed = np.broadcast_shapes(*(operand.shape for operand in operands))
    size = math.prod(computed)
    is_single = tuple(size != 1 and math.prod(operand.shape) == 1 for operand in operands)
    flat = [
        rearrange(operand, np.ravel if single else lambda array: np.broadcast_to(array, computed).ravel())
        for operand, single in zip(operands, is_single, strict=True)
    ]
    result = tape.call(primitives.elementwise(scalar_op, dtypes, is_single), [(size,)], flat)[0]
    return Cells(np.broadcast_to(result.at.reshape(computed), whole))


@_lower.register
def _elementwise(op: Elemwise, node: Apply, tape: Tape, operands: list[Value]) -> list[Value]:
    scalar_op = op.scalar_op
    whole = np.broadcast_shapes(*(operand.shape for operand in operands))

    def keep(value: Value) -> list[Value]:
        return [rearrange(value, lambda array: np.broadcast_to(array, whole))]

    if len(node.outputs) > 1:
        return _lower.dispatch(Op)(op, node, tape, operands)
    is_widening = isinstance(scalar_op, ps.Cast) and (
        node.inputs[0].dtype == "bool" or "float" in node.outputs[0].dtype
    )
    if is_widening or isinstance(scalar_op, ps.Second | ps.Identity):
        return keep(operands[-1])
    if isinstance(scalar_op, ps.Add | ps.Mul):
        # Small and known operands first, so that they are folded before the long loop.
        ordered = sorted(operands, key=lambda value: (math.prod(_compact(value).shape), isinstance(value, Cells)))
        plain = ps.add if isinstance(scalar_op, ps.Add) else ps.mul
        return [reduce(lambda left, right: _binary(tape, plain, left, right), ordered)]
    if isinstance(scalar_op, ps.Switch) and not isinstance(operands[0], Cells):
        return [Cells(np.where(operands[0], tape.cells(operands[1]).at, tape.cells(operands[2]).at))]
    if isinstance(scalar_op, ps.Switch) and operands[1] is operands[2]:
        return keep(operands[1])
    if isinstance(scalar_op, ps.TrueDiv) and not isinstance(operands[1], Cells):
        return [_binary(tape, ps.mul, operands[0], np.asarray(1.0 / operands[1].astype(float)))]
    if isinstance(scalar_op, ps.Pow) and _is_all(operands[1], 1):
        return keep(operands[0])
    if isinstance(scalar_op, ps.Pow) and _is_all(operands[1], 2):
        return keep(_binary(tape, ps.mul, operands[0], operands[0]))
    is_logical = isinstance(scalar_op, ps.AND | ps.OR | ps.XOR | ps.Invert)
    dtypes = tuple(variable.dtype if is_logical else "float64" for variable in node.inputs)
    return [_loop(tape, scalar_op, dtypes, operands)]


@_lower.register
def _sum(op: Sum, node: Apply, tape: Tape, operands: list[Value]) -> list[Value]:
    at = tape.cells(operands[0]).at
    axes = tuple(range(at.ndim)) if op.axis is None else tuple(op.axis)
    at = np.moveaxis(at, axes, range(at.ndim - len(axes), at.ndim))
    kept = at.shape[: at.ndim - len(axes)]
    if at.size == 0:
        return [np.zeros(kept)]
    rows = at.reshape(math.prod(kept), -1)
    total = rows if rows.shape[1] == 1 else tape.matmul(Cells(rows), np.ones((rows.shape[1], 1))).at
    return [Cells(total.reshape(kept))]


@_lower.register
def _dot(op: Dot | Blockwise, node: Apply, tape: Tape, operands: list[Value]) -> list[Value]:
    is_product = isinstance(getattr(op, "core_op", op), Dot) and node.outputs[0].ndim == 2
    if not is_product or min(*operands[0].shape, *operands[1].shape) > NARROW:
        if isinstance(op, Blockwise) and op.batch_ndim(node) == 0:
            return lower_node(tape, op.core_op.make_node(*node.inputs), operands)
        return _lower.dispatch(Op)(op, node, tape, operands)
    left, right = operands
    if left.shape[1] == 1:
        return [_binary(tape, ps.mul, left, right)]
    return [tape.matmul(left, right)]
