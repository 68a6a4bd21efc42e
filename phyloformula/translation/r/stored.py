"""`.rds` and `.RData` files. rdata parses them; its conversion loses labels and contrasts, so that is done here."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.rlang.serialized import pairs, parse_r_data, resolved, strings
from phyloformula.rlang.values import Dates, logical
from phyloformula.translation.r.convert import is_named, scalar, series, texts, vector
from phyloformula.translation.r.matrices import in_order, mark_matrix, mark_table
from phyloformula.translation.r.registry import stands_for
from phyloformula.translation.r.tables import file_bytes
from phyloformula.trees.phylo import read_phylo


def _parse(file: Any) -> Any:
    return parse_r_data(file_bytes(file), f"'{file}'")


def _convert(node: Any) -> Any:
    node = resolved(node)
    kind, attributes = node.info.type.name, dict(pairs(node.attributes))
    classes = texts(_convert(attributes["class"])) if "class" in attributes else []
    if kind in ("NIL", "NILVALUE"):
        return None
    if "brmsfit" in classes:
        raise PhyloformulaError(
            "it is a model fitted in R. Fit it after library(phyloformula), and move it with save_fit()"
        )
    if "contrasts" in attributes:
        raise PhyloformulaError("a factor has contrasts of its own. Add the coded columns to the data in R")
    if kind == "VEC":
        return _list(node, attributes, classes)
    if kind == "S4" and classes in (["dgCMatrix"], ["dsCMatrix"]):
        return _sparse({name: _convert(value) for name, value in attributes.items() if name != "factors"}, classes[0])
    if kind not in ("STR", "LGL", "INT", "REAL") or "integer64" in classes:
        raise PhyloformulaError(f"R's type {listing(classes or [kind])} has no counterpart here")
    values = _atomic(node, attributes, classes)
    shape = [int(size) for size in vector(_convert(attributes["dim"]))] if "dim" in attributes else []
    if len(shape) > 1:
        return _matrix(
            np.asarray(values).reshape(shape, order="F"),
            attributes.get("dimnames") and _convert(attributes["dimnames"]),
        )
    if shape and "dimnames" in attributes:  # as table() and tapply() leave their names
        named = series(values, strings(resolved(attributes["dimnames"]).value[0]))
        return mark_table(named) if "table" in classes else named
    return series(values, texts(_convert(attributes["names"])) if "names" in attributes else None)


def _atomic(node: Any, attributes: dict[str, Any], classes: list[str]) -> Any:
    if node.info.type.name == "STR":
        return np.array(strings(node), dtype=object)
    missing, values = np.ma.getmaskarray(node.value), np.ma.getdata(node.value)
    if "factor" in classes:
        levels = texts(_convert(attributes["levels"]))
        return pd.Categorical.from_codes(np.where(missing, 0, values) - 1, levels, ordered="ordered" in classes)
    if node.info.type.name == "LGL":
        return logical(values, missing)
    if "Date" in classes:
        return np.where(missing, np.nan, values).view(Dates)
    return np.where(missing, np.nan, values) if missing.any() or values.dtype.kind == "f" else values.astype(int)


def _matrix(values: np.ndarray, names: Any) -> pd.DataFrame:
    if values.ndim != 2:
        raise PhyloformulaError("an array of more than two dimensions has no counterpart here")
    axes = list(names.values()) if isinstance(names, dict) else names or [None, None]
    return mark_matrix(pd.DataFrame(values, *(None if axis is None else texts(axis) for axis in axes)))


def _sparse(slots: dict[str, Any], kind: str) -> pd.DataFrame:
    from scipy.sparse import csc_array

    values = csc_array(tuple(vector(slots[name]) for name in "xip"), shape=tuple(slots["Dim"])).toarray()
    return _matrix(values + values.T - np.diag(np.diag(values)) if kind == "dsCMatrix" else values, slots["Dimnames"])


def _list(node: Any, attributes: dict[str, Any], classes: list[str]) -> Any:
    names = texts(_convert(attributes["names"])) if "names" in attributes else []
    if "phylo" in classes:
        return in_order(*read_phylo(node))
    if "multiPhylo" in classes:
        return [in_order(*read_phylo(resolved(tree), node)) for tree in node.value]
    if "grouped_df" in classes or "rowwise_df" in classes:
        raise PhyloformulaError("the table is grouped, which changes later steps. Save it after ungroup()")
    if "data.frame" in classes:
        return _frame(names, [_convert(column) for column in node.value], _convert(attributes["row.names"]))
    items = [_simplified(_convert(item)) for item in node.value]
    return dict(zip(names, items, strict=True)) if names and len(set(names)) == len(names) else items


def _simplified(value: Any) -> Any:
    is_single = isinstance(value, pd.Series) and len(value) == 1 and not is_named(value)
    return scalar(vector(value)) if is_single and value.dtype != "category" else value


def _frame(names: list[str], columns: list[Any], rows: pd.Series) -> pd.DataFrame:
    plain = {}
    for name, values in zip(names, columns, strict=True):
        if isinstance(values, pd.DataFrame) and values.shape[1] == 1:  # as scale() leaves it
            values = values.iloc[:, 0]
        if not isinstance(values, pd.Series):
            raise PhyloformulaError(f"the column '{name}' is a list or a matrix. Split or remove it in R")
        plain[name] = values.reset_index(drop=True)
    frame = pd.DataFrame(plain)
    return frame if rows.hasnans or frame.empty else frame.set_axis(list(rows) if rows.dtype == "str" else rows - 1)


def _object(node: Any, name: str) -> Any:
    try:
        return _simplified(_convert(node))
    except (ValueError, KeyError, IndexError) as error:
        raise PhyloformulaError(f"Cannot read {name}: {error}.") from None


@stands_for("readRDS read_rds", "unknown")
def read_rds(file: Any) -> Any:
    """Return a data frame, a vector, a labelled matrix, a tree, or a list or dict of them."""
    return _object(_parse(file), f"'{file}'")


class Workspace(Mapping[str, Any]):
    """The variables of an `.RData` file. Each is converted when asked for, so an odd one does not spoil the rest."""

    def __init__(self, nodes: dict[str, Any]) -> None:
        self._nodes = nodes

    def __getitem__(self, name: str) -> Any:
        if name not in self._nodes:
            raise PhyloformulaError(f"The loaded data have no variable '{name}'. {suggestion(name, self._nodes)}")
        return _object(self._nodes[name], f"the loaded variable '{name}'")

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self._nodes else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def __or__(self, later: "Workspace") -> "Workspace":
        return Workspace(self._nodes | later._nodes)


def load(file: Any) -> Workspace:
    return Workspace(dict(pairs(_parse(file))))
