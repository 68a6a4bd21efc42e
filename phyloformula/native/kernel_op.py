"""A kernel as a PyTensor Op."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from phyloformula.native.kernel import Like, NativeKernel, output_shapes


class KernelOp(Op):
    """Runs a kernel whose first arguments are its outputs.

    Parameters
    ----------
    like
        Gives each output's shape.
    adjoint
        Maps inputs, outputs and the outputs' cotangents to the inputs' cotangents (None where there is none).
    """

    __props__ = ("kernel", "like", "adjoint")

    def __init__(self, kernel: NativeKernel, like: Like, adjoint: Callable[..., Any] | None = None) -> None:
        self.kernel, self.like, self.adjoint = kernel, tuple(like), adjoint

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(value) for value in inputs]
        shapes = output_shapes(self.like, [tensor.type.shape for tensor in tensors])
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def perform(self, node: Apply, inputs: Sequence[Any], storage: list[list[Any]]) -> None:
        for cell, output in zip(storage, self.kernel.evaluate(self.like, inputs), strict=True):
            cell[0] = output

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[kind == "f"] * len(self.like) for kind, _ in self.kernel.layout[len(self.like) :]]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        if self.adjoint is None:
            raise NotImplementedError("This kernel has no gradient")
        filled = [
            output.zeros_like() if isinstance(cotangent.type, DisconnectedType) else cotangent
            for output, cotangent in zip(outputs, cotangents, strict=True)
        ]
        return [
            result if result is not None else disconnected_type() if "int" in variable.dtype else variable.zeros_like()
            for variable, result in zip(inputs, self.adjoint(inputs, outputs, filled), strict=True)
        ]
