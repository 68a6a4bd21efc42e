"""R's `[`, `[[` and `$`, and names: positions count from 1, negative ones leave out, and NA selects NA."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.rlang.values import (
    Vector,
    as_numeric,
    as_text,
    is_factor,
    is_logical,
    is_missing,
    is_text,
    with_levels,
)
from phyloformula.translation.r.convert import (
    FactorValue,
    filled,
    is_list,
    is_named,
    join,
    labels_of,
    locate,
    pick,
    ranks,
    recycled,
    scalar,
    series,
    single,
    table_of,
    texts,
    vector,
)
from phyloformula.translation.r.matrices import Inverse, dense, is_matrix, refuse_cell_index, tip_order
from phyloformula.translation.r.registry import stands_for
from phyloformula.translation.r.text import distinct_names
from phyloformula.trees.vcv import Vcv


def positions(index: Any, names: pd.Index) -> np.ndarray:
    """Return the positions from 0 that an R index selects, with -1 for NA and for what is not there."""
    count = len(names)
    if index is ...:
        return np.arange(count)
    if isinstance(index, pd.DataFrame) and index.shape[1] > 1:
        raise PhyloformulaError("A table cannot be used as an index here. Choose one of its columns.")
    values = vector(index)
    if is_text(values):
        return locate(values, np.array(labels_of(names), dtype=object))
    if is_logical(values):
        truth = as_numeric(recycled(values, max(count, len(values))) if len(values) else values)
        numbers = np.where(np.isnan(truth), np.nan, np.arange(1, len(truth) + 1))[truth != 0]
    else:
        numbers = np.trunc(ranks(values) + 1 if is_factor(values) else ranks(values))  # a factor indexes by its codes
    if (numbers < 0).any():
        if not (numbers <= 0).all():
            raise PhyloformulaError("An index cannot mix negative numbers with positive ones or NA.")
        return np.setdiff1d(np.arange(count), -numbers - 1)
    numbers = numbers[numbers != 0]
    return np.where(numbers <= count, numbers - 1, -1).astype(int)


def _existing(index: Any, names: pd.Index, what: str) -> np.ndarray:
    found = positions(index, names)
    if (found < 0).any():
        wanted = vector(index)
        absent = as_text(wanted)[found < 0] if len(wanted) == len(found) else ["NA"]
        raise PhyloformulaError(f"There is no {what} {listing(absent)}. {suggestion(str(absent[0]), labels_of(names))}")
    return found


def rows_at(frame: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """Return the rows at these positions, with a row of NA for each -1."""
    if (rows >= 0).all() and len(np.unique(rows)) == len(rows):
        return frame.iloc[rows]
    names = np.array([*labels_of(frame.index), "NA"], dtype=object)[rows]
    parts = [column.astype("boolean") if column.dtype == bool else column for _, column in frame.items()]
    columns = {j: part.reset_index(drop=True).reindex(rows).array for j, part in enumerate(parts)}
    return pd.DataFrame(columns, index=distinct_names(list(names))).set_axis(frame.columns, axis=1)


def _row_positions(index: Any, table: pd.DataFrame) -> np.ndarray:
    """Return the rows that an index selects. In a data frame, R also accepts the unique start of a row's name."""
    found = positions(index, table.index)
    if (found < 0).any() and is_text(wanted := vector(index)):
        if is_matrix(table):
            return _existing(index, table.index, "row")
        names = np.array(labels_of(table.index), dtype=object)
        order, absent = np.argsort(names), np.flatnonzero((found < 0) & ~is_missing(wanted) & (wanted != ""))
        first, last = (np.searchsorted(names[order], wanted[absent] + end) for end in ("", chr(sys.maxunicode)))
        found[absent[last - first == 1]] = order[first[last - first == 1]]
    return found


def take(x: Any, *indices: Any, drop: bool = True) -> Any:
    """R's `x[i]` and `x[rows, columns]`, with `...` for an index that is left blank."""
    x = dense(x)
    refuse_cell_index(x, indices)
    if isinstance(x, pd.DataFrame):
        rows, columns = indices if len(indices) == 2 else (..., *indices)
        part = x.iloc[:, _existing(columns, x.columns, "column")]
        part = part if rows is ... else rows_at(part, _row_positions(rows, x))
        if not drop or len(indices) == 1:
            return part
        return part.iloc[:, 0] if part.shape[1] == 1 else part.iloc[0] if is_matrix(x) and len(part) == 1 else part
    if isinstance(x, Mapping):
        return {key: x[key] for key in pd.Index(list(x))[_existing(indices[0], pd.Index(list(x)), "element")]}
    if is_list(x):
        return [x[position] for position in _existing(indices[0], pd.RangeIndex(len(x)), "element")]
    x = x if isinstance(x, pd.Series) else series(vector(x))
    found = positions(indices[0], x.index)
    values = x.array.take(found) if (found >= 0).all() else pick(vector(x), found)
    return series(values, x.index.array.take(found, allow_fill=True) if is_named(x) else None)


def rows(frame: pd.DataFrame, index: Any) -> pd.DataFrame:
    """R's `frame[index, ]`. Unlike a pandas mask, a condition that is NA gives a row of NA."""
    return take(frame, index, ..., drop=False)


def element(x: Any, key: Any) -> Any:
    """R's `x[[key]]` and `x$key`."""
    if isinstance(x, Mapping | pd.DataFrame):
        names = pd.Index(list(x))
        return x[names[_existing(single(key), names, "element")[0]]]
    if (is_list(x) or isinstance(x, list)) and not isinstance(key, str):
        return x[_existing(single(key), pd.RangeIndex(len(x)), "element")[0]]
    if not isinstance(x, pd.Series):
        raise PhyloformulaError(f"Cannot take '{key}' from this {type(x).__name__}.")
    return scalar(vector(x)[_existing(single(key), x.index, "element")])


def recycle(value: Any, frame: pd.DataFrame) -> pd.Series:
    """Return a vector as a column for `frame`: by position, and repeated if it is shorter."""
    if isinstance(dense(value), pd.DataFrame) and dense(value).shape[1] != 1:
        raise PhyloformulaError("A column cannot hold a table of several columns. Assign each one by itself.")
    if isinstance(value, pd.Series) and len(value) == len(frame):
        return value.set_axis(frame.index)
    return series(filled(vector(value), len(frame)), frame.index)


def _written(old: Vector, places: np.ndarray, new: Vector) -> Vector:
    """Return `old` with `new` at `places`. A factor takes NA for an unknown level; other types are promoted."""
    if len(places) and (not len(new) or len(places) % len(new)):
        raise PhyloformulaError(f"{len(new):,} values cannot replace {len(places):,}.")
    if is_factor(old):
        new = with_levels(new, old.categories, old.ordered)
    elif is_factor(new):
        new = ranks(new) + 1
    source = np.arange(len(old))
    source[places] = len(old) + np.arange(len(places)) % max(len(new), 1)
    return join([old, new])[source]


def _places(index: Any, names: pd.Index, value: Any) -> np.ndarray:
    found = positions(index, names)
    skipped = 0 if index is ... else is_missing(vector(index)).sum()
    if (found < 0).sum() > skipped or (skipped and len(vector(value)) > 1):
        raise PhyloformulaError("This assignment names places that are NA or do not exist. Add the rows first.")
    return found[found >= 0]


def _extended(names: pd.Index, index: Any) -> pd.Index:
    """Return the index of a vector or table after it has grown to hold the positions or names assigned to."""
    wanted = vector(None if index is ... else index)
    if is_text(wanted) and (names.dtype == "str" or names.empty):
        return pd.Index([*names, *(name for name in pd.unique(wanted) if name not in names)], dtype="str")
    last = 0
    if wanted.dtype.kind in "if":
        last = np.nanmax(wanted, initial=0)
    elif is_logical(wanted):
        last = len(wanted)
    if names.dtype == "str" or last <= len(names):
        return names
    limits.refuse_above(limits.DESIGN_CELLS, last, "Length of the vector", "Use a smaller index.")
    return pd.RangeIndex(int(last))


def _padding(count: int, length: int) -> np.ndarray:
    return np.concatenate([np.arange(count), np.full(length - count, -1)])


def replace(x: Any, *indices: Any, value: Any) -> Any:
    """Return `x` after R's `x[indices] <- value`. Where a condition is NA, nothing changes."""
    x = dense(x)
    refuse_cell_index(x, indices)
    if not isinstance(x, pd.DataFrame):
        old = vector(x)
        names = _extended(x.index if isinstance(x, pd.Series) else pd.RangeIndex(len(old)), indices[0])
        old = pick(old, _padding(len(old), len(names)))
        return series(_written(old, _places(indices[0], names, value), vector(value)), names)
    if len(indices) == 1 and isinstance(indices[0], pd.DataFrame) and indices[0].shape == x.shape:
        pairs = zip(x.items(), indices[0].items(), strict=True)
        changed = {name: replace(old, at, value=single(value)) for (name, old), (_, at) in pairs if at.any()}
        return x.assign(**changed)
    rows, columns = indices if len(indices) == 2 else (..., *indices)
    if len(grown := _extended(x.index, rows)) > len(x):
        x = rows_at(x, _padding(len(x), len(grown))).set_axis(grown)
    by_name = columns is not ... and is_text(vector(columns))
    names = texts(columns) if by_name else list(x.columns[_existing(columns, x.columns, "column")])
    result = x.copy()
    for name, new in zip(names, _for_each_column(value, len(names)), strict=True):
        if rows is ...:
            result = set_element(result, name, new)
        else:
            result[name] = replace(x[name] if name in x else recycle(pd.NA, x), rows, value=new)
    return result


def replace_in(x: Any, name: str, index: Any, value: Any) -> Any:
    """Return `x` after R's `x$name[index] <- value`. A new column ends at the last place given, and is repeated."""
    return set_element(
        x, name, replace(x.get(name) if isinstance(x, pd.DataFrame | Mapping) else None, index, value=value)
    )


def _for_each_column(value: Any, count: int) -> list[Any]:
    if isinstance(value, pd.DataFrame | Mapping) and len(list(value)) == count:
        return [column for _, column in value.items()]
    if count > 1 and len(vector(value)) > 1:
        raise PhyloformulaError("Several columns can be given one value, or a table with as many columns.")
    return [value] * count


def set_element(x: Any, key: Any, value: Any) -> Any:
    """Return `x` after R's `x[[key]] <- value`, in which None removes the element."""
    key = single(key)
    key = ranks(key.factor).item() + 1 if isinstance(key, FactorValue) else key
    x = [] if x is None else list(x) if is_list(x) else x
    if isinstance(x, pd.Series):
        return replace(x, key, value=single(value))
    if isinstance(x, list) and not isinstance(key, str) and 1 <= key <= len(x) + 1:
        return [*x[: int(key) - 1], *([] if value is None else [value]), *x[int(key) :]]
    x = {} if isinstance(x, list) and not x else x
    if not isinstance(x, pd.DataFrame | dict):
        raise PhyloformulaError(f"Cannot set '{key}' in this {type(x).__name__}.")
    if not isinstance(key, str):
        key = list(x)[_existing(key, pd.Index(list(x)), "element")[0]]
    result = x.copy()
    if value is not None:
        result[key] = recycle(value, x) if isinstance(x, pd.DataFrame) else value
    elif key in result:
        del result[key]
    return result


def _axis(x: Any, axis: int) -> pd.Series:
    x = x.covariance if isinstance(x, Inverse) else x
    names = tip_order(x.tree) if isinstance(x, Vcv) else labels_of(table_of(x).axes[axis])
    return series(np.array(names, dtype=object))


@stands_for("rownames row.names", "vector", "text")
def rownames(x: Any) -> pd.Series:
    return _axis(x, 0)


@stands_for("colnames", "vector", "text")
def colnames(x: Any) -> pd.Series:
    return _axis(x, 1)


@stands_for("dimnames", "list")
def dimnames(x: Any) -> list[pd.Series]:
    return [rownames(x), colnames(x)]


@stands_for("names", "vector", "text")
def names(x: Any) -> pd.Series | None:
    if isinstance(x, pd.Series):
        return series(x.index.to_numpy(object)) if is_named(x) else None
    if isinstance(x, list):
        return None
    return series(np.array(list(x), dtype=object)) if isinstance(x, Mapping) else colnames(x)


def _set_axis(x: Any, value: Any, axis: int) -> Any:
    if value is None:
        return table_of(x).set_axis(pd.RangeIndex(len(_axis(x, axis))), axis=axis)
    new = texts(value)
    if len(new) != len(_axis(x, axis)):
        raise PhyloformulaError(f"There are {len(_axis(x, axis)):,} to name, but {len(new):,} names.")
    # A covariance that keeps its names stays a tree, which is what makes the fit fast.
    return x if isinstance(x, Vcv | Inverse) and new == texts(_axis(x, axis)) else table_of(x).set_axis(new, axis=axis)


@stands_for("rownames<- row.names<-", "alike")
def set_rownames(x: Any, value: Any) -> Any:
    return _set_axis(x, value, 0)


@stands_for("colnames<-", "alike")
def set_colnames(x: Any, value: Any) -> Any:
    return _set_axis(x, value, 1)


@stands_for("dimnames<-", "alike")
def set_dimnames(x: Any, value: Any) -> Any:
    return set_colnames(set_rownames(x, value[0]), value[1])


@stands_for("names<- setNames", "alike")
def set_names(object_: Any, nm: Any) -> Any:
    if isinstance(object_, pd.DataFrame):
        return set_colnames(object_, nm)
    is_vector = not (isinstance(object_, dict) or is_list(object_))
    values = vector(object_) if is_vector else list(object_.values() if isinstance(object_, dict) else object_)
    if nm is None:
        return series(values) if is_vector else values
    if len(new := texts(nm)) != len(values):
        raise PhyloformulaError(f"There are {len(values):,} to name, but {len(new):,} names.")
    return series(values, new) if is_vector else dict(zip(new, values, strict=True))


@stands_for("nrow", "scalar", "number")
def nrow(x: Any) -> int:
    return len(x) if isinstance(x, pd.DataFrame) else len(rownames(x))


@stands_for("ncol", "scalar", "number")
def ncol(x: Any) -> int:
    return len(colnames(x))


@stands_for("dim", "vector", "number")
def dim(x: Any) -> list[int]:
    return [nrow(x), ncol(x)]


def _sliceable(x: Any) -> Any:
    x = dense(x)
    return list(x) if is_list(x) else x if isinstance(x, pd.DataFrame | pd.Series) else series(vector(x))


@stands_for("head", "alike")
def head(x: Any, n: Any = 6) -> Any:
    x = _sliceable(x)
    return x[: int(single(n))] if isinstance(x, list) else x.head(int(single(n)))


@stands_for("tail", "alike")
def tail(x: Any, n: Any = 6) -> Any:
    x = _sliceable(x)
    return x[-int(single(n)) or len(x) :] if isinstance(x, list) else x.tail(int(single(n)))


@stands_for("replace", "alike")
def replace_at(x: Any, list_: Any, values: Any) -> Any:
    return replace(x, list_, value=values)
