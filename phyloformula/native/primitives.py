"""The kernels that graphs are lowered to. All data are float64, whatever the graph's types."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import pytensor
from pytensor.link.numba.cache import compile_numba_function_src

from phyloformula.native import elementary
from phyloformula.native.kernel import NativeKernel, kernel
from phyloformula.ops import Floats, Indices

VECTORISED = ("exp", "log", "log1p", "sigmoid", "softplus")


@kernel("f1 f1 i1")
def gather(out: Floats, memory: Floats, cells: Indices) -> None:
    for i in range(len(out)):
        out[i] = memory[np.uint64(cells[i])]


@kernel("f1 f1 i1")
def sum_into(out: Floats, values: Floats, places: Indices) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for i in range(len(values)):
        out[np.uint64(places[i])] += values[i]


@kernel("f2 f2 f2")
def inner_products(out: Floats, rows: Floats, vectors: Floats) -> None:
    """out = vectors @ rows.T"""
    for i in range(len(rows)):
        for j in range(len(vectors)):
            total = 0.0
            for k in range(rows.shape[1]):
                total += rows[i, k] * vectors[j, k]
            out[j, i] = total


@kernel("f2 f2 f2")
def combinations(out: Floats, rows: Floats, weights: Floats) -> None:
    """out = weights @ rows"""
    for j in range(len(weights)):
        for i in range(rows.shape[1]):
            out[j, i] = weights[j, 0] * rows[0, i]
        for k in range(1, len(rows)):
            weight = weights[j, k]
            for i in range(rows.shape[1]):
                out[j, i] += weight * rows[k, i]


def _numba_form(node: Any) -> tuple[Any, str]:
    """Return PyTensor's own numba function for a node, and a key that identifies it."""
    from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

    function, key = numba_funcify_and_cache_key(node.op, node=node)
    if key is None:
        raise NotImplementedError(f"PyTensor has no numba form of {node.op} that can be cached")
    return function, f"{key} {pytensor.config.numba__fastmath}"


def _generated(source: str, function: Any, layout: str, key: str) -> NativeKernel:
    def make_body() -> Callable[..., None]:
        return compile_numba_function_src(source, "body", {"np": np, "function": function})

    return NativeKernel(make_body, layout, key)


def _as(dtype: str) -> str:
    return "np.bool_" if dtype == "bool" else f"np.{dtype}"


@cache
def elementwise(scalar_op: Any, dtypes: tuple[str, ...], is_single: tuple[bool, ...]) -> NativeKernel:
    """Return a loop of a PyTensor scalar Op. Inputs marked `is_single` have one element, used throughout."""
    function, key = _numba_form(scalar_op.make_node(*(pytensor.scalar.get_scalar_type(dtype)() for dtype in dtypes)))
    if (name := type(scalar_op).__name__.lower()) in VECTORISED:
        function, key = getattr(elementary, name), ""
    names = [f"x{i}" for i in range(len(dtypes))]
    singles = "".join(f"    {x}_0 = {x}[0]\n" for x, single in zip(names, is_single, strict=True) if single)
    arguments = ", ".join(
        f"{_as(dtype)}({x}{'_0' if single else '[i]'})"
        for x, dtype, single in zip(names, dtypes, is_single, strict=True)
    )
    source = (
        f"def body(out, {', '.join(names)}):\n{singles}    for i in range(len(out)): out[i] = function({arguments})"
    )
    return _generated(source, function, "f1 " * (1 + len(names)), key)


_WHOLE_NODES: dict[str, NativeKernel] = {}


def whole_node(node: Any) -> NativeKernel:
    """Return a kernel for any other node, such as a Cholesky factorisation. Its outputs are flat."""
    function, key = _numba_form(node)
    outputs = [f"out{i}" for i in range(len(node.outputs))]
    inputs = [f"x{i}" for i in range(len(node.inputs))]
    arguments = ", ".join(
        (x if variable.ndim else f"np.array({x}[0])")
        + ("" if variable.dtype == "float64" else f".astype({_as(variable.dtype)})")
        for x, variable in zip(inputs, node.inputs, strict=True)
    )
    source = f"def body({', '.join(outputs + inputs)}):\n"
    source += f"    {', '.join(f'{out}_' for out in outputs)} = function({arguments})\n"
    source += "".join(f"    for i, value in enumerate(np.ravel({out}_)): {out}[i] = value\n" for out in outputs)
    layout = "f1 " * len(outputs) + " ".join(f"f{max(variable.ndim, 1)}" for variable in node.inputs)
    return _WHOLE_NODES.setdefault(key + source + layout, _generated(source, function, layout, key))
