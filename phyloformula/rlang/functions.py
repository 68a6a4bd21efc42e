"""R's operators and vector functions, with R's treatment of missing values."""

import operator
import unicodedata
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.ops import Floats
from phyloformula.rlang.nodes import Call, Name, Node
from phyloformula.rlang.registry import r_function
from phyloformula.rlang.values import (
    Dates,
    Matrix,
    Vector,
    as_logical,
    as_numeric,
    as_scalar,
    as_text,
    is_factor,
    is_labelled,
    is_logical,
    is_missing,
    is_text,
    logical,
    map_text,
    read_dates,
    sort_text,
    text,
    with_levels,
)

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ["abs", "sqrt", "exp", "expm1", "log10", "log2", "log1p", "sign"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "trunc"]},
    **{"a" + name: getattr(np, "arc" + name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{"ceiling": np.ceil, "lgamma": special.gammaln, "pnorm": special.ndtr, "qnorm": special.ndtri},
    **{"plogis": special.expit, "inv_logit": special.expit, "qlogis": special.logit, "logit": special.logit},
    **{"gamma": special.gamma, "factorial": lambda x: special.gamma(x + 1)},
}
ARITHMETIC = {"*": np.multiply, "/": np.divide, "^": np.power, "%%": np.mod, "%/%": np.floor_divide}
ARITHMETIC |= {"atan2": np.arctan2}
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt}
COMPARISONS |= {"<=": operator.le, ">=": operator.ge}
TRUTH_OF_TEXT = dict.fromkeys(["TRUE", "true", "True", "T"], 1.0) | dict.fromkeys(["FALSE", "false", "False", "F"], 0.0)


def flag(value: Vector, default: bool) -> bool:
    """Return a TRUE or FALSE argument, or its default if it was not given."""
    return default if value is None else bool(as_scalar(value))


def _register_tables() -> None:
    def elementwise(function: Any) -> Any:
        return lambda x: function(as_numeric(x))

    def arithmetic(function: Any) -> Any:
        return lambda a, b: function(as_numeric(a), as_numeric(b))

    def comparison(function: Any) -> Any:
        return lambda a, b: _compare(function, a, b)

    for table, wrap in [(ELEMENTWISE, elementwise), (ARITHMETIC, arithmetic), (COMPARISONS, comparison)]:
        for name, function in table.items():  # type: ignore[attr-defined]
            r_function(name)(wrap(function))


_register_tables()


def _comparable(a: Vector, b: Vector) -> tuple[Vector, Vector]:
    """Prepare two vectors for comparison. As in R, text that is compared with dates is read as dates."""
    if isinstance(a, Dates) and is_labelled(b):
        return a, read_dates(b, a)
    if isinstance(b, Dates) and is_labelled(a):
        return read_dates(a, b), b
    return a, b


def composed(x: Vector) -> Vector:
    """Return text in Unicode's composed form (NFC), so that both ways of storing an accent compare equal."""
    return map_text(partial(unicodedata.normalize, "NFC"), x)


def _ranks(a: Vector, b: Vector) -> list[Floats]:
    """Number texts in the order of the factor among them, or else alphabetically."""
    texts = [string for string in pd.unique(np.concatenate([as_text(a), as_text(b)])) if string is not None]
    factor = next((vector for vector in (a, b) if is_factor(vector)), None)
    if factor is not None and not factor.ordered:
        raise PhyloformulaError("An unordered factor has no order. Make it ordered, or use == or %in%.")
    levels = sort_text(texts) if factor is None else factor.categories
    if unknown := sorted(set(texts).difference(levels)):
        raise PhyloformulaError(f"'{unknown[0]}' is not a level. {suggestion(unknown[0], levels)}")
    return [as_double(with_levels(vector, levels)) for vector in (a, b)]


def _compare(function: Any, a: Vector, b: Vector) -> Vector:
    a, b = _comparable(a, b)
    if not (is_labelled(a) or is_labelled(b)):
        a, b = as_numeric(a), as_numeric(b)
    else:
        a, b = (composed(a), composed(b)) if function in (operator.eq, operator.ne) else _ranks(a, b)
    return logical(function(a, b), is_missing(a) | is_missing(b))


@r_function("(", "{", "I", "offset")
def identity(x: Vector) -> Vector:
    return x


@r_function("[")
def column_of(x: Vector, rows: Node | None = None, column: Vector = None) -> Vector:
    columns = x.values if isinstance(x, Matrix) else as_numeric(x)[:, None]
    if rows is not None or column is None or as_scalar(column) not in range(1, columns.shape[1] + 1):
        raise PhyloformulaError("Brackets can only take one column of a matrix, as in scale(x)[, 1].")
    return columns[:, int(as_scalar(column)) - 1]


@r_function("+")
def add(a: Vector, b: Vector = None) -> Vector:
    return as_numeric(a) if b is None else as_numeric(a) + as_numeric(b)


@r_function("-")
def subtract(a: Vector, b: Vector = None) -> Vector:
    return -as_numeric(a) if b is None else as_numeric(a) - as_numeric(b)


@r_function("!")
def negate(x: Vector) -> Vector:
    return ~as_logical(x)


def _both_logical(a: Vector, b: Vector) -> list[Vector]:
    return [as_logical(numbers) for numbers in np.broadcast_arrays(as_numeric(a), as_numeric(b))]


r_function("&")(lambda a, b: operator.and_(*_both_logical(a, b)))
r_function("|")(lambda a, b: operator.or_(*_both_logical(a, b)))
r_function("xor")(lambda x, y: operator.xor(*_both_logical(x, y)))
r_function("is.na")(lambda x: logical(is_missing(x)))
r_function("is.finite")(lambda x: logical(np.isfinite(as_numeric(x))))
r_function("as.character")(lambda x: as_text(x))
r_function("as.vector")(lambda x: as_text(x) if is_factor(x) else x)
r_function("tolower")(lambda x: map_text(str.lower, x))
r_function("toupper")(lambda x: map_text(str.upper, x))
r_function("nchar")(lambda x: map_text(len, x).astype(float))
r_function("pmin")(
    lambda *vectors, na_rm=None: reduce(np.fmin if flag(na_rm, False) else np.minimum, map(as_numeric, vectors))
)
r_function("pmax")(
    lambda *vectors, na_rm=None: reduce(np.fmax if flag(na_rm, False) else np.maximum, map(as_numeric, vectors))
)


@r_function("substr")
def substring(x: Vector, start: Vector, stop: Vector) -> Vector:
    first, last = (int(as_scalar(position)) for position in (start, stop))
    return map_text(lambda string: string[max(first - 1, 0) : max(last, 0)], x)


@r_function("as.logical")
def to_logical(x: Vector) -> Vector:
    return as_logical(map_text(TRUTH_OF_TEXT.get, x).astype(float) if is_labelled(x) else x)


@r_function("%in%")
def is_in(x: Vector, table: Vector) -> Vector:
    x, table = _comparable(x, table)
    convert = composed if is_labelled(x) or is_labelled(table) else as_numeric
    return logical(pd.Index(convert(x), dtype=object).isin(convert(table)))


@r_function(":")
def colon(start: Vector, stop: Vector) -> Vector:
    return sequence(start, stop)


@r_function("seq")
def sequence(from_: Vector, to: Vector, by: Vector = None, length_out: Vector = None) -> Vector:
    first, last = as_scalar(from_), as_scalar(to)
    step = (1 if last >= first else -1) if by is None else as_scalar(by)
    count = np.floor(np.divide(last - first, step) + 1e-10) + 1 if length_out is None else as_scalar(length_out)
    if not count >= 1 or (by is not None and length_out is not None):
        raise PhyloformulaError("Give either `length.out`, or a step `by` that leads from the start to the end.")
    limits.refuse_above(limits.SEQUENCE, count, "Length of the sequence", "Shorten it.")
    if length_out is not None:
        return np.linspace(first, last, int(np.ceil(count)))
    return np.clip(first + step * np.arange(count), min(first, last), max(first, last))


@r_function("diff")
def difference(x: Vector) -> Vector:
    return np.diff(as_numeric(x))


@r_function("c")
def combine(*vectors: Vector) -> Vector:
    present = [vector for vector in vectors if vector is not None]
    limits.refuse_above(limits.DESIGN_CELLS, sum(map(len, present)), "Values joined by c()", "Use fewer.")
    if any(map(is_labelled, present)):
        return np.concatenate([as_text(vector) for vector in present])
    joined = np.concatenate([as_numeric(vector) for vector in present]) if present else None
    return as_logical(joined) if present and all(map(is_logical, present)) else joined


@r_function("cbind")
def bind_columns(*vectors: Vector, call: Call) -> Vector:
    names = [name or (value.name if isinstance(value, Name) else "") for name, value in call.arguments]
    limits.refuse_large_matrix(max(map(len, vectors)), len(vectors))
    columns = np.column_stack(np.broadcast_arrays(*map(as_numeric, vectors)))
    return Matrix(columns, tuple(name or str(position + 1) for position, name in enumerate(names)))


@r_function("log")
def logarithm(x: Vector, base: Vector = None) -> Vector:
    return np.log(as_numeric(x)) / (1 if base is None else np.log(as_numeric(base)))


@r_function("round")
def round_to(x: Vector, digits: Vector = None) -> Vector:
    return _rounded(as_numeric(x), 0 if digits is None else np.round(as_numeric(digits)))


@r_function("signif")
def significant(x: Vector, digits: Vector = None) -> Vector:
    numbers, count = as_numeric(x), 6 if digits is None else np.maximum(as_numeric(digits), 1)
    power = 10 ** (count - 1 - np.floor(np.log10(np.abs(numbers))))
    return np.where(np.isfinite(power) & (power > 0), np.round(numbers * power) / power, numbers)


def _rounded(numbers: Floats, digits: Any) -> Floats:
    """Round as R 4 does: to the nearer candidate in floating point, and to even only in a tie. 0.15 gives 0.1."""
    power = 10.0**digits
    whole = np.floor(numbers * power)
    down, up = whole / power, np.ceil(numbers * power) / power
    is_down = (numbers - down < up - numbers) | ((numbers - down == up - numbers) & (whole % 2 == 0))
    return np.where(np.isfinite(whole), np.where(is_down, down, up), numbers)


def as_double(x: Vector) -> Vector:
    if is_factor(x):
        return np.where(x.codes < 0, np.nan, x.codes + 1.0)
    if not is_text(x):
        return as_numeric(x)
    numbers = pd.to_numeric(pd.Series(x), errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    unread = x[np.isnan(numbers) & ~is_missing(x) & (x != "NA") & (x != "")]
    if len(unread):
        raise PhyloformulaError(f"'{unread[0]}' is not a number. Correct it, or make it a missing value.")
    return numbers


@r_function("if_else")
def choose_keeping_labels(condition: Vector, true: Vector, false: Vector) -> Vector:
    return choose(condition, *(as_text(vector) if is_factor(vector) else vector for vector in (true, false)))


@r_function("ifelse")
def choose(test: Vector, yes: Vector, no: Vector) -> Vector:
    # R's ifelse() drops a factor's levels and keeps its codes.
    yes, no = (as_double(vector) if is_factor(vector) else vector for vector in (yes, no))
    condition = as_numeric(test)
    if is_text(yes) or is_text(no):
        return np.where(np.isnan(condition), None, np.where(condition != 0, as_text(yes), as_text(no)))  # type: ignore[call-overload]
    chosen = np.where(np.isnan(condition), np.nan, np.where(condition != 0, as_numeric(yes), as_numeric(no)))
    return as_logical(chosen) if is_logical(yes) and is_logical(no) else chosen


@r_function("paste")
def paste(*vectors: Vector, sep: Vector = None) -> Vector:
    parts = np.broadcast_arrays(*(np.where(is_missing(vector), "NA", as_text(vector)) for vector in vectors))
    separator = " " if sep is None else as_text(sep).item()
    return np.array([separator.join(row) for row in zip(*parts, strict=True)], dtype=object)


r_function("paste0")(lambda *vectors: paste(*vectors, sep=text("")))
