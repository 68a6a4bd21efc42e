"""R's columns, tables, trees and matrices, from the plain lists in which `r/R/values.R` sends them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

import phyloformula
from phyloformula.r_bridge.expressions import with_computed
from phyloformula.rlang.values import Matrix
from phyloformula.trees.tree import Tree

KIND = "r_kind"  # the key that marks a list as an encoded value


def decoded(value: Any) -> Any:
    """Decode a value and all that it holds. Arrays are copied, since R owns their memory."""
    if isinstance(value, np.ndarray):
        copy = np.array(value, order="C")
        if copy.dtype.kind == "f":
            copy[np.isnan(copy)] = np.nan  # R's NA is a signalling NaN, of which NumPy's arithmetic would warn
        return copy
    if isinstance(value, list):
        return [decoded(each) for each in value]
    if not isinstance(value, Mapping):
        return value
    fields = {name: decoded(each) for name, each in value.items()}
    return DECODERS[fields.pop(KIND)](**fields) if KIND in fields else fields


def _factor(codes: np.ndarray, levels: list[str], ordered: bool) -> pd.Categorical:
    return pd.Categorical.from_codes(codes, levels, ordered)


def _table(names: list[str], columns: list[Any], rows: Any) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index=pd.Index(rows))


def _new_data(table: pd.DataFrame, expressions: list[str], values: list[Any], bases: Any) -> pd.DataFrame:
    """Return new data with the columns that only R can compute, mgcv's bases among them."""
    columns = [pd.DataFrame(block, table.index).add_prefix(f"{key} ") for key, block in (bases or {}).items()]
    return pd.concat([with_computed(table, expressions, values), *columns], axis=1)


def _tree(parent: np.ndarray, length: np.ndarray, labels: list[str]) -> Tree:
    return Tree.from_parents(parent.tolist(), length.tolist(), labels)


def _precision(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, labels: list[str]) -> Any:
    return phyloformula.precision(sparse.csc_array((values, (rows, columns)), (len(labels), len(labels))), labels)


DECODERS: dict[str, Any] = {
    "factor": _factor,
    "logical": lambda values: pd.array(values, dtype="Float64").astype("boolean"),
    "columns": lambda values, names: Matrix(values, tuple(names)),
    "table": _table,
    "new data": _new_data,
    "matrix": lambda values, rows, columns: pd.DataFrame(values, rows, columns, copy=False),
    "tree": _tree,
    "pedigree": lambda table: phyloformula.pedigree(table),
    "precision": _precision,
}
