"""The syntax tree. As in R, an operator is a call, and so are `(`, `{`, `[`, `if` and `function`."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from phyloformula.errors import PhyloformulaError, suggestion

# Operator -> binding power; higher binds tighter. Every `%op%` binds like `%%`.
BINARY = {
    **{"?": 1, "=": 2, "<-": 3, "<<-": 3, ":=": 3, "->": 4, "->>": 4, "~": 5, "|": 6, "||": 6, "&": 7, "&&": 7},
    **dict.fromkeys(["==", "!=", "<", ">", "<=", ">="], 9),
    **{"+": 10, "-": 10, "*": 11, "/": 11, "%%": 12, "|>": 12, ":": 13, "^": 15, "$": 17, "@": 17},
    **{"::": 18, ":::": 18},
}
UNARY = {"?": 1, "~": 5, "!": 8, "-": 14, "+": 14}
POSTFIX_POWER = 16
RIGHT_ASSOCIATIVE = {"=", "<-", "<<-", ":=", "^"}
TIGHT = {":", "^", "$", "@", "::", ":::"}
SYNTACTIC_NAME = re.compile(r"(?:[^\W\d_]|\.(?!\d))[\w.\u0300-\u036f]*")
EXCERPT = 60


def binary_power(operator: str) -> int | None:
    return BINARY.get("%%" if len(operator) > 1 and operator[0] == operator[-1] == "%" else operator)


@dataclass(frozen=True)
class Place:
    """A range of characters in the source text, for error messages."""

    source: str = ""
    start: int = 0
    end: int = 0

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    def error(self, message: str) -> PhyloformulaError:
        """Return an error that shows this place in its line."""
        if not self.source:
            return PhyloformulaError(message)
        line_start = self.source.rfind("\n", 0, self.start) + 1
        first = max(line_start, self.start - EXCERPT)
        shown = self.source[first : self.start + 2 * EXCERPT].split("\n")[0].expandtabs(1)
        marks = " " * (self.start - first) + "^" * max(1, min(self.end, first + len(shown)) - self.start)
        return PhyloformulaError(
            f"{message}\n  line {self.line}, column {self.start - line_start + 1}:\n    {shown}\n    {marks}"
        )


@dataclass(frozen=True, eq=False)
class Node:
    """A node of the syntax tree. Two nodes are equal when they print alike."""

    place: Place = field(default=Place(), kw_only=True, repr=False)

    @cached_property
    def text(self) -> str:
        return _deparse(self)

    def __str__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def error(self, message: str) -> PhyloformulaError:
        return self.place.error(message)


@dataclass(frozen=True, eq=False)
class Name(Node):
    """A variable, or a constant such as TRUE. The empty name is an omitted argument, as in `d[, 1]`."""

    name: str


@dataclass(frozen=True, eq=False)
class Number(Node):
    value: float
    is_integer: bool = False


@dataclass(frozen=True, eq=False)
class Text(Node):
    value: str


class Argument(NamedTuple):
    name: str | None
    value: Node


@dataclass(frozen=True, eq=False)
class Call(Node):
    function: Node
    arguments: tuple[Argument, ...]

    @property
    def name(self) -> str:
        """The function's name without its package; empty when the function is an expression."""
        function = self.function
        if isinstance(function, Call) and function.function in (Name("::"), Name(":::")):
            function = function.operands[-1]
        return function.name if isinstance(function, Name) else ""

    @property
    def operands(self) -> list[Node]:
        return [argument.value for argument in self.arguments]

    @property
    def is_binary(self) -> bool:
        return isinstance(self.function, Name) and len(self.arguments) == 2 and binary_power(self.name) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a chain of operators as a flat list, since a sum of a thousand terms is a thousand calls deep."""
        first, links = chain(self) if self.is_binary else (None, [self])
        # A known `text` travels too: in a saved fit's misread formula it differs from what the call prints as.
        skipped = 0 if first is None else 1  # a link's first argument is the link before it
        flat = [vars(link) | {"arguments": link.arguments[skipped:]} for link in links]
        return _rebuild, (first, flat)

    def bind(self, parameters: Sequence[str], required: int = 0) -> tuple[dict[str, Node], list[Node]]:
        """Match arguments as R does: by name or its unique beginning, then by position.

        Returns the matched arguments, and the unnamed ones that `...` in `parameters` took.
        The first `required` parameters must be given.
        """
        named = [name for name in parameters if name != "..."]
        positional = list(parameters[: parameters.index("...")] if "..." in parameters else parameters)
        bound: dict[str, Node] = {}
        for name, value in self.arguments:
            if name is not None:
                matches = (
                    [name] if name in named else [parameter for parameter in positional if parameter.startswith(name)]
                )
                if len(matches) != 1:
                    raise value.error(f"{self.name}() has no argument '{name}' here. {suggestion(name, named)}")
                if matches[0] in bound:
                    raise value.error(f"{self.name}() is given '{matches[0]}' twice. Remove one.")
                bound[matches[0]] = value
        free = [name for name in positional if name not in bound]
        unnamed = [value for name, value in self.arguments if name is None]
        if len(unnamed) > len(free) and "..." not in parameters:
            raise unnamed[len(free)].error(f"{self.name}() takes at most {len(named)} arguments here. Remove this one.")
        bound.update((name, value) for name, value in zip(free, unnamed, strict=False) if value.text)
        for name in named[:required]:
            if name not in bound:
                raise self.error(f"{self.name}() needs the argument '{name}'.")
        return bound, unnamed[len(free) :]


def _rebuild(node: Node | None, links: list[dict[str, Any]]) -> Node | None:
    for link in links:
        arguments = link["arguments"] if node is None else (Argument(None, node), *link["arguments"])
        node = Call(link["function"], arguments)
        vars(node).update(link, arguments=arguments)
    return node


def call(name: str, *operands: Node, **named: Node) -> Call:
    """Build a call, placed at its first operand."""
    arguments = (*(Argument(None, operand) for operand in operands), *(Argument(*item) for item in named.items()))
    return Call(Name(name), arguments, place=operands[0].place if operands else Place())


def is_call(node: Node, *names: str) -> bool:
    return isinstance(node, Call) and node.name in names


def unwrap(node: Node) -> Node:
    """Remove enclosing parentheses."""
    while isinstance(node, Call) and node.name == "(" and len(node.arguments) == 1:
        node = node.operands[0]
    return node


def chain(node: Node, *operators: str) -> tuple[Node, list[Call]]:
    """Split `a + b - c` into `a` and the binary calls above it, innermost first, without recursion."""
    links = []
    while isinstance(node, Call) and node.is_binary and (not operators or node.name in operators):
        links.append(node)
        node = node.operands[0]
    return node, links[::-1]


def split(node: Node, operator: str) -> list[Node]:
    """Return the operands of `a + b + c`, for one operator."""
    first, links = chain(node, operator)
    return [first, *(link.operands[1] for link in links)]


def names_in(*nodes: Node) -> list[str]:
    """Return the distinct variables that some expressions name, in the order written."""
    return list(dict.fromkeys(inner.name for node in nodes for inner in walk(node) if isinstance(inner, Name)))


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all its arguments' nodes, in the order written."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Call):
            pending += reversed(node.operands)


def format_number(value: float) -> str:
    """Print a number as R does: 15 significant digits, in scientific form where that is shorter."""
    if not math.isfinite(value):
        return str(value).replace("nan", "NaN").replace("inf", "Inf")
    digits, exponent = f"{value:.14e}".split("e")
    digits = digits.rstrip("0").rstrip(".")
    decimals = max(0, len(digits.lstrip("-").replace(".", "")) - 1 - int(exponent))
    fixed, scientific = f"{value + 0.0:.{decimals}f}", f"{digits}e{exponent}"
    return fixed if len(fixed) <= len(scientific) else scientific


def _quote(text: str, mark: str) -> str:
    return mark + text.replace("\\", "\\\\").replace(mark, "\\" + mark).replace("\n", "\\n") + mark


def _deparse(node: Node) -> str:
    if isinstance(node, Name):
        return node.name if not node.name or SYNTACTIC_NAME.fullmatch(node.name) else _quote(node.name, "`")
    if isinstance(node, Number):
        text = format_number(node.value)
        return f"{node.value:.0f}L" if node.is_integer else text if float(text) == node.value else repr(node.value)
    if isinstance(node, Text):
        return _quote(node.value, '"')
    assert isinstance(node, Call)
    if node.is_binary:
        first, links = chain(node)
        gaps = ["" if link.name in TIGHT else " " for link in links]
        return first.text + "".join(
            f"{gap}{link.name}{gap}{link.operands[1].text}" for link, gap in zip(links, gaps, strict=True)
        )
    parts = [value.text if name is None else f"{Name(name)} = {value}" for name, value in node.arguments]
    if len(parts) == 1 and node.name in (*UNARY, "("):
        return f"({parts[0]})" if node.name == "(" else node.name + parts[0]
    if parts and node.name in ("[", "[["):
        return f"{parts[0]}{node.name}{', '.join(parts[1:])}{']' * len(node.name)}"
    return f"{node.function}({', '.join(parts)})"
