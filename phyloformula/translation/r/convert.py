"""Between the values of a translated script and the vectors on which `rlang` computes.

In a script, a single value is a Python scalar, NA is `pd.NA` or NaN, NULL is None, and a vector is a list or a
Series, whose index holds its names. A data frame whose index is whole numbers has R's automatic row names.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.rlang.functions import composed
from phyloformula.rlang.values import (
    Dates,
    Vector,
    as_factor,
    as_logical,
    as_numeric,
    as_text,
    from_column,
    is_factor,
    is_logical,
    is_missing,
    is_text,
    logical,
    with_levels,
)
from phyloformula.translation.r.matrices import dense, is_matrix, mark_matrix
from phyloformula.trees.read import TreeSample


class FactorValue(str):
    """One value of a factor: its label, which becomes a factor again when it is put in a vector."""

    factor: pd.Categorical


def vector(value: Any) -> Vector:
    value = dense(value)
    if isinstance(value, Dates):
        return value
    if isinstance(value, FactorValue):
        return value.factor
    if isinstance(value, pd.DataFrame):
        return join([vector(column) for _, column in value.items()])
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray | np.ndarray | range):
        column = value if isinstance(value, pd.Series) else pd.Series(value)
        if isinstance(column.dtype, pd.StringDtype):
            return column.to_numpy(object, na_value=None)
        return column.to_numpy() if column.dtype == float else from_column(column)
    if isinstance(value, list | tuple | dict):
        return join([vector(item) for item in (value.values() if isinstance(value, dict) else value)])
    if value is None:
        return logical(np.zeros(0, bool))
    if not pd.api.types.is_scalar(value):
        raise PhyloformulaError(f"A vector is needed here, not {type(value).__name__}.")
    if value is pd.NA or isinstance(value, bool | np.bool_):
        return logical(value is not pd.NA and value, value is pd.NA)
    if isinstance(value, pd.Timestamp):
        return from_column(pd.Series(value))
    return np.array([value], dtype=object if isinstance(value, str) else float)


def is_list(value: Any) -> bool:
    """Tell R's list, of trees or tables for instance, from a Python list that stands for a vector."""
    return isinstance(value, TreeSample) or (
        isinstance(value, list) and not all(item is not None and pd.api.types.is_scalar(item) for item in value)
    )


def join(vectors: Sequence[Vector]) -> Vector:
    """Put vectors end to end, in the most general of their types."""
    typed = [values for values in vectors if not (is_logical(values) and is_missing(values).all())]
    if any(is_text(values) or is_factor(values) for values in typed):
        texts = np.concatenate([values if is_text(values) else as_text(values) for values in vectors])
        if not all(map(is_factor, typed)):
            return texts
        levels = dict.fromkeys(level for values in typed for level in values.categories)
        return with_levels(texts, levels, all(values.ordered for values in typed))
    numbers = np.concatenate([np.zeros(0), *map(as_numeric, vectors)])
    if typed and all(isinstance(values, Dates) for values in typed):
        return numbers.view(Dates)
    return as_logical(numbers) if all(map(is_logical, vectors)) else numbers


def series(values: Vector, index: Any = None) -> pd.Series:
    if isinstance(values, Dates):
        values = pd.to_datetime(as_numeric(values), unit="D")
    return pd.Series(values, index=index, dtype="str" if is_text(values) else None)


def scalar(values: Vector) -> Any:
    if is_missing(values)[0]:
        return np.nan if values.dtype == float else pd.NA
    if isinstance(values, Dates):
        return series(values).iloc[0]
    if is_factor(values):
        level = FactorValue(values[0])
        level.factor = values[:1]
        return level
    return values[0].item() if isinstance(values[0], np.generic) else values[0]


def single(value: Any) -> Any:
    """Return the one value that an argument must have."""
    values = vector(value)
    if len(values) != 1:
        raise PhyloformulaError(f"One value is needed here, not {len(values)}.")
    return scalar(values)


def texts(value: Any) -> list[str]:
    return list(as_text(vector(value)))


def pick(values: Vector, positions: np.ndarray) -> Vector:
    """Return the values at these positions, with NA where the position is -1."""
    if is_text(values):
        return np.append(values, [None])[positions]  # type: ignore[arg-type]
    picked = pd.api.extensions.take(values, positions, allow_fill=True)
    return picked.view(Dates) if isinstance(values, Dates) else picked


def recycled(values: Vector, length: int) -> Vector:
    if len(values) == length:
        return values
    return values[np.arange(length) % len(values)]


def filled(values: Vector, rows: int) -> Vector:
    """Return a column for so many rows, which a shorter vector must divide."""
    if len(values) != rows and (not len(values) or rows % len(values)):
        raise PhyloformulaError(f"{len(values):,} values cannot fill a column of {rows:,} rows.")
    return recycled(values, rows)


def holds(condition: Vector) -> np.ndarray:
    """Return where a condition is true, and so not where it is NA."""
    return (condition if is_logical(condition) else as_logical(condition)).to_numpy(bool, na_value=False)


def elementwise(function: Callable[..., Vector], *values: Any) -> Any:
    """Apply a function of vectors as R does: by position, never by label, and repeating the shorter ones."""
    values = tuple(map(dense, values))
    if any(isinstance(value, pd.DataFrame) for value in values):
        return _by_column(function, values)
    vectors = [vector(value) for value in values]
    length = max(map(len, vectors)) if all(map(len, vectors)) else 0
    with np.errstate(all="ignore"):
        result = function(*(recycled(values, length) if length else values[:0] for values in vectors))
    if all(map(pd.api.types.is_scalar, values)) and length and not is_factor(result):
        return scalar(result)
    return series(result, index_of(values, length))


def is_named(value: Any) -> bool:
    """Tell whether a vector has names, or a table has row names other than R's automatic ones."""
    return isinstance(value, pd.Series | pd.DataFrame) and isinstance(value.index.dtype, pd.StringDtype)


def index_of(values: Sequence[Any], length: int) -> pd.Index | None:
    """Return the index for a result of this length: the first that holds names, or else the first."""
    fitting = [value for value in values if isinstance(value, pd.Series) and len(value) == length]
    return next((value.index for value in [*filter(is_named, fitting), *fitting]), None)


def _by_column(function: Callable[..., Vector], values: Sequence[Any]) -> pd.DataFrame:
    tables = [value for value in values if isinstance(value, pd.DataFrame)]
    rows, columns = tables[0].shape
    if any(table.shape != (rows, columns) for table in tables):
        raise PhyloformulaError("These tables differ in size, so their cells cannot be paired.")
    operands = [value if isinstance(value, pd.DataFrame) else vector(value) for value in values]

    def part(operand: Any, j: int) -> Vector:
        if isinstance(operand, pd.DataFrame):
            return vector(operand.iloc[:, j])
        return operand[np.arange(j * rows, (j + 1) * rows) % len(operand)]

    with np.errstate(all="ignore"):
        results = {j: series(function(*(part(operand, j) for operand in operands))) for j in range(columns)}
    table = pd.DataFrame(results).set_axis(tables[0].index).set_axis(tables[0].columns, axis=1)
    return mark_matrix(table, all(map(is_matrix, tables)))


def locate(values: Vector, table: Vector) -> np.ndarray:
    """Return the position of each value's first match in `table`, or -1. NA matches NA."""
    joined = join([unfactored(table), unfactored(values)])
    codes = identities(composed(joined) if is_text(joined) else joined)
    first = np.full(len(codes) + 1, -1)
    first[codes[: len(table)][::-1]] = np.arange(len(table))[::-1]
    return first[codes[len(table) :]]


def unfactored(values: Vector) -> Vector:
    return as_text(values) if is_factor(values) else values


def identities(*vectors: Vector) -> np.ndarray:
    """Number the distinct rows of some columns in order of first appearance."""
    codes = np.zeros(len(vectors[0]), int)
    for values in vectors:
        codes = pd.factorize(codes * (len(values) + 1) + pd.factorize(values)[0] + 1)[0]
    return codes


def ranks(values: Vector, by_bytes: bool = False) -> np.ndarray:
    """Return numbers that sort as the values do, with NaN for NA. dplyr sorts text by bytes; base R does not."""
    if is_text(values):
        values = with_levels(values, sorted(set(values) - {None})) if by_bytes else as_factor(values)
    return np.where(values.codes < 0, np.nan, values.codes) if is_factor(values) else as_numeric(values)


def table_of(value: Any) -> pd.DataFrame:
    value = dense(value)
    if not isinstance(value, pd.DataFrame):
        raise PhyloformulaError(f"A data frame is needed here, not {type(value).__name__}.")
    return value


def column(frame: pd.DataFrame, name: str) -> Vector:
    if name not in frame.columns:
        raise PhyloformulaError(f"The data have no column '{name}'. {suggestion(str(name), map(str, frame.columns))}")
    return vector(frame.iloc[:, list(frame.columns).index(name)])


def labels_of(index: pd.Index) -> list[str]:
    """Return row names. R's automatic ones count from 1."""
    return [str(label) for label in (index + 1 if index.dtype.kind in "iu" else index)]


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """Count automatic row names afresh, as dplyr does."""
    return frame.reset_index(drop=True) if frame.index.dtype.kind in "iu" else frame
