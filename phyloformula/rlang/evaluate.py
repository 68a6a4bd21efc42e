"""Evaluates an R expression on a data frame, with the functions of `functions.FUNCTIONS` and no others."""

import inspect
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.rlang import bases, functions  # noqa: F401 (they register their functions)
from phyloformula.rlang.nodes import Call, Name, Node, Number, Text, chain
from phyloformula.rlang.registry import FUNCTIONS
from phyloformula.rlang.values import Matrix, Vector, from_column, is_factor, is_logical, is_text, label, logical

CONSTANTS: dict[str, Callable[[], Vector]] = {
    **dict.fromkeys(["TRUE", "T", "True"], lambda: logical(True)),
    **dict.fromkeys(["FALSE", "F", "False"], lambda: logical(False)),
    **dict.fromkeys(["NA", "NA_real_", "NA_integer_", "NA_character_"], lambda: logical(False, True)),
    "NULL": lambda: None,
    "NaN": lambda: np.array([np.nan]),
    "Inf": lambda: np.array([np.inf]),
    "pi": lambda: np.array([np.pi]),
}


class Scope:
    """The variables an expression can see, and what its functions learned from the training data.

    Parameters
    ----------
    memory
        Expression text -> what it learned (a mean, knots, levels). Whatever is found here is reused, so
        passing the training scope's memory with new data replays the training data's transformations.
    """

    def __init__(self, data: pd.DataFrame | None = None, memory: dict[str, Any] | None = None) -> None:
        self.data = pd.DataFrame() if data is None else data
        self.memory = {} if memory is None else memory
        self._values: dict[str, Vector] = {}

    def evaluate(self, node: Node) -> Vector:
        if node.text not in self._values:
            first, links = chain(node)
            if links and links[0].name == "$":
                raise links[0].error("`$` cannot be used here. Add the variable to the data and use its name alone.")
            value = self._operand(first)
            for link in links:
                value = self._apply(link, [value, self.evaluate(link.operands[1])], {})
            self._values[node.text] = value
        return self._values[node.text]

    def _operand(self, node: Node) -> Vector:
        if isinstance(node, Number):
            return np.array([node.value])
        if isinstance(node, Text):
            return np.array([node.value], dtype=object)
        if isinstance(node, Name):
            return self._variable(node)
        assert isinstance(node, Call)
        parameters = inspect.signature(self._function(node)).parameters.values()
        names = [
            "..." if each.kind is each.VAR_POSITIONAL else each.name.rstrip("_").replace("_", ".")
            for each in parameters
            if each.name not in ("memory", "call")
        ]
        if node.name == "cbind":
            return self._apply(node, [self.evaluate(each) for each in node.operands], {})
        required = sum(each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
        bound, rest = node.bind(names, required)
        spelled = {each.name.rstrip("_").replace("_", "."): each.name for each in parameters}
        named = {spelled[name]: self.evaluate(value) for name, value in bound.items()}
        return self._apply(node, [self.evaluate(each) for each in rest], named)

    def _variable(self, node: Name) -> Vector:
        if node.name in self.data.columns:
            column = self.data[node.name]
            if isinstance(column, pd.DataFrame):
                raise node.error(f"The data have {column.shape[1]} columns named '{node.name}'. Rename all but one.")
            return from_column(column)
        if node.name in CONSTANTS:
            return CONSTANTS[node.name]()
        if self.data.columns.empty:
            raise node.error(f"'{node.name}' is not known here. Write its value instead.")
        raise node.error(f"The data have no column '{node.name}'. {suggestion(node.name, map(str, self.data.columns))}")

    def _function(self, node: Call) -> Callable[..., Vector]:
        if node.name not in FUNCTIONS:
            raise node.error(
                f"The function {node.name or node.function}() is not supported here. "
                f"{suggestion(node.name, FUNCTIONS)} Or compute the column first."
            )
        return FUNCTIONS[node.name]

    def _apply(self, node: Call, operands: list[Vector], named: dict[str, Vector]) -> Vector:
        function = self._function(node)
        parameters = inspect.signature(function).parameters
        if "memory" in parameters:
            named["memory"] = self.memory.setdefault(node.text, {})
        if "call" in parameters:
            named["call"] = node
        try:
            with np.errstate(all="ignore"):
                return function(*operands, **named)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            reason = str(error) if isinstance(error, PhyloformulaError) else f"Check its arguments ({error})."
            raise node.error(f"Cannot compute {node.text[:200]}. {reason}") from None


def constant(node: Node) -> Any:
    """Return the value of an expression that needs no data: None, a bool, a float, a str, or a list of them."""
    value = Scope().evaluate(node)
    if value is None:
        return None
    if isinstance(value, Matrix):
        raise node.error("A single value or a vector is needed here.")
    items = [
        None if is_logical(value) and item is pd.NA else bool(item) if is_logical(value) else
        label(item) if is_text(value) or is_factor(value) else float(item)
        for item in value
    ]  # fmt: skip
    return items[0] if len(items) == 1 else items


def option[T](arguments: dict[str, Node], name: str, default: T, kind: type | None = None) -> T:
    """Return the constant given for an argument, checked to be of type `kind`, by default the default's."""
    value = constant(arguments[name]) if name in arguments else None
    if value is None:
        return default
    kind = kind or type(default)
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is not kind:
        wanted = {bool: "TRUE or FALSE", int: "a whole number", float: "a number", str: "text in quotes"}[kind]
        raise arguments[name].error(f"'{name}' must be {wanted}.")
    return cast(T, value)
