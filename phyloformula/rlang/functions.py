"""R's operators and vector functions, with R's treatment of missing values."""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.rlang.nodes import Call, Name
from phyloformula.rlang.registry import r_function
from phyloformula.rlang.values import (
    Matrix,
    Vector,
    as_factor,
    as_logical,
    as_numeric,
    as_text,
    is_factor,
    is_logical,
    is_missing,
    is_text,
    logical,
    sort_text,
    with_levels,
)

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ["abs", "sqrt", "exp", "expm1", "log10", "log2", "log1p", "sign"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "trunc"]},
    **{"a" + name: getattr(np, "arc" + name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{"ceiling": np.ceil, "lgamma": special.gammaln, "pnorm": special.ndtr, "qnorm": special.ndtri},
    **{"plogis": special.expit, "inv_logit": special.expit, "qlogis": special.logit, "logit": special.logit},
}
ARITHMETIC = {"*": np.multiply, "/": np.divide, "^": np.power, "%%": np.mod, "%/%": np.floor_divide}
COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, ">": operator.gt}
COMPARISONS |= {"<=": operator.le, ">=": operator.ge}
SUMMARIES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ["mean", "median", "sum", "min", "max"]},
    "sd": lambda x: np.std(x, ddof=1),
    "var": lambda x: np.var(x, ddof=1),
}


def flag(value: Vector, default: bool) -> bool:
    return default if value is None else bool(as_numeric(value).item())


def _register_families() -> None:
    def elementwise(function: Any) -> Any:
        return lambda x: function(as_numeric(x))

    def arithmetic(function: Any) -> Any:
        return lambda a, b: function(as_numeric(a), as_numeric(b))

    def comparison(function: Any) -> Any:
        return lambda a, b: _compare(function, a, b)

    def summary(function: Any) -> Any:
        def summarise(x: Vector, *, na_rm: Vector = None, memory: dict[str, Any]) -> Vector:
            numbers = as_numeric(x)
            if "value" not in memory:
                memory["value"] = function(numbers[~np.isnan(numbers)] if flag(na_rm, False) else numbers)
            if np.isnan(memory["value"]):
                raise PhyloformulaError("Its result is NA. If the column has missing values, add na.rm = TRUE.")
            return np.array([memory["value"]])

        return summarise

    for table, wrap in [
        (ELEMENTWISE, elementwise),
        (ARITHMETIC, arithmetic),
        (COMPARISONS, comparison),
        (SUMMARIES, summary),
    ]:
        for name, function in table.items():  # type: ignore[attr-defined]
            r_function(name)(wrap(function))


_register_families()


def _compare(function: Any, a: Vector, b: Vector) -> Vector:
    if any(is_text(each) or is_factor(each) for each in (a, b)):
        factor = next((each for each in (a, b) if is_factor(each)), None)
        is_equality = function in (operator.eq, operator.ne)
        if factor is not None and not factor.ordered and not is_equality:
            raise PhyloformulaError("An unordered factor has no order. Make it ordered, or use == or %in%.")
        texts = pd.unique(np.concatenate([as_text(a), as_text(b)]))
        use_factor = factor is not None and not is_equality
        levels = factor.categories if use_factor else sort_text(text for text in texts if text is not None)  # type: ignore[union-attr]
        a, b = (as_double(with_levels(each, levels)) for each in (a, b))
    a, b = as_numeric(a), as_numeric(b)
    return logical(function(a, b), np.isnan(a) | np.isnan(b))


@r_function("(", "I", "offset", "as.vector")
def identity(x: Vector) -> Vector:
    return x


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
    return [as_logical(each) for each in np.broadcast_arrays(as_numeric(a), as_numeric(b))]


r_function("&")(lambda a, b: operator.and_(*_both_logical(a, b)))
r_function("|")(lambda a, b: operator.or_(*_both_logical(a, b)))
r_function("is.na")(lambda x: logical(is_missing(x)))
r_function("%in%")(lambda x, table: logical(pd.Index(as_text(x), dtype=object).isin(as_text(table))))
r_function("pmin")(lambda *vectors: reduce(np.minimum, map(as_numeric, vectors)))
r_function("pmax")(lambda *vectors: reduce(np.maximum, map(as_numeric, vectors)))
r_function("as.character")(lambda x: as_text(x))
r_function("as.logical")(lambda x: as_logical(x))


@r_function(":")
def sequence(start: Vector, stop: Vector) -> Vector:
    first, last = as_numeric(start).item(), as_numeric(stop).item()
    limits.refuse_above(limits.TIPS, abs(last - first), "Length of the sequence", "Shorten it.")
    return first + np.sign(last - first) * np.arange(int(abs(last - first) + 1e-10) + 1)


@r_function("c")
def combine(*vectors: Vector) -> Vector:
    present = [each for each in vectors if each is not None]
    if any(is_text(each) or is_factor(each) for each in present):
        return np.concatenate([as_text(each) for each in present])
    joined = np.concatenate([as_numeric(each) for each in present]) if present else None
    return as_logical(joined) if present and all(map(is_logical, present)) else joined


@r_function("cbind")
def bind_columns(*vectors: Vector, call: Call) -> Vector:
    names = [name or (value.name if isinstance(value, Name) else "") for name, value in call.arguments]
    columns = np.column_stack(np.broadcast_arrays(*map(as_numeric, vectors)))
    return Matrix(columns, tuple(name or str(position + 1) for position, name in enumerate(names)))


@r_function("log")
def logarithm(x: Vector, base: Vector = None) -> Vector:
    return np.log(as_numeric(x)) / (1 if base is None else np.log(as_numeric(base)))


@r_function("round")
def round_to(x: Vector, digits: Vector = None) -> Vector:
    return np.round(as_numeric(x), 0 if digits is None else int(as_numeric(digits).item()))


@r_function("as.numeric", "as.double")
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


@r_function("as.integer")
def as_integer(x: Vector) -> Vector:
    return np.trunc(as_double(x))


@r_function("ifelse", "if_else")
def choose(test: Vector, yes: Vector, no: Vector) -> Vector:
    # R's ifelse() drops a factor's levels and keeps its codes.
    yes, no = (as_double(each) if is_factor(each) else each for each in (yes, no))
    condition = as_numeric(test)
    if is_text(yes) or is_text(no):
        return np.where(np.isnan(condition), None, np.where(condition != 0, as_text(yes), as_text(no)))  # type: ignore[call-overload]
    chosen = np.where(np.isnan(condition), np.nan, np.where(condition != 0, as_numeric(yes), as_numeric(no)))
    return as_logical(chosen) if is_logical(yes) and is_logical(no) else chosen


@r_function("factor", "as.factor", "C")
def factor(
    x: Vector, levels: Vector = None, labels: Vector = None, *, ordered: Vector = None, memory: dict[str, Any]
) -> Vector:
    if "levels" not in memory:
        memory["levels"] = list(as_factor(x).categories if levels is None else as_text(levels))
    # A value that the training data lacked is kept, for the caller to name or to allow.
    unseen = (
        [] if levels is not None else [each for each in as_factor(x).categories if each not in set(memory["levels"])]
    )
    result = with_levels(x, memory["levels"] + unseen, flag(ordered, is_factor(x) and x.ordered))
    if labels is None:
        return result
    if len(labels) != len(memory["levels"]):
        raise PhyloformulaError(f"There are {len(memory['levels'])} levels, so as many labels are needed.")
    names = np.array([*as_text(labels), *unseen, None], dtype=object)
    return with_levels(names[result.codes], dict.fromkeys(names[:-1]), result.ordered)


@r_function("ordered", "as.ordered")
def ordered_factor(x: Vector, levels: Vector = None, labels: Vector = None, *, memory: dict[str, Any]) -> Vector:
    return factor(x, levels, labels, ordered=logical(True), memory=memory)


@r_function("relevel")
def relevel(x: Vector, ref: Vector, *, memory: dict[str, Any]) -> Vector:
    result = factor(x, memory=memory)
    levels = list(result.categories)
    first = as_text(ref).item() if is_text(ref) else levels[int(as_numeric(ref).item()) - 1]
    if first not in levels:
        raise PhyloformulaError(f"'{first}' is not a level. {suggestion(first, levels)}")
    return with_levels(result, dict.fromkeys([first, *levels]))


@r_function("paste")
def paste(*vectors: Vector, sep: Vector = None) -> Vector:
    parts = np.broadcast_arrays(*(np.where(is_missing(each), "NA", as_text(each)) for each in vectors))
    return np.array(
        [(" " if sep is None else as_text(sep).item()).join(row) for row in zip(*parts, strict=True)], dtype=object
    )


r_function("paste0")(lambda *vectors: paste(*vectors, sep=np.array([""], dtype=object)))


@r_function("interaction")
def interaction(*vectors: Vector, sep: Vector = None) -> Vector:
    factors = [as_factor(each) for each in vectors]
    joined = paste(*factors, sep=np.array(["."], dtype=object) if sep is None else sep)
    joined[np.any([is_missing(each) for each in factors], axis=0)] = None
    order = np.lexsort([each.codes for each in factors])
    return with_levels(joined, [level for level in pd.unique(joined[order]) if level is not None])


@r_function("cut")
def cut(
    x: Vector,
    breaks: Vector,
    labels: Vector = None,
    include_lowest: Vector = None,
    right: Vector = None,
    *,
    memory: dict[str, Any],
) -> Vector:
    numbers, edges = as_numeric(x), np.sort(as_numeric(breaks))
    if len(edges) == 1 and "edges" not in memory:
        limits.refuse_above(limits.COLUMNS, edges[0], "Intervals in cut()", "Use fewer.")
        low, high = np.nanmin(numbers), np.nanmax(numbers)
        edges = np.linspace(low, high, int(edges[0]) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    edges = memory.setdefault("edges", edges)
    is_right, is_closed = flag(right, True), flag(include_lowest, False)
    interval = np.searchsorted(edges, numbers, side="left" if is_right else "right") - 1
    end = 0 if is_right else -1
    interval[is_closed & (numbers == edges[end])] = end % (len(edges) - 1)
    interval[np.isnan(numbers) | (interval >= len(edges) - 1)] = -1
    if labels is not None and not is_text(labels):
        raise PhyloformulaError("'labels' must be text, one for each interval.")
    digits = next((n for n in range(3, 13) if len({f"{edge:.{n}g}" for edge in edges}) == len(edges)), 12)
    shown = [f"{edge:.{digits}g}".replace("inf", "Inf") for edge in edges]
    names = [f"({a},{b}]" if is_right else f"[{a},{b})" for a, b in pairwise(shown)]
    if is_closed:
        names[end] = f"[{names[end][1:-1]}]"
    return pd.Categorical.from_codes(interval, names if labels is None else list(labels))
