"""Factors, as pandas Categoricals whose categories are text."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.factors import level_position
from phyloformula.rlang.registry import FUNCTIONS
from phyloformula.rlang.values import Vector, as_text, is_factor, is_text, with_levels
from phyloformula.rlang.values import as_factor as observed
from phyloformula.translation.r.convert import elementwise, pick, series, texts, vector
from phyloformula.translation.r.registry import stands_for


def _relabelled(values: Vector, labels: list[str]) -> Vector:
    """Rename a factor's levels. Those that get the same label are merged, and those labelled NA become NA."""
    levels = dict.fromkeys(label for label in labels if label is not None)
    return with_levels(pick(np.array(labels, dtype=object), values.codes), levels, values.ordered)


@stands_for("factor", "elementwise")
def factor(x: Any, levels: Any = None, labels: Any = None, *, ordered: bool | None = None) -> Any:
    """R's `factor`. The levels are by default those that occur, sorted as R sorts in an English locale."""
    given = {"levels": levels, "labels": labels, "ordered": ordered}
    options = {name: vector(value) for name, value in given.items() if value is not None}
    return elementwise(partial(FUNCTIONS["factor"], **options, memory={}), x)


@stands_for("as.factor", "elementwise")
def as_factor(x: Any) -> Any:
    return elementwise(lambda values: values if is_factor(values) else observed(values), x)


@stands_for("ordered", "elementwise")
def ordered(x: Any, levels: Any = None, labels: Any = None) -> Any:
    return factor(x, levels, labels, ordered=True)


@stands_for("as.ordered", "elementwise")
def as_ordered(x: Any) -> Any:
    return x if is_factor(vector(x)) and vector(x).ordered else ordered(x)


@stands_for("levels", "vector", "text")
def levels(x: Any) -> pd.Series | None:
    return series(np.array(vector(x).categories, dtype=object)) if is_factor(vector(x)) else None


@stands_for("nlevels", "scalar", "number")
def nlevels(x: Any) -> int:
    return len(vector(levels(x)))


@stands_for("levels<-", "elementwise")
def set_levels(x: Any, value: Any) -> Any:
    """Rename the levels by position, or from a dict of new names and the old ones that each replaces."""
    if not is_factor(vector(x)):
        return x  # R attaches the levels, and the values stay as they were
    old = list(vector(x).categories)
    if isinstance(value, Mapping):
        renamed = {old_name: new for new, group in value.items() for old_name in texts(group)}
        return factor(elementwise(lambda values: _relabelled(values, [renamed.get(k) for k in old]), x), list(value))  # type: ignore[misc]
    if len(texts(value)) < len(old):
        raise PhyloformulaError(f"The factor has {len(old)} levels, so as many names are needed.")
    return elementwise(lambda values: _relabelled(values, texts(value)), x)


@stands_for("relevel", "elementwise")
def relevel(x: Any, ref: Any) -> Any:
    """R's `relevel`. A number is a level's position, not its label."""
    known = texts(levels(as_factor(x)))
    return fct_relevel(x, known[level_position(vector(ref), known)])


@stands_for("fct_relevel", "elementwise")
def fct_relevel(f: Any, *first: Any) -> Any:
    known = texts(levels(as_factor(f)))
    return factor(f, list(dict.fromkeys([*(level for level in texts(first) if level in known), *known])))


@stands_for("droplevels fct_drop", "alike")
def droplevels(x: Any) -> Any:
    if not isinstance(x, pd.DataFrame):
        return factor(x)
    return x.assign(**{name: factor(x[name]) for name in x.select_dtypes("category")})


@stands_for("recode", "elementwise")
def recode(x: Any, /, **replacements: Any) -> Any:
    """dplyr's `recode`, from old values to new ones, with `.default` for the rest."""
    others = [replacements.pop(".default")] if ".default" in replacements else []
    if unknown := [name for name in replacements if name.startswith(".")]:
        raise PhyloformulaError(f"recode() has no argument '{unknown[0]}' here.")

    def convert(values: Vector) -> Vector:
        groups = values if is_factor(values) else observed(values)
        gives_text = is_text(vector([*replacements.values(), *others]))
        keeps = gives_text == (is_text(values) or is_factor(values))
        unchanged = [(level if gives_text else float(level)) if keeps else pd.NA for level in groups.categories]
        new = [replacements.get(k, (others or [old])[0]) for k, old in zip(groups.categories, unchanged, strict=True)]
        if is_factor(values) and gives_text:
            return _relabelled(values, list(as_text(vector(new))))
        return pick(vector(new), groups.codes)

    return elementwise(convert, x)


@stands_for("cut", "elementwise")
def cut(x: Any, breaks: Any, labels: Any = None, include_lowest: bool = False, right: bool = True) -> Any:
    options = [vector(breaks), None if labels is None else vector(labels), vector(include_lowest), vector(right)]

    def convert(values: Vector) -> Vector:
        bins = FUNCTIONS["cut"](values, *options, memory={})
        is_padded = labels is not None or -np.inf in vector(breaks)  # R pads "Inf" only to the width of "-Inf"
        return bins if is_padded else bins.rename_categories(lambda level: level.replace(" Inf", "Inf"))

    return elementwise(convert, x)


@stands_for("interaction", "paired")
def interaction(*factors: Any, drop: bool = False, sep: str = ".") -> Any:
    """R's `interaction`. Every combination is a level, with the first factor varying fastest, unless `drop`."""
    joined = elementwise(lambda *vectors: FUNCTIONS["interaction"](*vectors, sep=vector(sep)), *factors)
    if drop:
        return joined
    each_levels = [texts(levels(as_factor(values))) for values in reversed(factors)]
    limits.refuse_above(limits.SEQUENCE, math.prod(map(len, each_levels)), "Levels of interaction()", "Add drop=True.")
    return factor(joined, list(dict.fromkeys(sep.join(reversed(labels)) for labels in product(*each_levels))))
