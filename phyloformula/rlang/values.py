"""R's vectors in NumPy and pandas terms, and the conversions between them.

numeric    float64 array, NaN for NA (int64 for a column of whole numbers, until arithmetic touches it)
logical    pandas BooleanArray, whose three-valued logic is R's
date       `Dates`
character  object array, None for NA
factor     pandas Categorical with text categories
matrix     `Matrix`
"""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats, Indices
from phyloformula.rlang.nodes import format_number

type Vector = Any
# Punctuation in the order of the Unicode collation's root locale. It precedes digits, which precede letters.
PUNCTUATION = "\t\n _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_RANKS = [1 + PUNCTUATION.index(chr(code)) if chr(code) in PUNCTUATION else code for code in range(128)]
_LIGATURES = str.maketrans({"æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ð": "d"})


@dataclass(frozen=True)
class Matrix:
    values: Floats  # (rows, columns)
    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "Matrix":
        return Matrix(self.values[rows], self.names)


class Dates(np.ndarray):
    """Days since 1970, which are numbers in arithmetic and ISO dates as labels."""

    zone: tzinfo | None = None  # the column's, in which a date that it is compared with is read


def is_logical(vector: Vector) -> bool:
    return isinstance(vector, pd.arrays.BooleanArray)


def is_text(vector: Vector) -> bool:
    return isinstance(vector, np.ndarray) and vector.dtype == object


def is_factor(vector: Vector) -> bool:
    return isinstance(vector, pd.Categorical)


def is_labelled(vector: Vector) -> bool:
    return is_text(vector) or is_factor(vector)


def is_missing(vector: Vector) -> np.ndarray:
    return np.isnan(vector.values).any(axis=1) if isinstance(vector, Matrix) else np.asarray(pd.isna(vector))


def logical(truth: Any, missing: Any = False) -> Vector:
    truth, missing = np.broadcast_arrays(np.atleast_1d(np.asarray(truth, bool)), missing)
    return pd.arrays.BooleanArray(truth.copy(), missing.copy())


def text(value: str) -> Vector:
    return np.array([value], dtype=object)


def label(value: Any) -> str:
    """Return the text of one value, so that 7, 7.0 and "7" are the same level."""
    if type(value) is str:
        return value
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float | np.floating | Decimal):
        # Through its shortest text, a float32 0.1 stays 0.1.
        number = float(str(value)) + 0.0
        return f"{number:.0f}" if number.is_integer() and abs(number) < 2**63 else format_number(number)
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)


def from_column(column: pd.Series) -> Vector:
    """Convert a pandas column of any type that R has a counterpart for. The result shares no memory with it."""
    if isinstance(column.dtype, pd.ArrowDtype) and hasattr(column.dtype.pyarrow_dtype, "ordered"):
        column = column.array.__arrow_array__().to_pandas()
    if isinstance(column.dtype, pd.CategoricalDtype):
        names = np.array([*map(label, column.cat.categories), None], dtype=object)
        return with_levels(names[column.cat.codes], dict.fromkeys(names[:-1]), column.cat.ordered)
    if isinstance(column.dtype, pd.StringDtype):
        return as_text(column.array)
    if column.dtype.kind not in "iufmM" or isinstance(column.dtype, pd.SparseDtype):
        column = column.astype(object).where(column.notna(), None)
    kind = pd.api.types.infer_dtype(column, skipna=True)
    if kind == "boolean":
        return pd.array(column.to_list(), dtype="boolean")
    if kind == "integer" and column.notna().any():
        largest = max(abs(int(column.dropna().min())), int(column.dropna().max()))
        if largest < 2**63 and not column.hasnans:
            return column.to_numpy(dtype=np.int64, copy=True)
        if largest > 2**53:  # Such numbers are codes, which floats would merge.
            return as_text(column.astype(object).to_numpy())
    if kind in ("integer", "floating", "mixed-integer-float", "decimal", "empty"):
        return column.to_numpy(dtype=float, na_value=np.nan, copy=True)
    if kind in ("date", "datetime", "datetime64"):
        return _as_dates(column.astype(object) if isinstance(column.dtype, pd.ArrowDtype) else column)
    if kind in ("timedelta", "timedelta64"):
        return (pd.to_timedelta(column) / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)
    if kind == "complex" or not all(map(pd.api.types.is_scalar, column if kind != "string" else ())):
        raise PhyloformulaError("Its cells must be single real numbers, texts, truth values or dates. Convert it.")
    return as_text(column.to_numpy(dtype=object))


def _as_dates(column: pd.Series) -> Dates:
    dates = from_column(pd.to_datetime(column, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")).view(Dates)
    dates.zone = getattr(next(iter(column.dropna()[:1]), None), "tzinfo", None)
    return dates


def read_dates(vector: Vector, like: Dates) -> Dates:
    """Read text such as "2020-01-31" or "2020/1/31 12:00", in the time zone of other dates."""
    try:
        moments = pd.to_datetime(pd.Series(as_text(vector)), format="ISO8601")
    except ValueError:
        raise PhyloformulaError('Write a date with its year first, as in "2020-01-31".') from None
    return _as_dates(moments if moments.dt.tz else moments.dt.tz_localize(like.zone))


def _coded(vector: Vector, sort: bool = False) -> tuple[Indices, list[str]]:
    """Return each value's position among the distinct ones, or -1 for NA, and their labels."""
    if is_factor(vector):
        codes, distinct = vector.codes, vector.categories
    else:
        plain = as_numeric(vector) if isinstance(vector, Matrix | Dates) else vector
        codes, distinct = pd.factorize(plain, sort=sort)
    if isinstance(vector, Dates):
        distinct = np.round(distinct * 86_400_000).astype("datetime64[ms]").astype(object)
    return codes, [label(value) for value in (distinct if isinstance(distinct, np.ndarray) else distinct.tolist())]


def as_text(vector: Vector) -> np.ndarray:
    codes, labels = _coded(vector)
    return np.array([*labels, None], dtype=object)[codes]


def map_text(function: Callable[[str], Any], vector: Vector) -> np.ndarray:
    """Return a function of each value's label, with None for NA."""
    codes, labels = _coded(vector)
    return np.array([*map(function, labels), None], dtype=object)[codes]


def as_numeric(vector: Vector) -> Floats:
    """Return numbers for arithmetic, which R refuses on text and factors."""
    if vector is None:
        raise PhyloformulaError("Numbers are needed here, not NULL.")
    if isinstance(vector, Matrix):
        if len(vector.names) != 1:
            raise PhyloformulaError(f"One column of numbers is needed here, not {len(vector.names)}.")
        return vector.values[:, 0]
    if is_logical(vector):
        return vector.to_numpy(dtype=float, na_value=np.nan)
    if is_labelled(vector):
        examples = listing(pd.unique(as_text(vector[~is_missing(vector)]))[:3])
        raise PhyloformulaError(f"Numbers are needed here, but the values are text ({examples}). Convert them.")
    return np.asarray(vector, dtype=float)


def as_scalar(vector: Vector) -> float:
    numbers = as_numeric(vector)
    if len(numbers) != 1:
        raise PhyloformulaError(f"One of its arguments must be a single value, but has {len(numbers):,}.")
    return numbers.item()


def as_logical(vector: Vector) -> Vector:
    numbers = as_numeric(vector)
    return logical(numbers != 0, np.isnan(numbers))


def collation_key(text: str) -> tuple[str, str, str]:
    """Order text as R does in an English locale: by letter, then accent, then lower case first."""
    decomposed = unicodedata.normalize("NFKD", text)
    folded = decomposed.casefold()
    letters = folded
    if not folded.isascii():
        letters = "".join(c for c in folded if not unicodedata.combining(c)).translate(_LIGATURES)
    return letters.translate(_RANKS), folded, decomposed.swapcase()


def sort_text(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=collation_key)


def as_factor(vector: Vector) -> pd.Categorical:
    """Return a factor of the levels that occur, in R's order."""
    if is_factor(vector):
        return vector.remove_unused_categories()
    codes, labels = _coded(vector, sort=not is_text(vector))
    return _recoded(codes, labels, dict.fromkeys(sort_text(labels) if is_text(vector) else labels))


def with_more_levels(vector: Vector, levels: Sequence[str], ordered: bool = False) -> pd.Categorical:
    """Return a factor of these levels and then any others that occur, for the caller to name or to allow."""
    return with_levels(vector, dict.fromkeys([*levels, *as_factor(vector).categories]), ordered)


def with_levels(vector: Vector, levels: Iterable[str], ordered: bool = False) -> pd.Categorical:
    """Return a factor of exactly these levels, in which any other value is NA."""
    return _recoded(*_coded(vector), levels, ordered)


def _recoded(codes: Indices, labels: list[str], levels: Iterable[str], ordered: bool = False) -> pd.Categorical:
    index = pd.Index(list(levels), dtype=object)
    positions = np.append(index.get_indexer(pd.Index(labels, dtype=object)), -1)
    return pd.Categorical.from_codes(positions[codes], index, ordered=ordered)
