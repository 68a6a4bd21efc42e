"""R's vectors in NumPy and pandas terms, and the conversions between them.

numeric    float64 array, NaN for NA (int64 for a column of whole numbers, until arithmetic touches it)
logical    pandas BooleanArray, whose three-valued logic is R's
date       `Dates`
character  object array, None for NA
factor     pandas Categorical with text categories
matrix     `Matrix`
"""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats
from phyloformula.rlang.nodes import format_number

type Vector = Any
# Punctuation in the order of the Unicode collation's root locale. It precedes digits, which precede letters.
PUNCTUATION = "\t\n _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"
_RANKS = str.maketrans({mark: chr(1 + rank) for rank, mark in enumerate(PUNCTUATION)})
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


def is_logical(vector: Vector) -> bool:
    return isinstance(vector, pd.arrays.BooleanArray)


def is_text(vector: Vector) -> bool:
    return isinstance(vector, np.ndarray) and vector.dtype == object


def is_factor(vector: Vector) -> bool:
    return isinstance(vector, pd.Categorical)


def is_missing(vector: Vector) -> np.ndarray:
    return np.isnan(vector.values).any(axis=1) if isinstance(vector, Matrix) else np.asarray(pd.isna(vector))


def logical(truth: Any, missing: Any = False) -> Vector:
    truth, missing = np.broadcast_arrays(np.atleast_1d(np.asarray(truth, bool)), missing)
    return pd.arrays.BooleanArray(truth.copy(), missing.copy())


def text(value: str) -> Vector:
    return np.array([value], dtype=object)


def label(value: Any) -> str:
    """Return the text of one value, so that 7, 7.0 and "7" are the same level."""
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
        moments = pd.to_datetime(column.astype(object) if isinstance(column.dtype, pd.ArrowDtype) else column, utc=True)
        return from_column(moments - pd.Timestamp("1970-01-01", tz="UTC")).view(Dates)
    if kind in ("timedelta", "timedelta64"):
        return (pd.to_timedelta(column) / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)
    if kind == "complex" or not all(map(pd.api.types.is_scalar, column if kind != "string" else ())):
        raise PhyloformulaError("Its cells must be single real numbers, texts, truth values or dates. Convert it.")
    return as_text(column.to_numpy(dtype=object))


def as_text(vector: Vector) -> np.ndarray:
    codes, distinct = pd.factorize(as_numeric(vector) if isinstance(vector, Matrix | Dates) else vector)
    if isinstance(vector, Dates):
        distinct = np.round(distinct * 86_400_000).astype("datetime64[ms]").astype(object)
    return np.array([*(label(value) for value in distinct), None], dtype=object)[codes]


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
    if is_text(vector) or is_factor(vector):
        examples = listing(pd.unique(as_text(vector[~is_missing(vector)]))[:3])
        raise PhyloformulaError(f"Numbers are needed here, but the values are text ({examples}). Convert them.")
    return np.asarray(vector, dtype=float)


def as_logical(vector: Vector) -> Vector:
    numbers = as_numeric(vector)
    return logical(numbers != 0, np.isnan(numbers))


def collation_key(text: str) -> tuple[str, str, str]:
    """Order text as R does in an English locale: by letter, then accent, then lower case first."""
    decomposed = unicodedata.normalize("NFKD", text)
    folded = decomposed.casefold()
    letters = folded if folded.isascii() else "".join(c for c in folded if not unicodedata.combining(c))
    return letters.translate(_LIGATURES).translate(_RANKS), folded, decomposed.swapcase()


def sort_text(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=collation_key)


def as_factor(vector: Vector) -> pd.Categorical:
    """Return a factor of the levels that occur, in R's order."""
    if is_factor(vector):
        return vector.remove_unused_categories()
    texts = as_text(vector)
    if is_text(vector):
        return with_levels(texts, sort_text(pd.unique(texts[~is_missing(texts)])))
    ordered = texts[np.argsort(vector if isinstance(vector, np.ndarray) else as_numeric(vector))]
    return with_levels(texts, pd.unique(ordered[~is_missing(ordered)]))


def with_more_levels(vector: Vector, levels: Sequence[str], ordered: bool = False) -> pd.Categorical:
    """Return a factor of these levels and then any others that occur, for the caller to name or to allow."""
    return with_levels(vector, dict.fromkeys([*levels, *as_factor(vector).categories]), ordered)


def with_levels(vector: Vector, levels: Iterable[str], ordered: bool = False) -> pd.Categorical:
    """Return a factor of exactly these levels, in which any other value is NA."""
    index = pd.Index(list(levels), dtype=object)
    return pd.Categorical.from_codes(index.get_indexer(pd.Index(as_text(vector), dtype=object)), index, ordered=ordered)
