"""Base R's functions on data frames."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.rlang.values import Vector, as_factor, as_numeric, as_text, is_factor, is_missing, is_text, logical
from phyloformula.translation.r.convert import (
    FactorValue,
    column,
    filled,
    identities,
    index_of,
    is_list,
    is_named,
    join,
    labels_of,
    ranks,
    recycled,
    scalar,
    series,
    table_of,
    texts,
    vector,
)
from phyloformula.translation.r.indexing import names, recycle
from phyloformula.translation.r.matrices import dense, mark_matrix, mark_table
from phyloformula.translation.r.registry import stands_for
from phyloformula.translation.r.text import column_names, distinct_names


def _columns(parts: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    for part in map(dense, parts):
        if not isinstance(part, Mapping | pd.DataFrame):
            raise PhyloformulaError("Each column of a new data frame needs a name, as in data.frame(x = values).")
        for name, value in part.items():
            if isinstance(dense(value), pd.DataFrame | Mapping):
                yield from dense(value).items()
            elif value is not None:
                yield str(name), value


def _row_names(values: list[Any], rows: int) -> pd.Index:
    """Return the row names of the first table or vector that has its own, unless they are repeated or missing."""
    numbers = pd.RangeIndex(rows)
    for value in map(dense, values):
        has_own = is_named(value) or (isinstance(value, pd.DataFrame) and value.index.dtype.kind == "i")
        if has_own and len(value) == rows == value.index.nunique() and not value.index.equals(numbers):
            return value.index
    return numbers


def data_frame(*parts: Any, check_names: bool = True, strings_as_factors: bool = False) -> pd.DataFrame:
    """Put data frames and dicts of vectors side by side, by position. Short vectors are repeated."""
    columns = list(_columns(parts))
    rows = max((len(vector(value)) for _, value in columns), default=0)
    values = [value for part in parts for value in (part.values() if isinstance(part, Mapping) else [part])]
    blank = pd.DataFrame(index=_row_names(values, rows))
    result = pd.DataFrame({j: recycle(value, blank) for j, (_, value) in enumerate(columns)}, index=blank.index)
    labels = [name for name, _ in columns]
    result = result.set_axis(column_names(labels) if check_names else labels, axis=1)
    return with_factors(result) if strings_as_factors else result


def with_factors(frame: pd.DataFrame) -> pd.DataFrame:
    result = frame.copy()
    for j, (_, values) in enumerate(frame.items()):
        if is_text(vector(values)):
            result.isetitem(j, as_factor(vector(values)))
    return result


@stands_for("as.data.frame", "ungrouped")
def as_data_frame(x: Any, *, column: str = "value") -> pd.DataFrame:
    if isinstance(x, pd.Series) and "is_table" in x.attrs:
        return frequencies(x, "Var1")
    if isinstance(dense(x), pd.DataFrame) or is_list(x):
        return mark_matrix(table_of(x).copy(), False)
    return data_frame(x) if isinstance(x, Mapping) else data_frame({column: x}, check_names=False)


@stands_for("as_tibble", "ungrouped")
def as_tibble(x: Any) -> pd.DataFrame:
    return as_data_frame(x).reset_index(drop=True)


def _factor_in_given_order(values: Vector) -> Vector:
    return pd.Categorical(values, pd.unique(values[~is_missing(values)])) if is_text(values) else values


@stands_for("expand.grid", "frame")
def expand_grid(**columns: Any) -> pd.DataFrame:
    """R's `expand.grid`.

    The first column varies fastest, and text becomes factors with their levels in the order given.
    """
    makes_factors = columns.pop("stringsAsFactors", True)
    columns.pop("KEEP.OUT.ATTRS", None)
    vectors = [vector(values) for values in columns.values()]
    vectors = [_factor_in_given_order(values) if makes_factors else values for values in vectors]
    grid = np.indices([len(values) for values in reversed(vectors)]).reshape(len(vectors), -1)[::-1]
    return pd.DataFrame({name: series(values[at]) for name, values, at in zip(columns, vectors, grid, strict=True)})


def stacked(frames: list[pd.DataFrame], combine: Callable[[list[Vector]], Vector] = join) -> pd.DataFrame:
    """Put tables below each other, matching columns by name. A column that a table lacks is NA there."""
    names = dict.fromkeys(name for frame in frames for name in frame.columns)

    def part(frame: pd.DataFrame, name: str) -> Vector:
        return column(frame, name) if name in frame else logical(np.zeros(len(frame)), True)

    table = pd.DataFrame({name: series(combine([part(frame, name) for frame in frames])) for name in names})
    if not any(map(is_named, frames)):
        return table
    return table.set_axis(distinct_names([name for frame in frames for name in labels_of(frame.index)], sep=""))


def join_like_first(vectors: list[Vector]) -> Vector:
    """Join vectors as base R's `rbind` does: a column that starts as a factor gains the new values as levels."""
    return join([_factor_in_given_order(values) for values in vectors] if is_factor(vectors[0]) else vectors)


@stands_for("rbind", "frame")
def rbind(*frames: Any) -> pd.DataFrame:
    tables = [table_of(frame) for frame in frames if frame is not None]
    tables = [table for table in tables if len(table)] or tables[:1]
    if odd := {name for table in tables for name in set(table.columns) ^ set(tables[0].columns)}:
        raise PhyloformulaError(
            f"rbind() needs the same columns in each table, but only some have {listing(sorted(odd))}."
        )
    return stacked(tables, join_like_first)


@stands_for("complete.cases", "vector", "certain")
def complete_cases(*values: Any) -> pd.Series:
    missing = [
        value.isna().any(axis=1) if isinstance(value, pd.DataFrame) else is_missing(vector(value)) for value in values
    ]
    return series(logical(~np.any(missing, axis=0)))


@stands_for("na.omit", "alike")
def na_omit(object_: Any) -> Any:
    return (object_ if isinstance(object_, pd.DataFrame | pd.Series) else series(vector(object_))).dropna()


def _across(x: Any, name: str, axis: int, na_rm: bool) -> pd.Series:
    numbers = table_of(x).apply(lambda values: as_numeric(vector(values)))
    return getattr(numbers, name)(axis=axis, skipna=na_rm)


@stands_for("rowSums", "vector", "number")
def row_sums(x: Any, na_rm: bool = False) -> pd.Series:
    return _across(x, "sum", 1, na_rm)


@stands_for("rowMeans", "vector", "number")
def row_means(x: Any, na_rm: bool = False) -> pd.Series:
    return _across(x, "mean", 1, na_rm)


@stands_for("colSums", "vector", "number")
def col_sums(x: Any, na_rm: bool = False) -> pd.Series:
    return _across(x, "sum", 0, na_rm)


@stands_for("colMeans", "vector", "number")
def col_means(x: Any, na_rm: bool = False) -> pd.Series:
    return _across(x, "mean", 0, na_rm)


def groups_of(keys: list[Vector], by_bytes: bool = False, sort: bool = True) -> list[np.ndarray]:
    """Return the rows of each combination of keys: sorted, with the first key varying slowest, or as they appear."""
    codes = identities(*keys)
    rows = np.lexsort([ranks(key, by_bytes) for key in reversed(keys)]) if sort else np.argsort(codes, kind="stable")
    return np.split(rows, np.flatnonzero(np.diff(codes[rows])) + 1) if len(rows) else []


def aggregate(values: Any, by: Mapping[str, Any], function: Callable[[Any], Any], omit: bool = False) -> pd.DataFrame:
    """Summarise each of `values` in each group. Rows with a missing group, or with `omit` any NA, are left out."""
    table = data_frame(by, values if isinstance(values, Mapping | pd.DataFrame) else {"x": values}, check_names=False)
    table = table[table.iloc[:, : None if omit else len(by)].notna().all(axis=1)]
    groups = groups_of([vector(table.iloc[:, j]) for j in reversed(range(len(by)))])
    keys = table.iloc[[rows[0] for rows in groups], : len(by)].reset_index(drop=True)
    summaries = [
        {name: series(vector([function(column_values.iloc[rows]) for rows in groups]))}
        for name, column_values in table.iloc[:, len(by) :].items()
    ]
    if any(len(result) != len(keys) for summary in summaries for result in summary.values()):
        raise PhyloformulaError("aggregate() needs a function that gives one value for each group.")
    return data_frame(keys, *summaries, check_names=False)


def by_group(x: Any, groups: list[Any], function: Callable[[Any], Any]) -> pd.Series:
    """R's `ave`: each value is replaced by its group's. Values whose group is NA stay."""
    values, keys = series(vector(x)), [vector(group) for group in groups]
    parts = groups_of(keys) if keys else [np.arange(len(values))]
    results = [
        values.iloc[rows] if any(is_missing(key[rows[:1]]) for key in keys) else function(values.iloc[rows])
        for rows in parts
    ]
    joined = join([filled(vector(result), len(rows)) for result, rows in zip(results, parts, strict=True)])
    return series(joined[np.argsort(np.concatenate(parts))], index_of([x], len(values)))


def tapply(x: Any, groups: Any, function: Callable[[Any], Any]) -> pd.Series:
    table, key = aggregate(x, {"group": groups}, function), vector(groups)
    levels = (key if is_factor(key) else as_factor(key)).categories
    return table["x"].set_axis(texts(table["group"])).reindex(list(levels))


def _elements(x: Any) -> list[Any]:
    if isinstance(x, Mapping | pd.DataFrame):
        return [value for _, value in x.items()]
    return list(x) if is_list(x) else [scalar(values[j : j + 1]) for values in [vector(x)] for j in range(len(values))]


def each(x: Any) -> list[Any]:
    """Return what R's `for` runs over: single values, the labels of a factor, or the elements of a list."""
    return [str(value) if isinstance(value, FactorValue) else value for value in _elements(x)]


def each_element(x: Any, function: Callable[[Any], Any]) -> Any:
    """R's `lapply`: a dict if the elements have names, and otherwise a list."""
    results = [function(value) for value in _elements(x)]
    keys = list(x) if isinstance(x, Mapping | pd.DataFrame) else names(x) if isinstance(x, pd.Series) else None
    return results if keys is None else dict(zip(keys, results, strict=True))


def sapply(x: Any, function: Callable[[Any], Any]) -> Any:
    """R's `sapply`. Single values become a vector, named after `x` or its names; tables and fits stay in a list."""
    results = each_element(x, function)
    values = list(results.values()) if isinstance(results, dict) else results
    if not all(pd.api.types.is_scalar(value) or isinstance(value, pd.Series | list) for value in values):
        return results
    if any(len(vector(value)) != 1 for value in values):
        raise PhyloformulaError("sapply() is only supported for a function that gives one value. Use r.each_element.")
    keys = list(results) if isinstance(results, dict) else texts(x) if not is_list(x) and is_text(vector(x)) else None
    return series(vector(values), keys)


@stands_for("split", "list")
def split(x: Any, f: Any) -> dict[str, Any]:
    if is_list(f) or isinstance(f, Mapping | pd.DataFrame):
        raise PhyloformulaError("split() is only supported for one factor. Join several with r.interaction.")
    values, key = x if isinstance(x, pd.DataFrame) else series(vector(x)), vector(f)
    key = recycled(key if is_factor(key) else as_factor(key), len(values))
    rows = {key.codes[members[0]]: members for members in groups_of([key])}
    return {level: values.take(rows.get(code, [])) for code, level in enumerate(key.categories)}


def cbind(*columns: tuple[str, Any]) -> pd.DataFrame:
    """R's `cbind`. With a table among them it is `data_frame`; vectors alone make a matrix, with factors as codes."""
    parts = [{name or f"V{j + 1}": value} for j, (name, value) in enumerate(columns) if value is not None]
    frame = data_frame(
        *(value if isinstance(dense(value), pd.DataFrame) else part for part in parts for value in part.values()),
        check_names=False,
    )
    if any(isinstance(dense(value), pd.DataFrame) for _, value in columns):
        return frame
    vectors = [vector(value) for _, value in frame.items()]
    joined = join([ranks(values) + 1 if is_factor(values) else values for values in vectors])
    cells = {j: series(joined[j * len(frame) : (j + 1) * len(frame)], frame.index) for j in range(len(vectors))}
    return mark_matrix(pd.DataFrame(cells).set_axis(frame.columns, axis=1))


def show_structure(x: Any) -> None:
    if isinstance(x, pd.DataFrame):
        x.info()
    else:
        print(x)


@stands_for("table", "vector", "number")
def table(x: Any) -> pd.Series:
    values = vector(x)
    values = values if is_factor(values) else as_factor(values)
    counts = np.bincount(values.codes[values.codes >= 0], minlength=len(values.categories))
    return mark_table(series(counts, as_text(values.categories)))


def frequencies(counts: pd.Series, name: str) -> pd.DataFrame:
    """Return the result of `table` as a data frame."""
    return pd.DataFrame({name: _factor_in_given_order(vector(counts.index)), "Freq": counts.to_numpy()})


@stands_for("summary", "unknown")
def describe(object_: Any) -> Any:
    value = dense(object_)
    return value.describe(include="all") if isinstance(value, pd.DataFrame | pd.Series) else value


def copy(x: Any) -> Any:
    """Return a value that later changes to the columns of `x` leave alone."""
    return x.copy() if isinstance(x, pd.DataFrame) else x
