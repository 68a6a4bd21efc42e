"""Some rows of a data frame, on which expressions are evaluated."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats, Indices
from phyloformula.rlang.evaluate import TRIMMED, Scope
from phyloformula.rlang.nodes import Name, Node, is_call, walk
from phyloformula.rlang.values import Matrix, Vector, as_factor, as_numeric, as_text, is_missing


def as_data_frame(data: Any, argument: str = "data", used: Collection[str] | None = None) -> pd.DataFrame:
    """Return a pandas snapshot of a pandas or Polars data frame, an Arrow table or a dict of columns.

    Given the names that are `used`, a data frame's other columns are shared until either side writes to them, so that
    a thousand models of one wide table do not hold a thousand copies.
    """
    if type(data).__module__.startswith("polars.") and hasattr(data, "lazy"):
        data = {column.name: _from_polars(column) for column in data.lazy().collect()}
    elif hasattr(data, "to_pandas"):
        # Arrow would make floats of the integers beside a null, which merges long codes.
        data = data.to_pandas(integer_object_nulls=True) if hasattr(data, "to_batches") else data.to_pandas()
    if not isinstance(data, pd.DataFrame | dict):
        raise PhyloformulaError(f"`{argument}` must be a data frame, not {type(data).__name__}.")
    is_shared = used is not None and isinstance(data, pd.DataFrame)
    try:
        table = pd.DataFrame(data, copy=not is_shared)
    except (ValueError, TypeError) as error:
        raise PhyloformulaError(f"`{argument}` is not a table: {error}.") from None
    table.attrs = {TRIMMED: True} if TRIMMED in getattr(data, "attrs", ()) else {}
    if table.columns.dtype != "str" or table.columns.hasnans or table.columns.name is not None:
        table = table.set_axis([str(name) for name in table.columns], axis=1)
    if is_shared:
        own = table.columns.isin([Scope(table).column_name(name) for name in used or ()])
        for position in np.flatnonzero(own).tolist():
            table.isetitem(position, table.iloc[:, position].array.copy())
    return table


def _from_polars(column: Any) -> Any:
    """Convert a Polars column. Its own conversion needs pyarrow, and orders levels by their first appearance."""
    kind = type(column.dtype).__name__
    if kind == "Enum":
        return pd.Categorical(column.to_list(), column.dtype.categories.to_list(), ordered=True)
    if kind == "Categorical":
        return as_factor(np.array(column.to_list(), dtype=object))
    if column.dtype.is_integer() and (column.has_nulls() or kind.endswith("128")):
        return pd.array(column.to_list())
    if column.dtype.is_nested() or getattr(column.dtype, "time_zone", None):
        return pd.Series(column.to_list())
    return column.to_numpy()


def text_column(data: pd.DataFrame, name: str) -> np.ndarray:
    """Return a column as the labels that a group term would give it, with None where one is missing."""
    scope, node = Scope(data), Name(str(name))
    if scope.column_name(node.name) is None:
        raise scope.unknown_column(node)
    return as_text(scope.evaluate(node))


@dataclass(frozen=True)
class Frame:
    """Some rows of a data frame. As in R, an expression is evaluated on every row, and rows are dropped afterwards."""

    scope: Scope
    rows: Indices  # positions in scope.data

    @classmethod
    def whole(cls, data: pd.DataFrame, memory: dict[str, Any] | None = None) -> "Frame":
        return cls(Scope(data, memory), np.arange(len(data)))

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, selection: np.ndarray) -> "Frame":
        return Frame(self.scope, self.rows[selection])

    def has_columns_of(self, node: Node, columns: Iterable[str]) -> bool:
        """Tell whether these data have each of the training `columns` that the expression reads."""
        used = {part.name for part in walk(node) if isinstance(part, Name)}.intersection(columns)
        return used <= set(self.scope.data.columns)

    def describe(self, selection: np.ndarray) -> str:
        """Name rows for a message, by the data's index."""
        labels = self.scope.data.index[self.rows[selection]]
        return f"row{'s' if len(labels) > 1 else ''} {listing(labels, quote=False)}"

    def __getitem__(self, node: Node) -> Vector:
        """Return an expression's value in each row. A single value is repeated."""
        value = self.scope.evaluate(node)
        if value is None or len(value) not in (1, len(self.scope.data)):
            raise node.error(f"{node} must give one value for each of the {len(self.scope.data)} rows.")
        return value[self.rows if len(value) > 1 else np.zeros(len(self), int)]

    def numbers(self, node: Node, allow_infinite: bool = False) -> Floats:
        """Return numbers of shape (rows,), or (rows, columns) for a matrix. Missing values are NaN."""
        value = self[node]
        try:
            numbers = value.values if isinstance(value, Matrix) else as_numeric(value)
        except PhyloformulaError as error:
            raise node.error(f"{node}: {error}") from None
        if not allow_infinite:
            self.require_finite(node, numbers)
        return numbers

    def require_finite(self, node: Node, numbers: Floats, name: str = "") -> None:
        for fault, mask in (("infinite", np.isinf(numbers)), ("too large", np.abs(numbers) > limits.MAGNITUDE)):
            if (rows := mask.any(axis=tuple(range(1, numbers.ndim)))).any():
                raise node.error(
                    f"{name or node} is {fault} in {self.describe(rows)}. Remove those rows or transform it."
                )

    def missing(self, nodes: Iterable[Node]) -> dict[str, np.ndarray]:
        """Return the rows where values are missing: by column, and then by expression for any that it adds."""
        masks = {}
        for node in nodes:
            own = is_missing(self[node])
            for column in self._columns_needed(node):
                masks[column.text] = is_missing(self[column])
                own = own & ~masks[column.text]
            masks.setdefault(node.text, own)
        return {text: mask for text, mask in masks.items() if mask.any()}

    def _columns_needed(self, node: Node) -> list[Node]:
        """Return the columns that a row must have. As in brms, that is all that are read, bar those tested for NA."""
        tested = {name for part in walk(node) if is_call(part, "is.na", "is.finite", "addNA") for name in _names(part)}
        return [name for name in _names(node) if name not in tested and self.scope.has_read(name)]


def _names(node: Node) -> list[Node]:
    return list(dict.fromkeys(part for part in walk(node) if isinstance(part, Name)))
