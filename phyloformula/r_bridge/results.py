"""Any method of a fit or function of the package, with its result in the plain lists that `r/R/values.R` reads."""

import dataclasses
import sys
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, suggestion
from phyloformula.r_bridge.values import KIND


def use(owner: Any, name: str, arguments: Sequence[Any], named: Mapping[str, Any] | None, call: bool) -> Any:
    """Return an attribute of `owner`, by default the package. With `call`, a method is called."""
    owner = sys.modules["phyloformula"] if owner is None else owner
    public = [each for each in dir(owner) if not each.startswith("_")]
    if name not in public:
        raise PhyloformulaError(f"There is no '{name}' here. {suggestion(name, public)}")
    found = getattr(owner, name)
    if not callable(found):
        return encoded(found)
    if not call:
        return {KIND: "method"}
    try:
        return encoded(found(*arguments, **named or {}))
    except TypeError as error:
        # Raised by the call itself, and not deeper down, it is about the arguments.
        if error.__traceback__ is not None and error.__traceback__.tb_next is None:
            raise PhyloformulaError(f"{error}.") from None
        raise


def encoded(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str) and "\n" in value:
        return {KIND: "page", "text": str(value)}
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, pd.DataFrame):
        return _table(value)
    if isinstance(value, pd.Series):
        return _table(value.to_frame(value.name or "value"))
    if isinstance(value, pd.Index):
        return _vector(value.to_flat_index().to_series())
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return {KIND: "array", "values": value.astype(float), "labels": None}
    if type(value).__name__ == "DataArray":
        return _array(value)
    if isinstance(value, dict):
        return {str(name): encoded(each) for name, each in value.items()}
    if type(value) in (list, tuple):
        return [encoded(each) for each in value]
    if hasattr(value, "savefig"):
        return {KIND: "figure", "object": value}
    fields = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    plain = {name: each for name in fields if isinstance(each := getattr(value, name), str | int | float)}
    # reticulate would turn a named tuple into a list, so the object travels in a box.
    return {KIND: "object", "box": Box(value), "text": str(value), "fields": plain}


@dataclasses.dataclass
class Box:
    value: Any


def picture(figure: Any, dpi: float) -> np.ndarray:
    """Return a figure's pixels, of shape (height, width, 4)."""
    from matplotlib.image import imread

    buffer = BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    buffer.seek(0)
    return imread(buffer).astype(float)


def _vector(column: pd.Series) -> dict[str, Any]:
    if column.dtype.kind in "biuf":
        kind = "logical" if column.dtype.kind == "b" else "number"
        return {KIND: kind, "values": column.to_numpy(dtype=float, na_value=np.nan)}
    codes, labels = pd.factorize(column)
    return {KIND: "text", "codes": codes.astype(float), "labels": [str(each) for each in labels]}


def _table(table: pd.DataFrame) -> dict[str, Any]:
    """A single index of distinct labels gives the row names, and any other becomes the first columns."""
    index = table.index
    is_counter = isinstance(index, pd.RangeIndex) and index.name is None and index.start == 0
    has_row_names = index.nlevels == 1 and index.is_unique
    table = table if has_row_names else table.reset_index(allow_duplicates=True)
    return {
        KIND: "table",
        "names": [".".join(filter(None, map(str, each))) if isinstance(each, tuple) else str(each) for each in table],
        "columns": [_vector(column) for _, column in table.items()],
        "rows": [str(each) for each in index] if has_row_names and not is_counter else None,
    }


def _array(array: Any) -> dict[str, Any]:
    """As in brms, the chains follow each other along one dimension."""
    values, dims = array.to_numpy().astype(float), list(array.dims)
    labels = {dim: [str(each) for each in array[dim].to_numpy()] for dim in dims}
    if dims[:2] == ["chain", "draw"]:
        values, labels = values.reshape(-1, *values.shape[2:]), {"draw": []} | {dim: labels[dim] for dim in dims[2:]}
    return {KIND: "array", "values": values, "labels": labels}
