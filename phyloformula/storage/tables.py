"""Data frames as plain data, with their types and index."""

import datetime
import math
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError
from phyloformula.storage.archive import Shelf

# A value that JSON lacks is written as [tag, ...]. Tag -> its type, and how to write and to read what follows the tag.
# A subclass comes before its parent.
TAGS: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "NA": (type(pd.NA), lambda _: [], lambda: pd.NA),
    "NaT": (type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "float": (float, lambda value: [repr(value)], float),
    "decimal": (Decimal, lambda value: [str(value)], Decimal),
    "datetime": (datetime.datetime, lambda value: [value.isoformat()], pd.Timestamp),
    "date": (datetime.date, lambda value: [value.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda value: [value.isoformat()], datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda value: [str(pd.Timedelta(value))], pd.Timedelta),
    "period": (
        pd.Period,
        lambda value: [value.ordinal, value.freqstr],
        lambda n, unit: pd.Period(ordinal=n, freq=unit),
    ),
    "interval": (pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "bytes": (bytes, lambda value: [value.hex()], bytes.fromhex),
    "tuple": (tuple, list, lambda *items: items),
}


class _UnstorableError(Exception):
    pass


def write_table(shelf: Shelf, table: pd.DataFrame, needed: Collection[str]) -> str:
    """Store a table, and return its member's name.

    A column of arbitrary objects is left out, or refused if it is `needed`. An index of such objects becomes text.
    """
    columns = []
    for name, column in table.items():
        try:
            columns.append({"name": name, **_write_column(shelf, column)})
        except _UnstorableError as error:
            if name in needed:
                raise PhyloformulaError(
                    f"The column '{name}' holds values of type {error}, which cannot be saved. "
                    "Convert it to numbers or text, and fit the model again."
                ) from None
    return shelf.put({"columns": columns, "index": _write_index(shelf, table.index)})


def read_table(shelf: Shelf, member: str) -> pd.DataFrame:
    record = shelf.get(member)
    index = _read_index(shelf, record["index"])
    columns = {number: _read_column(shelf, column) for number, column in enumerate(record["columns"])}
    table = pd.DataFrame(columns, index=pd.RangeIndex(len(index)))
    return table.set_axis([column["name"] for column in record["columns"]], axis=1).set_axis(index)


def _write_index(shelf: Shelf, index: pd.Index) -> dict[str, Any]:
    try:
        names = [_write_value(name) for name in index.names]
        if isinstance(index, pd.RangeIndex):
            return {"names": names, "range": [index.start, index.stop, index.step]}
        levels = [index.get_level_values(level).to_series() for level in range(index.nlevels)]
        return {"names": names, "levels": [_write_column(shelf, level) for level in levels]}
    except _UnstorableError:
        return _write_index(shelf, pd.Index([str(label) for label in index]))


def _read_index(shelf: Shelf, record: dict[str, Any]) -> pd.Index:
    names = [_read_value(name) for name in record["names"]]
    if "range" in record:
        return pd.RangeIndex(*record["range"], name=names[0])
    levels = [_as_index(_read_column(shelf, level)) for level in record["levels"]]
    return pd.MultiIndex.from_arrays(levels, names=names) if len(levels) > 1 else levels[0].rename(names[0])


def _as_index(column: pd.Series) -> pd.Index:
    return pd.Index(column, dtype=column.dtype, tupleize_cols=False)


def _write_column(shelf: Shelf, column: pd.Series) -> dict[str, Any]:
    dtype = column.dtype
    if str(dtype).startswith("dictionary"):  # Arrow's counterpart of a Categorical
        return _write_column(shelf, column.array.__arrow_array__().to_pandas())
    if isinstance(dtype, pd.CategoricalDtype):
        categories = _write_column(shelf, dtype.categories.to_series())
        codes = shelf.put(column.cat.codes.to_numpy())
        return {"codes": codes, "categories": categories, "ordered": bool(dtype.ordered)}
    if isinstance(dtype, np.dtype) and dtype.kind in "biufcmM":
        return {"array": shelf.put(column.to_numpy())}
    return {"values": shelf.put([_write_value(value) for value in column.astype(object)]), "dtype": str(dtype)}


def _read_column(shelf: Shelf, record: dict[str, Any]) -> pd.Series:
    if "codes" in record:
        categories = _as_index(_read_column(shelf, record["categories"]))
        return pd.Series(pd.Categorical.from_codes(shelf.get(record["codes"]), categories, record["ordered"]))
    if "array" in record:
        return pd.Series(shelf.get(record["array"]))
    values = pd.Series([_read_value(value) for value in shelf.get(record["values"])], dtype=object)
    try:
        return values.astype(record["dtype"])
    except (TypeError, ValueError, ImportError, NotImplementedError):
        # pandas cannot read back the name of every type, and Arrow's need a package that may be absent.
        return values.convert_dtypes()


def _write_value(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Series([value]).iloc[0]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value)):
        if type(value) not in (str, int, bool, float, type(None)):  # such as an Enum, which prints as its name
            raise _UnstorableError(type(value).__name__)
        return value
    for tag, (kind, write, _) in TAGS.items():
        if isinstance(value, kind):
            return [tag, *map(_write_value, write(value))]
    raise _UnstorableError(type(value).__name__)


def _read_value(value: Any) -> Any:
    return TAGS[value[0]][2](*map(_read_value, value[1:])) if isinstance(value, list) else value
