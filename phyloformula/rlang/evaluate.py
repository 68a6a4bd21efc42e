"""Evaluates an R expression on a data frame, with the functions of `registry.FUNCTIONS` and no others."""

import inspect
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, nearest, suggestion
from phyloformula.rlang import bases, factors, functions, summaries  # noqa: F401 (they register their functions)
from phyloformula.rlang.nodes import SYNTACTIC_NAME, Call, Name, Node, Number, Text, chain
from phyloformula.rlang.registry import FUNCTIONS
from phyloformula.rlang.values import (
    Matrix,
    Vector,
    from_column,
    is_factor,
    is_labelled,
    is_logical,
    label,
    logical,
    text,
    with_more_levels,
)

CONSTANTS: dict[str, Callable[[], Vector]] = {
    **dict.fromkeys(["TRUE", "T", "True"], lambda: logical(True)),
    **dict.fromkeys(["FALSE", "F", "False"], lambda: logical(False)),
    **dict.fromkeys(["NA", "NA_real_", "NA_integer_", "NA_character_"], lambda: logical(False, True)),
    "NULL": lambda: None,
    "NaN": lambda: np.array([np.nan]),
    "Inf": lambda: np.array([np.inf]),
    "pi": lambda: np.array([np.pi]),
}


TRIMMED = "has_only_saved_columns"  # in the `attrs` of a loaded fit's data
R_SPELLING = {"ordered_result": "ordered_result"}  # the one argument of R's that has an underscore
# Bambi's users write np.log(x).
NUMPY_NAMES = {f"np.{name}": name for name in [*functions.ELEMENTWISE, "log"] if hasattr(np, name)}


@cache
def _parameters(function: Callable[..., Vector]) -> dict[str, inspect.Parameter]:
    """Return a function's parameters by their R names."""
    return {
        "..."
        if parameter.kind is parameter.VAR_POSITIONAL
        else R_SPELLING.get(parameter.name, parameter.name.rstrip("_").replace("_", ".")): parameter
        for parameter in inspect.signature(function).parameters.values()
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
        self._columns_read: set[str] = set()

    def evaluate(self, node: Node) -> Vector:
        if node.text not in self._values:
            first, links = chain(node)
            if links and links[0].name == "$":
                raise links[0].error("`$` cannot be used here. Add the variable to the data and use its name alone.")
            for link in links:
                self._function(link)
            value = self.evaluate(first) if links else self._operand(first)
            for link in links:
                value = self._apply(link, [value, self.evaluate(link.operands[1])], {})
            self._values[node.text] = value
        return self._values[node.text]

    def _operand(self, node: Node) -> Vector:
        if isinstance(node, Number):
            return np.array([node.value])
        if isinstance(node, Text):
            return text(node.value)
        if isinstance(node, Name):
            return self._variable(node)
        assert isinstance(node, Call)
        return self._call(node)

    def _call(self, node: Call) -> Vector:
        parameters = _parameters(self._function(node))
        if "call" in parameters:
            return self._apply(node, [self.evaluate(operand) for operand in node.operands], {})
        required = sum(
            parameter.default is parameter.empty and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            for parameter in parameters.values()
        )
        bound, rest = node.bind([name for name in parameters if name != "memory"], required)
        unnamed = {id(value) for name, value in node.arguments if name is None}
        for name, value in bound.items():
            if parameters[name].kind is inspect.Parameter.KEYWORD_ONLY and id(value) in unnamed:
                raise value.error(f"{node.name}() takes no unnamed argument here. Remove it, or name it '{name}'.")
        named = {
            parameters[name].name: value if parameters[name].annotation == Node | None else self.evaluate(value)
            for name, value in bound.items()
        }
        # What stands before `...` must be passed by position.
        leading = [named.pop(parameter.name) for parameter in list(parameters.values())[:required]]
        return self._apply(node, leading + [self.evaluate(operand) for operand in rest], named)

    def column_name(self, name: str) -> str | None:
        """Return the column of this name. An accent may be stored apart from its letter, as macOS does."""
        forms = (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
        return next((form for form in forms if form in self.data.columns), None)

    def has_read(self, node: Node) -> bool:
        """Tell whether a name has been evaluated as a column, rather than as a constant or an option."""
        return node.text in self._values and node.text in self.memory

    def columns_read(self) -> list[str]:
        """Return the columns that expressions have read so far."""
        return [name for name in self.data.columns if name in self._columns_read]

    def _variable(self, node: Name) -> Vector:
        name = self.column_name(node.name)
        if name is None:
            # A training column named T or pi must not turn into the constant when new data lack it.
            if node.name in CONSTANTS and node.text not in self.memory:
                return CONSTANTS[node.name]()
            raise self.unknown_column(node)
        column = self.data[name]
        self._columns_read.add(name)
        if isinstance(column, pd.DataFrame):
            raise node.error(f"The data have {column.shape[1]} columns named '{name}'. Rename all but one.")
        try:
            value = from_column(column)
        except (ValueError, TypeError, OverflowError) as error:
            raise node.error(f"The column '{name}' of type {column.dtype} cannot be used. {error}") from None
        # A factor keeps its training levels, so that its codes and its order mean the same in new data.
        trained = self.memory.setdefault(node.text, {"type": value.dtype if is_factor(value) else None})["type"]
        if trained is None or (is_factor(value) and value.dtype is trained):
            return value
        return with_more_levels(value, list(trained.categories), trained.ordered)

    def unknown_column(self, node: Name) -> PhyloformulaError:
        if self.data.columns.empty:
            return node.error(f"'{node.name}' is not known here. Write its value instead.")
        cure = suggestion(node.name, map(str, self.data.columns))
        if node.name in self.data.index.names:
            cure = "It is their index; pass data.reset_index()."
        elif self.data.attrs.get(TRIMMED):
            cure += " A saved fit holds only the columns that its model uses: give the data again, or save with keep=."
        return node.error(f"The data have no column '{node.name}'. {cure}")

    def _function(self, node: Call) -> Callable[..., Vector]:
        name = NUMPY_NAMES.get(node.name, node.name)
        if name not in FUNCTIONS:
            what = f"The operator {name}" if node.is_binary else f"The function {name or node.function}()"
            guess = nearest(name, filter(SYNTACTIC_NAME.fullmatch, FUNCTIONS), cutoff=0.7)
            cure = f"Did you mean {guess}()? Or compute the column first." if guess else "Compute the column first."
            raise node.error(f"{what} is not supported here. {cure}")
        return FUNCTIONS[name]

    def _apply(self, node: Call, operands: list[Vector], named: dict[str, Vector]) -> Vector:
        function = self._function(node)
        parameters = _parameters(function)
        if "memory" in parameters:
            named["memory"] = self.memory.setdefault(node.text, {})
        if "call" in parameters:
            named["call"] = node
        try:
            with np.errstate(all="ignore"):
                return function(*operands, **named)
        except (ValueError, TypeError, IndexError, ArithmeticError, AttributeError) as error:
            reason = str(error) if isinstance(error, PhyloformulaError) else f"Check its arguments ({error})."
            raise node.error(f"Cannot compute {node.text[:200]}. {reason}") from None


def constant(node: Node) -> Any:
    """Return the value of an expression that needs no data: None, a bool, a float, a str, or a list of them."""
    value = Scope().evaluate(node)
    if value is None:
        return None
    if isinstance(value, Matrix):
        raise node.error("A single value or a vector is needed here.")
    if is_logical(value):
        items: list[Any] = [None if item is pd.NA else bool(item) for item in value]
    else:
        items = list(map(label if is_labelled(value) else float, value))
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
