"""Making, ordering and summarising whole vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.errors import PhyloformulaError
from phyloformula.priors.user import Prior
from phyloformula.rlang.summaries import OF_ONE_VECTOR, OF_SEVERAL_VECTORS, WITH_NAMED_NA_RM
from phyloformula.rlang.values import as_logical, as_numeric, is_factor, is_logical, is_missing, is_text, logical
from phyloformula.translation.r.convert import (
    elementwise,
    holds,
    identities,
    index_of,
    is_list,
    is_named,
    join,
    locate,
    pick,
    ranks,
    scalar,
    series,
    single,
    unfactored,
    vector,
)
from phyloformula.translation.r.indexing import take
from phyloformula.translation.r.matrices import dense, is_matrix
from phyloformula.translation.r.registry import stands_for
from phyloformula.trees.tree import Tree


def c(*values: Any) -> Any:
    """Join vectors, or collect trees, priors and lists in a list."""
    if any(is_list(value) or isinstance(value, Tree | Prior) for value in values):
        return [item for value in values if value is not None for item in (value if is_list(value) else [value])]
    vectors = [vector(value) for value in values]
    # Only factors that are joined with nothing else keep their labels.
    mixed = not all(map(is_factor, vectors))
    joined = join([ranks(part) + 1 if mixed and is_factor(part) else part for part in vectors])
    if not any(is_named(value) and value.ndim == 1 for value in values):
        return series(joined)
    names = [
        value.index if is_named(value) and value.ndim == 1 else [""] * len(elements)
        for value, elements in zip(values, vectors, strict=True)
    ]
    return series(joined, [name for group in names for name in group])


@stands_for(":", "vector", "number")
def span(start: Any, stop: Any) -> pd.Series:
    """R's `:`. Both ends are included, and it counts down if `stop` is the smaller."""
    return seq(start, stop)


@stands_for("seq", "vector", "number")
def seq(from_: Any = 1, to: Any = None, by: Any = None, length_out: Any = None) -> pd.Series:
    if to is None and by is None and length_out is None:
        return span(1, from_) if len(vector(from_)) == 1 else seq_along(from_)
    if to is not None and by is not None and length_out is not None:
        raise PhyloformulaError("seq() takes two of `to`, `by` and `length.out` here. Give `from` in place of `to`.")
    start = single(from_)
    if length_out is not None:
        count = int(np.ceil(single(length_out)))
        step = (single(to) - start) / max(count - 1, 1) if to is not None else 1 if by is None else single(by)
    else:
        stop = 1 if to is None else single(to)
        step = (1 if stop >= start else -1) if by is None else single(by)
        count = int((stop - start) / step + 1e-10) + 1
    limits.refuse_above(limits.DESIGN_CELLS, count, "Length of the sequence", "Shorten it.")
    return series(start + step * np.arange(count))


@stands_for("seq_len", "vector", "number")
def seq_len(length_out: Any) -> pd.Series:
    return seq(length_out=length_out)


@stands_for("seq_along", "vector", "number")
def seq_along(along_with: Any) -> pd.Series:
    return seq_len(length(along_with))


@stands_for("rep", "vector")
def rep(x: Any, times: Any = 1, length_out: Any = None, each: Any = 1) -> Any:
    positions = np.repeat(np.arange(length(x)), int(single(each)))
    counts = as_numeric(vector(times)).astype(int)
    if length_out is not None:
        positions = np.resize(positions, int(single(length_out)))
    else:
        positions = np.tile(positions, counts[0]) if len(counts) == 1 else np.repeat(positions, counts)
    return [x[position] for position in positions] if is_list(x) else take(x, positions + 1)


@stands_for("length", "scalar", "number")
def length(x: Any) -> int:
    """R's `length`. The length of a data frame is its number of columns."""
    if isinstance(x, pd.DataFrame):
        return x.size if is_matrix(x) else x.shape[1]
    return len(x) if is_list(x) or isinstance(x, dict | pd.Series) else len(vector(x))


def _row_identities(x: Any) -> np.ndarray:
    return (
        identities(*(vector(column) for _, column in x.items()))
        if isinstance(x, pd.DataFrame)
        else identities(vector(x))
    )


@stands_for("duplicated", "vector", "certain")
def duplicated(x: Any) -> pd.Series:
    return series(logical(pd.Series(_row_identities(x)).duplicated()))


@stands_for("unique", "alike")
def unique(x: Any) -> Any:
    is_first = ~duplicated(x).to_numpy(bool)
    return x[is_first] if isinstance(x, pd.DataFrame) else series(vector(x)[is_first])


@stands_for("n_distinct", "scalar", "number")
def n_distinct(x: Any) -> int:
    return len(unique(x))


def _plain(x: Any) -> Any:
    return unfactored(vector(x))


@stands_for("as.vector", "vector")
def as_vector(x: Any) -> pd.Series:
    return series(_plain(x))


@stands_for("setdiff", "vector")
def setdiff(x: Any, y: Any) -> pd.Series:
    return unique(_plain(x)[locate(vector(x), vector(y)) < 0])


@stands_for("intersect", "vector")
def intersect(x: Any, y: Any) -> pd.Series:
    return unique(_plain(x)[locate(vector(x), vector(y)) >= 0])


@stands_for("union", "vector")
def union(x: Any, y: Any) -> pd.Series:
    return unique(join([_plain(x), _plain(y)]))


@stands_for("which", "vector", "number")
def which(x: Any) -> pd.Series:
    found = np.flatnonzero(holds(vector(x)))
    return series(found + 1, x.index[found] if is_named(x) and x.ndim == 1 else None)


@stands_for("order", "vector", "number")
def order(*keys: Any, decreasing: bool = False) -> pd.Series:
    """R's `order`. Ties keep their order, and NA comes last."""
    return series(np.lexsort([ranks(vector(key)) * (-1 if decreasing else 1) for key in reversed(keys)]) + 1)


@stands_for("sort", "vector")
def sort(x: Any, decreasing: bool = False) -> pd.Series:
    values = series(vector(x), index_of([x], length(x)))
    return values.iloc[order(x, decreasing=decreasing).to_numpy() - 1].dropna()


@stands_for("rev", "vector")
def rev(x: Any) -> pd.Series:
    return series(vector(x), index_of([x], length(x))).iloc[::-1]


@stands_for("cumsum", "elementwise", "number")
def cumsum(x: Any) -> Any:
    return elementwise(lambda values: np.cumsum(as_numeric(values)), x)


def _summary(name: str, function: Callable[[np.ndarray], Any], least: int) -> Callable[..., Any]:
    def summarise(x: Any, *, na_rm: bool = False) -> float:
        if name in ("var", "sd") and np.ndim(dense(x)) > 1:
            raise PhyloformulaError(f"{name}() of a table is not supported. Choose one column.")
        numbers = as_numeric(vector(x))
        numbers = numbers[~np.isnan(numbers)] if na_rm else numbers
        return np.float64(function(numbers) if len(numbers) >= least else np.nan)

    summarise.__name__, summarise.__doc__ = name, f"R's `{name}`, which is NA if any value is, unless `na_rm`."
    return stands_for(name, "scalar", "number")(summarise)


mean = _summary("mean", WITH_NAMED_NA_RM["mean"], 1)
median = _summary("median", OF_ONE_VECTOR["median"], 1)
sum = _summary("sum", OF_SEVERAL_VECTORS["sum"], 0)
sd = _summary("sd", OF_ONE_VECTOR["sd"], 2)
var = _summary("var", WITH_NAMED_NA_RM["var"], 2)


def _extreme(values: tuple[Any, ...], na_rm: bool, sign: int) -> Any:
    pool = vector(values)
    pool = as_numeric(pool) if is_logical(pool) else pool
    pool = pool[~is_missing(pool)] if na_rm else pool
    return scalar(pool[[np.argmax(sign * ranks(pool))]]) if len(pool) else -sign * np.inf


@stands_for("min", "scalar")
def min_of(*values: Any, na_rm: bool = False) -> Any:
    return _extreme(values, na_rm, -1)


@stands_for("max", "scalar")
def max_of(*values: Any, na_rm: bool = False) -> Any:
    return _extreme(values, na_rm, 1)


@stands_for("range", "vector")
def range_of(*values: Any, na_rm: bool = False) -> pd.Series:
    return c(min_of(*values, na_rm=na_rm), max_of(*values, na_rm=na_rm))


@stands_for("any", "scalar", "logical")
def any_of(x: Any, *, na_rm: bool = False) -> Any:
    return as_logical(vector(x)).any(skipna=na_rm)


@stands_for("all", "scalar", "logical")
def all_of(x: Any, *, na_rm: bool = False) -> Any:
    return as_logical(vector(x)).all(skipna=na_rm)


@stands_for("quantile", "vector", "number")
def quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = False) -> pd.Series:
    levels = as_numeric(vector(probs))
    values = (np.nanquantile if na_rm else np.quantile)(as_numeric(vector(x)), levels)
    return series(values, [f"{100 * level:.7g}%" for level in levels])


def _at(x: Any, position: int) -> pd.Series:
    values = vector(x)
    return series(pick(values, np.array([position % len(values) if len(values) else -1])))


@stands_for("first", "vector")
def first(x: Any) -> pd.Series:
    return _at(x, 0)


@stands_for("last", "vector")
def last(x: Any) -> pd.Series:
    return _at(x, -1)


def is_character(x: Any) -> bool:
    return is_text(vector(x))


def is_numeric(x: Any) -> bool:
    return vector(x).dtype.kind in "if"


@stands_for("vector", "unknown")
def empty(mode: str = "logical", length: Any = 0) -> Any:
    filler = {"list": None, "logical": False, "character": ""}.get(mode, 0)
    return [None] * int(single(length)) if filler is None else rep(filler, length)


@stands_for("numeric", "vector", "number")
def zeros(length: Any = 0) -> pd.Series:
    return rep(0, length)


@stands_for("identical", "scalar", "certain")
def identical(x: Any, y: Any) -> bool:
    """R's `identical`. Only vectors are compared, and R's two types of number count as one."""
    a, b = (series(join([vector(value)])) for value in (x, y))
    return bool(a.equals(b))
