"""A numba type for `WIDTH` floats that are computed on together, by the processor's vector instructions.

Kernels use it to treat several small matrices at once, one in each lane. Arithmetic is written as for floats.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import carray, types
from numba.extending import intrinsic, models, overload, register_model

from phyloformula.native.kernel import LANES as WIDTH
from phyloformula.native.kernel import jit
from phyloformula.ops import Floats, Indices

type Lanes = Any  # one value, or an array of them
type Addresses = Any  # of one row of an array for each lane

_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
_ADDRESSES = types.UniTuple(types.int64, WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"lanes{WIDTH}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    """In memory it is a packed struct, which needs no alignment beyond that of NumPy's arrays."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)

    def get_data_type(self) -> Any:
        return ir.LiteralStructType([_VECTOR], packed=True)

    def as_data(self, builder: Any, value: Any) -> Any:
        return builder.insert_value(self.get_data_type()(ir.Undefined), value, 0)

    def from_data(self, builder: Any, value: Any) -> Any:
        return builder.extract_value(value, 0)


_LANES = _LanesType()


def _vector_of(builder: Any, numbers: list[Any]) -> Any:
    vector = _VECTOR(ir.Undefined)
    for lane, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector


def _numbers_of(builder: Any, vector: Any) -> list[Any]:
    return [builder.extract_element(vector, ir.IntType(32)(lane)) for lane in range(WIDTH)]


def _as_vector(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _LANES:
        return value
    return _vector_of(builder, [context.cast(builder, value, numba_type, types.float64)] * WIDTH)


def _define_arithmetic(instruction: str, *functions: Callable[..., Any]) -> None:
    @intrinsic
    def compute(typing_context: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vectors = [_as_vector(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True)]
            return getattr(builder, instruction)(*vectors, flags=("contract",))

        return _LANES(left, right), generate

    for function in functions:
        overload(function, inline="always")(
            lambda left, right: (lambda left, right: compute(left, right)) if _LANES in (left, right) else None
        )


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)


@intrinsic
def repeat(typing_context: Any, number: Any) -> Any:
    """Return a number in every lane."""
    return _LANES(number), lambda context, builder, _, arguments: _as_vector(context, builder, arguments[0], number)


@intrinsic
def sqrt(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name, function_type = f"llvm.sqrt.v{WIDTH}f64", ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(
            builder.module.globals.get(name) or ir.Function(builder.module, function_type, name), arguments
        )

    return _LANES(_LANES), generate


@intrinsic
def lane(typing_context: Any, value: Any, number: Any) -> Any:
    """Return the float in one lane."""
    return types.float64(_LANES, types.int64), lambda _, builder, __, arguments: builder.extract_element(*arguments)


@intrinsic
def _lanes_at(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(_LANES)(types.int64), generate


@jit
def over(floats: Floats, shape: tuple[int, ...]) -> Lanes:
    """See a contiguous array of floats as one of lanes, with this shape."""
    return carray(_lanes_at(floats.ctypes.data), shape)


@intrinsic
def _addresses(typing_context: Any, start: Any, stride: Any, indices: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.inttoptr(arguments[2], ir.IntType(64).as_pointer())
        indices = [builder.load(builder.gep(first, [ir.IntType(64)(lane)])) for lane in range(WIDTH)]
        found = [builder.add(arguments[0], builder.mul(arguments[1], index)) for index in indices]
        return context.make_tuple(builder, _ADDRESSES, found)

    return _ADDRESSES(types.int64, types.int64, types.int64), generate


@jit
def rows(array: Floats, indices: Indices) -> Addresses:
    """Return the addresses of `array[indices]`, for `WIDTH` contiguous indices."""
    return _addresses(array.ctypes.data, array.strides[0], indices.ctypes.data)


def _pointers(builder: Any, addresses: Any, cell: Any) -> list[Any]:
    starts = [builder.extract_value(addresses, lane) for lane in range(WIDTH)]
    return [builder.gep(builder.inttoptr(start, ir.DoubleType().as_pointer()), [cell]) for start in starts]


@intrinsic
def load(typing_context: Any, addresses: Any, cell: Any) -> Any:
    """Return one cell of each of the `rows`, counted as if they were flat."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _vector_of(builder, [builder.load(pointer) for pointer in _pointers(builder, *arguments)])

    return _LANES(_ADDRESSES, types.int64), generate


def _writer(is_added: bool) -> Any:
    @intrinsic
    def write(typing_context: Any, addresses: Any, cell: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            numbers = _numbers_of(builder, arguments[2])
            for pointer, number in zip(_pointers(builder, *arguments[:2]), numbers, strict=True):
                builder.store(builder.fadd(builder.load(pointer), number) if is_added else number, pointer)
            return context.get_dummy_value()

        return types.void(_ADDRESSES, types.int64, _LANES), generate

    return write


store = _writer(is_added=False)
add = _writer(is_added=True)  # lane after lane, so that several may have the same row
