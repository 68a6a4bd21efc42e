"""Choosing columns as dplyr's `select` does.

A choice is a name, a position from 1, a list of choices, or a function from a data frame to names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from phyloformula.rlang.values import is_factor as holds_factor
from phyloformula.translation.r.convert import texts, vector
from phyloformula.translation.r.indexing import take
from phyloformula.translation.r.text import regex

type Chooser = Callable[[pd.DataFrame], list[str]]


@dataclass(frozen=True)
class Without:
    choices: tuple[Any, ...]


def chosen(frame: pd.DataFrame, *choices: Any) -> list[str]:
    names = dict.fromkeys(frame.columns if choices and isinstance(choices[0], Without) else [])
    for choice in choices:
        if isinstance(choice, Without):
            removed = set(chosen(frame, *choice.choices))
            names = {name: None for name in names if name not in removed}
        elif isinstance(choice, list):
            names |= dict.fromkeys(chosen(frame, *choice))
        else:
            names |= dict.fromkeys(choice(frame) if callable(choice) else take(frame, choice).columns)
    return list(names)


def without(*choices: Any) -> Without:
    return Without(choices)


def through(first: Any, last: Any) -> Chooser:
    """The columns from one to another, both included."""

    def choose(frame: pd.DataFrame) -> list[str]:
        start, stop = (list(frame.columns).index(chosen(frame, end)[0]) for end in (first, last))
        return list(frame.columns[min(start, stop) : max(start, stop) + 1])[:: 1 if start <= stop else -1]

    return choose


def _named_like(test: Callable[[str, str], bool], match: Any) -> Chooser:
    return lambda frame: [name for part in texts(match) for name in frame.columns if test(name.lower(), part.lower())]


def starts_with(match: Any) -> Chooser:
    return _named_like(str.startswith, match)


def ends_with(match: Any) -> Chooser:
    return _named_like(str.endswith, match)


def contains(match: Any) -> Chooser:
    return _named_like(str.__contains__, match)


def matches(match: Any) -> Chooser:
    return lambda frame: [name for name in frame.columns if regex(match, ignore_case=True).search(name)]


def present(names: Any) -> Chooser:
    return lambda frame: [name for name in texts(names) if name in frame.columns]


def column_or(name: str, variable: Any) -> Chooser:
    """The column of this name if there is one, and otherwise those that the variable of that name holds."""
    return lambda frame: [name] if name in frame.columns else chosen(frame, variable)


def everything() -> Chooser:
    return lambda frame: list(frame.columns)


def where(test: Callable[[Any], Any]) -> Chooser:
    return lambda frame: [str(name) for name, values in frame.items() if test(values)]


def is_factor(x: Any) -> bool:
    return holds_factor(vector(x))
