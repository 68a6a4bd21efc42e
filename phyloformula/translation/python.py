"""Pieces of Python source, with what is known about their values. All text from a script passes through here."""

import json
import keyword
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

# How tightly Python binds; a piece is put in parentheses where a tighter one is needed.
LAMBDA, COMPARISON, OR, AND, SUM, PRODUCT, UNARY, POWER, ATOM = range(9)
# Results that have other parts and another layout than in R, so a script can show them but not take them apart.
SEALED = ("fit", "report", "picture", "formula", "prior", "family", "function", "nothing")


@dataclass(frozen=True)
class Value:
    """A Python expression on one line.

    Attributes
    ----------
    shape
        "scalar", "vector", "frame", "tree", "matrix", "list", "null", "unknown", or one of `SEALED`.
    content
        What a scalar or a vector holds: "number", "logical", "certain" (logical and never NA), "text" or "unknown".
        A frame may be a "tibble". A value of unknown shape may be a "table" unless one column was chosen, or
        "borrowed" from a function's caller. A formula is an "object" if it is not text. A list of sealed things,
        or a function that returns one, has their shape here. A "vcv" matrix comes straight from a tree.
        A "quiet" fit is one that R would not print.
    rows
        A token shared by a frame and the Series that have its index. pandas pairs only these as R would.
    selects
        A plainer expression that is true in the same places, but may be false where this one is NA.
    piped
        The same value as a chain of methods, for a further step to continue.
    groups
        The columns by which dplyr has grouped a frame.
    constant
        The value, where the script spells it out.
    """

    code: str
    shape: str = "unknown"
    content: str = "unknown"
    rows: object = field(default=None, repr=False)
    power: int = ATOM
    selects: "Value | None" = None
    piped: str = ""
    groups: tuple[str, ...] = ()
    constant: Any = None

    def __str__(self) -> str:
        return self.code

    def at(self, power: int = ATOM) -> str:
        """Return the code, in parentheses if it binds less tightly than `power`."""
        return self.code if self.power >= power else f"({self.code})"

    @property
    def is_logical(self) -> bool:
        return self.content in ("logical", "certain")


def frame(code: str, groups: Iterable[str] = (), piped: str = "") -> Value:
    """Return a data frame with rows of its own."""
    return Value(code, "frame", rows=object(), groups=tuple(groups), piped=piped)


def code_to_store(value: Value) -> str:
    """Return code for a value that is stored or returned. A table is copied, as in R, since Python would share it."""
    if not value.code.isidentifier():
        return value.code
    if value.shape == "frame":
        return f"{value}.copy()"
    return f"r.copy({value})" if value.content == "borrowed" else value.code


def shared_rows(values: Iterable[Value]) -> tuple[str, object]:
    """Return the shape and the rows of an elementwise result."""
    non_scalars = [value for value in values if value.shape not in ("scalar", "null")]
    if any(value.shape != "vector" for value in non_scalars):
        return "unknown", None
    if not non_scalars:
        return "scalar", None
    return "vector", non_scalars[0].rows if all(value.rows is non_scalars[0].rows for value in non_scalars) else None


def printable(text: str) -> str:
    """Escape whatever could end a line or hide text."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def quote(text: str) -> str:
    return printable(json.dumps(text, ensure_ascii=False))


def comment(text: str) -> str:
    text = printable(text.expandtabs(4).replace("\N{NO-BREAK SPACE}", " ")).rstrip()
    return text if text.startswith("#") else f"# {text}".rstrip()


def literal(value: str | bool | float) -> Value:
    if isinstance(value, str):
        return Value(quote(value), "scalar", "text", constant=value)
    if isinstance(value, bool):
        return Value(repr(value), "scalar", "certain", constant=value)
    is_whole = math.isfinite(value) and value == int(value) and abs(value) < 2**31
    code = repr(int(value) if is_whole else float(value)).replace("inf", "np.inf").replace("nan", "np.nan")
    return Value(code, "scalar", "number", power=UNARY if value < 0 else ATOM, constant=value)


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("__")


def arguments(positional: Iterable[object], named: Mapping[str, object] | None = None) -> str:
    """Return a call's arguments. A name that Python would not take as a keyword is passed in a dict."""
    keywords = [
        f"{name}={value}" if is_identifier(name) else f"**{mapping({name: value})}"
        for name, value in (named or {}).items()
    ]
    return ", ".join([*map(str, positional), *keywords])


def invoke(function: str, /, *positional: object, **named: object) -> str:
    return f"{function}({arguments(positional, named)})"


def sequence(items: Iterable[object]) -> str:
    return f"[{arguments(items)}]"


def mapping(items: Mapping[str, object]) -> str:
    return "{" + ", ".join(f"{quote(name)}: {value}" for name, value in items.items()) + "}"
