"""Records kernel calls on a flat memory of floats.

A value on the tape is either known (a NumPy array) or `Cells`: the positions in memory where its elements
will be. Reshaping, indexing and joining only rearrange positions, so they cost nothing at run time until
arithmetic needs its operand in one piece.
"""

import hashlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from phyloformula.native import primitives
from phyloformula.native.kernel import NativeKernel
from phyloformula.ops import Floats, Indices

NARROW = 16  # a matrix with a side this short is multiplied by our own loops, without BLAS


@dataclass(frozen=True, eq=False)
class Cells:
    """A value that is computed at run time: the position in memory of each of its elements."""

    at: Indices

    @property
    def shape(self) -> tuple[int, ...]:
        return self.at.shape


class Span(NamedTuple):
    """A C-contiguous array in memory."""

    start: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cells(self) -> Cells:
        return Cells(np.arange(self.start, self.start + self.size).reshape(self.shape))


@dataclass(frozen=True, eq=False)
class KernelCall:
    kernel: NativeKernel
    outputs: tuple[Span, ...]
    inputs: tuple[Span | np.ndarray, ...]


type Value = Cells | np.ndarray


def rearrange(value: Value, function: Any) -> Value:
    """Apply a function that only moves elements: to a known value itself, or else to its positions."""
    return Cells(function(value.at)) if isinstance(value, Cells) else function(value)


def is_contiguous(value: Value) -> bool:
    if not isinstance(value, Cells):
        return value.flags.c_contiguous
    flat = value.at.ravel()
    return flat.size < 2 or (flat[-1] - flat[0] == flat.size - 1 and bool((flat[1:] > flat[:-1]).all()))


class TapeRequest(NamedTuple):
    """One request to a tape, and the places of its outputs. With no kernel, it asks to store its one input."""

    kernel: NativeKernel | None
    shapes: tuple[tuple[int, ...], ...]
    inputs: tuple[Span | np.ndarray, ...]
    outputs: tuple[Span, ...]


class Tape:
    """The kernel calls, buffers and constants recorded so far. It may repeat the requests of an `earlier` tape."""

    def __init__(self, earlier: "Tape | None" = None) -> None:
        self.size = 0
        self.buffers: list[Span] = []
        self.calls: list[KernelCall] = []
        self.stored: dict[Span, Floats] = {}
        self.requests: list[TapeRequest] = []
        self._recorded: dict[Any, tuple[Span, ...]] = {}
        self._constants: dict[Any, np.ndarray] = dict(earlier._constants) if earlier else {}

    def allocate(self, shape: tuple[int, ...]) -> Span:
        span = Span(self.size, tuple(shape))
        self.buffers.append(span)
        # The gap keeps neighbouring buffers from passing for one contiguous array.
        self.size += span.size + 1
        return span

    def constant(self, array: np.ndarray, dtype: type) -> np.ndarray:
        """Return the one shared copy of an array."""
        array = np.asarray(array, dtype=dtype, order="C")
        return self._constants.setdefault((dtype, array.shape, hashlib.sha1(array.data).digest()), array)

    def cells(self, value: Value) -> Cells:
        """Return a value's positions in memory. A known value is stored there first."""
        if isinstance(value, Cells):
            return value
        uniform = value.size > 0 and (value == value.flat[0]).all()
        array = self.constant(value.flat[:1] if uniform else value, np.float64)
        at = self._record(None, (array.shape,), (array,))[0].cells().at
        return Cells(np.broadcast_to(at[0], value.shape) if uniform else at)

    def _operand(self, value: Value, kind: str) -> Span | np.ndarray:
        if not isinstance(value, Cells):
            return self.constant(value, np.float64 if kind == "f" else np.int64)
        if is_contiguous(value):
            return Span(int(value.at.flat[0]) if value.at.size else 0, value.shape)
        return Span(self.gather(value).start, value.shape)

    def gather(self, value: Cells) -> Span:
        cells = self.constant(value.at.ravel(), np.int64)
        return self._record(primitives.gather, (cells.shape,), (Span(0, (0,)), cells))[0]

    def _record(
        self, kernel: NativeKernel | None, shapes: tuple[Any, ...], inputs: tuple[Any, ...]
    ) -> tuple[Span, ...]:
        key = (kernel, shapes, tuple(item if isinstance(item, Span) else id(item) for item in inputs))
        if key not in self._recorded:
            self._recorded[key] = tuple(self.allocate(shape) for shape in shapes)
            if kernel is None:
                self.stored[self._recorded[key][0]] = inputs[0]
            else:
                self.calls.append(KernelCall(kernel, self._recorded[key], inputs))
        self.requests.append(TapeRequest(kernel, shapes, inputs, self._recorded[key]))
        return self._recorded[key]

    def repeat(self, request: TapeRequest) -> bool:
        """Record a request of the earlier tape, and tell whether its outputs go to the same places here."""
        return self._record(request.kernel, request.shapes, request.inputs) == request.outputs

    def call(self, kernel: NativeKernel, shapes: list[tuple[int, ...]], inputs: list[Value]) -> list[Cells]:
        """Record a call, unless the same one is on the tape already, and return its outputs."""
        kinds = [kind for kind, _ in kernel.layout[len(shapes) :]]
        operands = tuple(self._operand(value, kind) for value, kind in zip(inputs, kinds, strict=True))
        return [span.cells() for span in self._record(kernel, tuple(shapes), operands)]

    def matmul(self, left: Value, right: Value) -> Cells:
        """Multiply two matrices, of which one is thin, reading the larger in the order it is stored."""
        if right.shape[1] > left.shape[0]:
            return Cells(self.matmul(rearrange(right, np.transpose), rearrange(left, np.transpose)).at.T)
        rows, inner = left.shape
        flipped, vectors = rearrange(left, np.transpose), rearrange(right, np.transpose)
        if min(rows, inner) < NARROW and (not isinstance(left, Cells) or is_contiguous(left) == is_contiguous(flipped)):
            by_rows = inner >= rows
        else:
            by_rows = is_contiguous(left)
        kernel, matrix = (primitives.inner_products, left) if by_rows else (primitives.combinations, flipped)
        return Cells(self.call(kernel, [(right.shape[1], rows)], [matrix, vectors])[0].at.T)
