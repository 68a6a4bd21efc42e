"""Functions that make factors, or take them apart. Levels learned on the training data hold for new data."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.ops import Floats
from phyloformula.rlang.functions import as_double, flag, paste
from phyloformula.rlang.nodes import Node
from phyloformula.rlang.registry import r_function
from phyloformula.rlang.values import (
    Vector,
    as_factor,
    as_numeric,
    as_scalar,
    as_text,
    is_factor,
    is_labelled,
    is_logical,
    is_missing,
    is_text,
    logical,
    text,
    with_levels,
    with_more_levels,
)


@r_function("factor")
def factor(
    x: Vector,
    levels: Vector = None,
    labels: Vector = None,
    exclude: Vector = None,
    ordered: Vector = None,
    *,
    memory: dict[str, Any],
) -> Vector:
    if is_logical(x) and levels is not None and not (is_logical(levels) or is_labelled(levels)):
        x = as_numeric(x)  # as in factor(x > 0, levels = 0:1)
    excluded = set() if exclude is None else set(as_text(exclude))
    if "levels" not in memory:
        given = as_factor(x).categories if levels is None else as_text(levels)
        memory["levels"] = [level for level in given if level is not None and level not in excluded]
        if len(set(memory["levels"])) < len(memory["levels"]):
            raise PhyloformulaError("A level is given twice. Remove one.")
    known, is_ordered = memory["levels"], flag(ordered, is_factor(x) and x.ordered)
    result = with_more_levels(x, known, is_ordered) if levels is None else with_levels(x, known, is_ordered)
    if excluded:
        result = with_levels(result, (level for level in result.categories if level not in excluded), is_ordered)
    if labels is None:
        return result
    if len(labels) not in (1, len(known)):
        raise PhyloformulaError(f"There are {len(known)} levels, so as many labels are needed.")
    names = as_text(labels) if len(labels) == len(known) else paste(labels, np.arange(len(known)) + 1, sep=text(""))
    names = np.array([*names, *result.categories[len(known) :], None], dtype=object)
    return with_levels(names[result.codes], dict.fromkeys(name for name in names if name is not None), is_ordered)


@r_function("as.factor")
def to_factor(x: Vector, *, memory: dict[str, Any]) -> Vector:
    """R's as.factor(). Unlike factor(), it keeps a factor's unused levels, and so its codes."""
    return x if is_factor(x) else factor(x, memory=memory)


@r_function("as.ordered")
def to_ordered(x: Vector, *, memory: dict[str, Any]) -> Vector:
    return x if is_factor(x) and x.ordered else ordered_factor(x, memory=memory)


@r_function("droplevels")
def drop_levels(x: Vector, exclude: Vector = None, *, memory: dict[str, Any]) -> Vector:
    return factor(x, exclude=exclude, memory=memory)


@r_function("ordered")
def ordered_factor(x: Vector, levels: Vector = None, labels: Vector = None, *, memory: dict[str, Any]) -> Vector:
    return factor(x, levels, labels, ordered=logical(True), memory=memory)


@r_function("C")
def with_contrasts(
    x: Vector, contr: Node | None = None, *, base: Node | None = None, levels: Vector = None, memory: dict[str, Any]
) -> Vector:
    """R's C(). It only makes the factor: `columns.contrasts` reads `contr` and `base` from the call."""
    return factor(x, levels, memory=memory)


@r_function("relevel")
def relevel(x: Vector, ref: Vector, *, memory: dict[str, Any]) -> Vector:
    if is_factor(x) and x.ordered:
        raise PhyloformulaError("An ordered factor has no reference level. Write factor(x, ordered = FALSE) inside.")
    result = to_factor(x, memory=memory)
    levels = list(result.categories)
    if "first" not in memory:
        memory["first"] = levels[level_position(ref, levels)]
    return with_levels(result, dict.fromkeys([memory["first"], *levels]))


def level_position(level: Vector, levels: list[str]) -> int:
    """Find a level by its name, or by its number from 1."""
    if not is_text(level) and len(level) == 1 and as_scalar(level) in range(1, len(levels) + 1):
        return int(as_scalar(level)) - 1
    name = ", ".join(map(str, as_text(level)))
    if not is_text(level) or name not in levels:
        raise PhyloformulaError(f"{name} is not a level in quotes, or a level's position. {suggestion(name, levels)}")
    return levels.index(name)


@r_function("addNA")
def add_missing_level(x: Vector, *, memory: dict[str, Any]) -> Vector:
    result = to_factor(x, memory=memory)
    return with_levels(paste(result), dict.fromkeys([*result.categories, "NA"]), result.ordered)


@r_function("as.numeric", "as.double")
def as_number(x: Vector, *, memory: dict[str, Any]) -> Vector:
    if not is_factor(x):
        return as_double(x)
    coded = with_levels(x, memory.setdefault("levels", list(x.categories)))
    if (unseen := is_missing(coded) & ~is_missing(x)).any():
        raise PhyloformulaError(f"The training data had no level {listing(as_factor(x[unseen]).categories)}.")
    return as_double(coded)


r_function("as.integer")(lambda x, *, memory: np.trunc(as_number(x, memory=memory)))


@r_function("interaction")
def interaction(*vectors: Vector, sep: Vector = None, drop: Vector = None) -> Vector:
    """Only combinations that occur become levels, so `drop` changes nothing."""
    factors = [as_factor(vector) for vector in vectors]
    joined = paste(*factors, sep=text(".") if sep is None else sep)
    joined[np.any([is_missing(factor) for factor in factors], axis=0)] = None
    order = np.lexsort([factor.codes for factor in factors])
    return with_levels(joined, [level for level in pd.unique(joined[order]) if level is not None])


def _edges(numbers: Floats, breaks: Floats) -> Floats:
    if len(breaks) > 1:
        edges = np.sort(breaks)
    else:
        limits.refuse_above(limits.COLUMNS, breaks.item(), "Intervals in cut()", "Use fewer.")
        low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        edges = np.linspace(low, high, int(breaks.item()) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    if len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise PhyloformulaError("'breaks' must be distinct numbers, or how many intervals to make.")
    return edges


def _interval_names(edges: Floats, is_right: bool, is_closed: bool) -> list[str]:
    digits = next((n for n in range(3, 13) if len({f"{edge:.{n}g}" for edge in edges}) == len(edges)), 12)
    # R pads Inf only beside -Inf. Saved fits that group by these intervals have it padded always.
    shown = [f"{edge + 0:.{digits}g}".replace("inf", " Inf").replace("- ", "-") for edge in edges]
    names = [f"({a},{b}]" if is_right else f"[{a},{b})" for a, b in pairwise(shown)]
    if is_closed:
        end = 0 if is_right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


@r_function("cut")
def cut(
    x: Vector,
    breaks: Vector,
    labels: Vector = None,
    include_lowest: Vector = None,
    right: Vector = None,
    *,
    ordered_result: Vector = None,
    memory: dict[str, Any],
) -> Vector:
    numbers = as_numeric(x)
    if "edges" not in memory:
        memory["edges"] = _edges(numbers, as_numeric(breaks))
    edges, is_right, is_closed = memory["edges"], flag(right, True), flag(include_lowest, False)
    interval = np.searchsorted(edges, numbers, side="left" if is_right else "right") - 1
    end = 0 if is_right else -1
    interval[is_closed & (numbers == edges[end])] = end % (len(edges) - 1)
    interval[np.isnan(numbers) | (interval >= len(edges) - 1)] = -1
    if is_logical(labels) and not flag(labels, False):
        return np.where(interval < 0, np.nan, interval + 1)
    if labels is not None and len(labels) != len(edges) - 1:
        raise PhyloformulaError(f"There are {len(edges) - 1} intervals, so as many labels are needed.")
    levels = _interval_names(edges, is_right, is_closed) if labels is None else list(as_text(labels))
    return with_levels(np.array([*levels, None])[interval], dict.fromkeys(levels), flag(ordered_result, False))
