"""Checks of the arguments that several methods share."""

from collections.abc import Collection, Iterable, Sequence
from numbers import Real
from typing import Any

import numpy as np

from phyloformula.errors import PhyloformulaError, listing, suggestion


def probability(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1:
        raise PhyloformulaError(f"`{name}` must be a number between 0 and 1, such as 0.95 or 0.05, not {value!r}.")
    return float(value)


def require_flags(**flags: Any) -> None:
    """Refuse values other than True and False: text such as "FALSE" would otherwise count as True."""
    for name, value in flags.items():
        if np.ndim(value) or value not in (True, False):
            raise PhyloformulaError(f"`{name}` must be True or False, not {value!r}.")


def require_choice(name: str, value: Any, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise PhyloformulaError(f"{name} = {value!r} is not known. Use {listing(known)}.")


def refuse_unknown(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise PhyloformulaError(f"There is no argument '{name}' here. {suggestion(name, known)}")


def as_names(argument: str, value: Any) -> list[str]:
    """Return an argument that is one name or several as a list."""
    names = [value] if isinstance(value, str) or not np.iterable(value) else list(value)
    if not all(isinstance(name, str) for name in names):
        raise PhyloformulaError(f"`{argument}` must be text or a list of texts, not {value!r}.")
    return names


def chosen(argument: str, wanted: str | Sequence[str] | None, known: Sequence[str]) -> list[str]:
    """Return the names that an argument picks, by default all."""
    names = list(dict.fromkeys(known if wanted is None else as_names(argument, wanted)))
    if unknown := set(names) - set(known):
        name = min(unknown)
        raise PhyloformulaError(
            f"`{argument}` names '{name}', which the model lacks. {suggestion(name, dict.fromkeys(known))}"
        )
    return names
