"""Arithmetic, comparisons and choices that keep NA, pair values by position and recycle."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.rlang import evaluate  # noqa: F401 (it fills FUNCTIONS)
from phyloformula.rlang.functions import as_double
from phyloformula.rlang.registry import FUNCTIONS
from phyloformula.rlang.values import Vector, as_numeric, is_factor, is_text
from phyloformula.rlang.values import as_logical as truth
from phyloformula.translation.r.convert import (
    elementwise,
    holds,
    index_of,
    join,
    locate,
    pick,
    recycled,
    series,
    single,
    vector,
)
from phyloformula.translation.r.matrices import mark_matrix
from phyloformula.translation.r.registry import Content, stands_for
from phyloformula.translation.r.vectors import mean


def _operator(symbol: str, name: str, content: Content) -> Callable[..., Any]:
    def apply(x: Any, y: Any, /) -> Any:
        return elementwise(FUNCTIONS[symbol], x, y)

    apply.__name__, apply.__doc__ = name, f"R's `x {symbol} y`."
    return stands_for(symbol, "paired", content)(apply)


add = _operator("+", "add", "number")
subtract = _operator("-", "subtract", "number")
multiply = _operator("*", "multiply", "number")
divide = _operator("/", "divide", "number")
power = _operator("^", "power", "number")
mod = _operator("%%", "mod", "number")
floordiv = _operator("%/%", "floordiv", "number")
eq = _operator("==", "eq", "logical")
ne = _operator("!=", "ne", "logical")
lt = _operator("<", "lt", "logical")
gt = _operator(">", "gt", "logical")
le = _operator("<=", "le", "logical")
ge = _operator(">=", "ge", "logical")
both = _operator("&", "both", "logical")
either = _operator("|", "either", "logical")


def and_then(x: Any, y: Callable[[], Any]) -> Any:
    """R's `x && y`, which computes `y` only if `x` is not false."""
    return False if as_logical(single(x)) is False else both(single(x), single(y()))


def or_else(x: Any, y: Callable[[], Any]) -> Any:
    """R's `x || y`, which computes `y` only if `x` is not true."""
    return True if as_logical(single(x)) is True else either(single(x), single(y()))


@stands_for("!", "elementwise", "logical")
def negate(x: Any) -> Any:
    return elementwise(FUNCTIONS["!"], x)


@stands_for("is.na", "elementwise", "certain")
def is_na(x: Any) -> Any:
    return elementwise(FUNCTIONS["is.na"], x)


@stands_for("is.finite", "elementwise", "certain")
def is_finite(x: Any) -> Any:
    return elementwise(FUNCTIONS["is.finite"], x)


@stands_for("%in% is.element", "elementwise", "certain")
def isin(el: Any, table: Any) -> Any:
    return elementwise(lambda values: FUNCTIONS["%in%"](values, vector(table)), el)


@stands_for("match", "elementwise", "number")
def match(x: Any, table: Any) -> Any:
    return elementwise(lambda values: pick(np.arange(1, len(vector(table)) + 1), locate(values, vector(table))), x)


@stands_for("between", "paired", "logical")
def between(x: Any, left: Any, right: Any) -> Any:
    return both(ge(x, left), le(x, right))


def to_numbers(values: Vector) -> Vector:
    if is_text(values):
        return pd.to_numeric(series(values).str.strip(), errors="coerce").to_numpy(float, na_value=np.nan)
    return as_double(values)


@stands_for("as.numeric as.double", "elementwise", "number")
def as_number(x: Any) -> Any:
    """R's `as.numeric`. A factor gives its codes, not its labels, and text that is no number gives NA."""
    return elementwise(to_numbers, x)


@stands_for("as.integer", "elementwise", "number")
def as_integer(x: Any) -> Any:
    return elementwise(lambda values: np.trunc(to_numbers(values)), x)


@stands_for("as.logical", "elementwise", "logical")
def as_logical(x: Any) -> Any:
    return elementwise(FUNCTIONS["as.logical"], x)


@stands_for("round", "elementwise", "number")
def round_to(x: Any, digits: Any = 0) -> Any:
    return elementwise(partial(FUNCTIONS["round"], digits=vector(single(digits))), x)


@stands_for("pmin", "paired", "number")
def pmin(*values: Any, na_rm: bool = False) -> Any:
    return elementwise(partial(FUNCTIONS["pmin"], na_rm=vector(na_rm)), *values)


@stands_for("pmax", "paired", "number")
def pmax(*values: Any, na_rm: bool = False) -> Any:
    return elementwise(partial(FUNCTIONS["pmax"], na_rm=vector(na_rm)), *values)


def _first_true(tests: list[Vector], choices: list[Vector]) -> Vector:
    """Return, in each place, the choice whose test is the first to hold; NA if there is none."""
    length = len(tests[0])
    chosen = np.select([holds(test) for test in tests], list(range(len(tests))), -1)
    pool = join([recycled(choice, length) for choice in choices])
    return pick(pool, np.where(chosen < 0, -1, chosen * length + np.arange(length)))


@stands_for("ifelse", "elementwise")
def ifelse(test: Any, yes: Any, no: Any) -> Any:
    """R's `ifelse`.

    The result is as long as `test`, is NA where that is, and has a factor's codes in place of its labels.
    """

    def choose(condition: Vector) -> Vector:
        tests = [truth(condition), ~truth(condition)]
        # A branch that is never taken has no say in the type of the result.
        branches = [vector(branch if taken.any() else pd.NA) for branch, taken in zip((yes, no), tests, strict=True)]
        return _first_true(tests, [to_numbers(branch) if is_factor(branch) else branch for branch in branches])

    return elementwise(choose, test)


@stands_for("if_else", "paired")
def if_else(condition: Any, true: Any, false: Any, missing: Any = pd.NA) -> Any:
    return case_when((condition, true), (negate(condition), false), default=missing)


def case_when(*cases: tuple[Any, Any], default: Any = pd.NA) -> Any:
    """Each case is a condition and its value. A condition that is NA does not hold."""
    parts = [part for case in (*cases, (True, default)) for part in case]
    return elementwise(lambda *vectors: _first_true(list(vectors[::2]), list(vectors[1::2])), *parts)


@stands_for("coalesce", "paired")
def coalesce(*values: Any) -> Any:
    return case_when(*((negate(is_na(value)), value) for value in values))


@stands_for("na_if", "paired")
def na_if(x: Any, y: Any) -> Any:
    return case_when((eq(x, y), pd.NA), default=x)


@stands_for("scale", "elementwise", "number")
def scale(x: Any, center: Any = True, scale: Any = True) -> Any:
    """R's `scale`. Missing values are skipped, and the divisor is the standard deviation with n - 1."""
    if isinstance(x, pd.DataFrame):
        return mark_matrix(x.apply(lambda column: _standardised(column, single(center), single(scale))))
    return _standardised(x, single(center), single(scale))


def _standardised(x: Any, center: Any, scale: Any) -> pd.Series:
    values = as_numeric(vector(x))
    values = values - (mean(values, na_rm=True) if center is True else center)
    spread = np.sqrt(np.nansum(values**2) / max(1, np.sum(~np.isnan(values)) - 1))
    with np.errstate(all="ignore"):
        return series(
            values / (spread if scale is True else 1 if scale is False else scale), index_of([x], len(values))
        )


def is_true(condition: Any) -> bool:
    """The test of an `if`, which must be one value and not NA."""
    if pd.isna(value := single(condition)):
        raise PhyloformulaError("The condition of an `if` is NA, where TRUE or FALSE is needed.")
    return bool(value)


@stands_for("is.null", "scalar", "certain")
def is_null(x: Any) -> bool:
    return x is None
