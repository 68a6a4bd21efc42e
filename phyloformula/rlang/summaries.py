"""Functions of a whole column. Each keeps its value on the training data, and gives it again on new data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.ops import Floats
from phyloformula.rlang.functions import combine, flag
from phyloformula.rlang.registry import r_function
from phyloformula.rlang.values import Vector, as_numeric, as_text, is_missing


def _mean(numbers: Floats) -> float:
    """Return the mean by R's two passes, so that equal values have exactly that mean and a variance of 0."""
    rough = numbers.mean()
    return float(rough + (numbers - rough).mean() if np.isfinite(rough) else rough)


def _variance(numbers: Floats) -> float:
    return float(np.square(numbers - _mean(numbers)).sum() / (len(numbers) - 1)) if len(numbers) > 1 else np.nan


OF_ONE_VECTOR: dict[str, Callable[..., Any]] = {
    "median": np.median,
    "sd": lambda x: np.sqrt(_variance(x)),
    "IQR": lambda x: np.diff(np.quantile(x, [0.25, 0.75])),
}
# In R, their second argument is not na.rm but `trim`, `y` or `center`, none of which is supported.
WITH_NAMED_NA_RM: dict[str, Callable[..., Any]] = {
    "mean": _mean,
    "var": _variance,
    "mad": lambda x: 1.4826 * np.median(np.abs(x - np.median(x))),
}
OF_SEVERAL_VECTORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ["sum", "min", "max"]},
    "range": lambda x: [x.min(), x.max()],
}


def _remembered(function: Callable[[Floats], Any], x: Vector, na_rm: Vector, memory: dict[str, Any]) -> Vector:
    if "value" not in memory:
        numbers = as_numeric(x)
        observed = numbers[~np.isnan(numbers)]
        if not flag(na_rm, False) and len(observed) < len(numbers):
            raise PhyloformulaError("The column has missing values, so the result is NA. Add na.rm = TRUE.")
        value = np.atleast_1d(function(observed) if len(observed) else np.nan).astype(float)
        if np.isnan(value).any():
            raise PhyloformulaError("The result is NA. Check that there are enough finite values.")
        memory["value"] = value
    return memory["value"]


def _register_summaries() -> None:
    def of_one(function: Any) -> Any:
        return lambda x, na_rm=None, *, memory: _remembered(function, x, na_rm, memory)

    def with_named(function: Any) -> Any:
        return lambda x, *, na_rm=None, memory: _remembered(function, x, na_rm, memory)

    def of_several(function: Any) -> Any:
        return lambda *vectors, na_rm=None, memory: _remembered(function, combine(*vectors), na_rm, memory)

    for table, wrap in [(OF_ONE_VECTOR, of_one), (WITH_NAMED_NA_RM, with_named), (OF_SEVERAL_VECTORS, of_several)]:
        for name, function in table.items():
            r_function(name)(wrap(function))


_register_summaries()


@r_function("quantile")
def quantile(x: Vector, probs: Vector = None, na_rm: Vector = None, *, memory: dict[str, Any]) -> Vector:
    shares = np.linspace(0, 1, 5) if probs is None else as_numeric(probs)
    return _remembered(lambda numbers: np.quantile(numbers, shares), x, na_rm, memory)


@r_function("length")
def length(x: Vector, *, memory: dict[str, Any]) -> Vector:
    return memory.setdefault("value", np.array([float(len(x))]))


@r_function("ave")
def group_means(x: Vector, *groups: Vector, memory: dict[str, Any]) -> Vector:
    """R's ave(), with the training data's means. A group that they lacked takes its mean from the new data."""
    numbers = pd.Series(as_numeric(x))
    keys = pd.MultiIndex.from_arrays([as_text(group) for group in groups] or [np.zeros(len(numbers))])
    codes, distinct = pd.factorize(keys)
    own = dict(zip(distinct, numbers.groupby(codes).mean(skipna=False), strict=True))
    known = memory.setdefault("means", own)
    means = np.array([known.get(key, mean) for key, mean in own.items()])[codes]
    return np.where(np.any([np.zeros(len(numbers), bool), *map(is_missing, groups)], axis=0), np.nan, means)
