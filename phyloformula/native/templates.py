"""Differentiates a graph once for all the graphs that differ from it only in their data.

Deriving a log density and its gradient takes longer than sampling a small model. So the data, the trees and the
priors' numbers are first replaced by variables, and what is derived from that template serves every graph with the
same outline. Their values return when the template is lowered. A graph's first use goes the same way as later ones,
so results never depend on what was fitted before.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.variable import TensorConstant

from phyloformula.native.lowering import value_of
from phyloformula.native.program import Inputs, Outputs, Program
from phyloformula.native.relowering import Lowerer

MOST_TEMPLATES = 16
# A larger graph takes far longer to sample than to derive, and its template would keep its inputs alive.
MOST_NUMBERS = 2**18
LONGEST_SHAPE = 4  # so few integers may be axes or a shape, which PyTensor reads while it derives


class Outline(NamedTuple):
    """A graph without its data. Graphs with equal keys apply the same Ops to leaves of the same types."""

    key: Hashable
    nodes: list[Apply]
    leaves: list[Any]  # the variables and the data, in the order met


class Template(NamedTuple):
    leaves: list[Any]
    outputs: Outputs
    lowerer: Lowerer


_TEMPLATES: OrderedDict[Hashable, Template] = OrderedDict()


def shared_program(
    inputs: Inputs, graphs: Sequence[Sequence[Any]], options: Hashable, derive: Callable[[], Outputs]
) -> Program:
    """Return `Program(inputs, derive())`, without calling `derive` if a graph like this one has been seen.

    `derive` may read nothing but `inputs`, the variables in `graphs` and `options`. Call within `building_graphs`.
    """
    outline = outline_of([*map(list, inputs.values()), *graphs])
    if sum(leaf.data.size for leaf in outline.leaves if isinstance(leaf, Constant)) > MOST_NUMBERS:
        return Program(inputs, derive())
    key = outline.key, options
    template = _TEMPLATES[key] = _TEMPLATES.get(key) or _new_template(outline, derive)
    _TEMPLATES.move_to_end(key)
    if len(_TEMPLATES) > MOST_TEMPLATES:
        _TEMPLATES.popitem(last=False)
    twins = dict(zip(outline.leaves, template.leaves, strict=True))
    own = {name: {twins[variable]: shape for variable, shape in group.items()} for name, group in inputs.items()}
    known = [leaf for leaf in outline.leaves if isinstance(leaf, Constant | TensorSharedVariable)]
    data = {twins[leaf]: value_of(leaf).copy(order="K") for leaf in known}
    return Program(own, template.outputs, data, template.lowerer)


def outline_of(graphs: Sequence[Sequence[Any]]) -> Outline:
    outputs = dict.fromkeys(variable for graph in graphs for variable in graph)
    nodes = list(toposort(outputs))
    numbers: dict[Any, int] = {}
    steps: list[Hashable] = []
    leaves = []

    def number(variable: Any) -> int:
        if variable not in numbers:
            numbers[variable] = len(numbers)
            if isinstance(variable, Constant) and (variable in outputs or not _is_data(variable)):
                steps.append(_value_key(variable))
            else:
                steps.append((variable.type, isinstance(variable, Constant)))
                leaves.append(variable)
        return numbers[variable]

    for node in nodes:
        steps.append((node.op, *map(number, node.inputs), *(output.type for output in node.outputs)))
        for output in node.outputs:
            numbers[output] = len(numbers)
    places = tuple(tuple(map(number, graph)) for graph in graphs)
    return Outline((tuple(steps), places), nodes, leaves)


def _is_data(constant: Any) -> bool:
    is_tensor = isinstance(constant, TensorConstant)
    return is_tensor and (constant.data.dtype.kind == "f" or constant.data.size > LONGEST_SHAPE)


def _value_key(constant: Any) -> Hashable:
    data = constant.data
    return constant.type, (data.shape, data.tobytes()) if isinstance(data, np.ndarray | np.generic) else repr(data)


def _new_template(outline: Outline, derive: Callable[[], Outputs]) -> Template:
    blanks = {leaf: leaf.type() for leaf in outline.leaves}
    data = {leaf: blank for leaf, blank in blanks.items() if isinstance(leaf, Constant)}
    with _replaced(outline.nodes, data):
        return Template(list(blanks.values()), _merged_copy(derive(), blanks), Lowerer())


@contextmanager
def _replaced(nodes: Sequence[Apply], replacements: dict[Any, Any]) -> Iterator[None]:
    """Swap the nodes' inputs for a while. It is done in place, since a PyMC model knows its variables by identity."""
    originals = [node.inputs for node in nodes]
    try:
        for node in nodes:
            node.inputs = [replacements.get(variable, variable) for variable in node.inputs]
        yield
    finally:
        for node, inputs in zip(nodes, originals, strict=True):
            node.inputs = inputs


def _merged_copy(outputs: Outputs, leaves: dict[Any, Any]) -> Outputs:
    """Copy a graph onto other leaves. Nodes that repeat another are merged, so that each is lowered once."""
    copies = dict(leaves)
    found: dict[Hashable, Any] = {}

    def copy_of(variable: Any) -> Any:
        if variable not in copies and isinstance(variable, Constant):
            copies[variable] = found.setdefault(_value_key(variable), variable)
        return copies.get(variable, variable)

    for node in toposort([variable for group in outputs.values() for variable in group]):
        inputs = [copy_of(variable) for variable in node.inputs]
        if (key := (node.op, *inputs)) not in found:
            found[key] = Apply(node.op, inputs, [output.type() for output in node.outputs]).outputs
        copies.update(zip(node.outputs, found[key], strict=True))
    return {name: [copy_of(variable) for variable in group] for name, group in outputs.items()}
