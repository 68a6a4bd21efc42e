"""Lowers one graph for many sets of data, repeating the work only for nodes whose operands have changed.

The tape comes out as `lowering.lower` would write it. A node with the same operands as the first time makes the same
requests of the tape, so these are repeated; and if they get the same places, its results are the same too.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.traversal import toposort

from phyloformula.native.lowering import Values, lower_node
from phyloformula.native.tape import Cells, Tape, TapeRequest, Value

MOST_CELLS = 2**18  # in a tape that is remembered


class LoweredNode(NamedTuple):
    operands: list[Value]
    requests: list[TapeRequest]
    results: list[Value]


class Lowerer:
    """Remembers the first lowering of one graph."""

    def __init__(self) -> None:
        self._first_tape: Tape | None = None
        self._first: dict[Apply, LoweredNode] = {}

    def new_tape(self) -> Tape:
        return Tape(self._first_tape)

    def lower(self, tape: Tape, inputs: dict[Any, Value], outputs: Sequence[Any]) -> list[Value]:
        """As `lowering.lower`, on a `new_tape`. The arrays in `inputs` must never change."""
        values, lowered = Values(inputs), {}
        with np.errstate(all="ignore"):
            for node in self._first or toposort(outputs, blockers=list(inputs)):
                lowered[node] = self._lower_node(tape, node, [values[variable] for variable in node.inputs])
                values.update(zip(node.outputs, lowered[node].results, strict=True))
        if not self._first and tape.size <= MOST_CELLS:
            self._first_tape, self._first = tape, lowered
        return [values[output] for output in outputs]

    def _lower_node(self, tape: Tape, node: Apply, operands: list[Value]) -> LoweredNode:
        first = self._first.get(node)
        if first and all(map(_is_same, first.operands, operands)) and all(map(tape.repeat, first.requests)):
            return first
        start = len(tape.requests)
        results = lower_node(tape, node, operands)
        return LoweredNode(operands, tape.requests[start:], results)


def _is_same(one: Value, other: Value) -> bool:
    """Tell whether two values are identical. Strides count: they choose between kernels that round differently."""
    if one is other:
        return True
    if isinstance(one, Cells) and isinstance(other, Cells):
        return _is_same(one.at, other.at)
    if isinstance(one, Cells) or isinstance(other, Cells):
        return False
    is_alike = (one.dtype, one.shape, one.strides) == (other.dtype, other.shape, other.strides)
    return is_alike and one.tobytes() == other.tobytes()
