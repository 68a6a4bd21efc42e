"""The R functions that have a counterpart with the same arguments, and what the translator may assume of each."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

# "elementwise" has the shape and the rows of its first argument, "paired" those that all its arguments share,
# "alike" is the same kind of thing as its first argument, and a "frame" has its groups unless it is "ungrouped".
type Shape = Literal[
    "elementwise", "paired", "alike", "scalar", "vector", "frame", "ungrouped", "tree", "matrix", "list", "unknown"
]
# "certain" is logical and never NA.
type Content = Literal["number", "logical", "certain", "text", "unknown"]


@dataclass(frozen=True)
class Counterpart:
    function: Callable[..., Any]
    shape: Shape
    content: Content


COUNTERPARTS: dict[str, Counterpart] = {}


def stands_for[F: Callable[..., Any]](names: str, shape: Shape, content: Content = "unknown") -> Callable[[F], F]:
    """Register a function as the counterpart of these R names. Its positional parameters are R's, in R's order."""

    def register(function: F) -> F:
        COUNTERPARTS.update(dict.fromkeys(names.split(), Counterpart(function, shape, content)))
        return function

    return register
