"""`merge` and dplyr's joins, with R's order of rows and columns. In both, NA matches NA."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.errors import PhyloformulaError
from phyloformula.rlang.functions import composed
from phyloformula.rlang.values import Vector, as_text, is_factor, is_text
from phyloformula.translation.r.convert import (
    column,
    identities,
    is_named,
    join,
    locate,
    numbered,
    ranks,
    series,
    table_of,
    texts,
    vector,
)
from phyloformula.translation.r.frames import join_like_first
from phyloformula.translation.r.indexing import rownames, rows_at, take
from phyloformula.translation.r.registry import stands_for
from phyloformula.translation.r.text import paste


def _key_codes(x: pd.DataFrame, y: pd.DataFrame, left: list[str], right: list[str]) -> tuple[np.ndarray, np.ndarray]:
    if not left or len(left) != len(right):
        raise PhyloformulaError("The tables have no columns to be joined by. Name as many in each with by=.")
    keys = [join([column(x, a), column(y, b)]) for a, b in zip(left, right, strict=True)]
    codes = identities(*(composed(key) if is_text(key) else key for key in keys))
    return codes[: len(x)], codes[len(x) :]


def _pairs(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every pair of positions with the same code, in the order of `left` and then of `right`."""
    order = np.argsort(right, kind="stable")
    starts, ends = (np.searchsorted(right[order], left, side) for side in ("left", "right"))  # type: ignore[call-overload]
    counts = ends - starts
    limits.refuse_above(limits.DESIGN_CELLS, counts.sum(), "Rows of the joined table", "Join by more columns.")
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(np.arange(len(left)), counts), order[np.repeat(starts, counts) + within]


def _shell_order(codes: np.ndarray) -> np.ndarray:
    """Return the order of Shell's sort with Knuth's gaps. It is not stable, and matches R's order of tied rows."""
    order, gap = np.arange(len(codes)), 1
    while gap <= len(codes) // 9:
        gap = 3 * gap + 1
    while gap:
        lanes = np.arange(len(codes)) % gap
        order[np.argsort(lanes, kind="stable")] = order[np.lexsort([codes[order], lanes])]
        gap //= 3
    return order


def _assemble(
    tables: tuple[pd.DataFrame, pd.DataFrame],
    keys: tuple[list[str], list[str]],
    rows: tuple[np.ndarray, np.ndarray],
    suffixes: Any,
    combine: Callable[[list[Vector]], Vector],
) -> pd.DataFrame:
    (x, y), (i, j) = tables, rows
    left, right = rows_at(x, i).reset_index(drop=True), rows_at(y.drop(columns=keys[1]), j).reset_index(drop=True)
    for a, b in zip(*keys, strict=True):
        pool = combine([column(x, a), column(y, b)])
        left[a] = series(pool[np.where(i < 0, len(x) + j, i)])
    first, second = texts(suffixes)
    left = left.rename(columns={name: name + first for name in right.columns if name not in keys[0]})
    right = right.rename(columns={name: name + second for name in x.columns})
    return pd.concat([left, right], axis=1)


def _merge_keys(frame: pd.DataFrame, by: Any) -> tuple[pd.DataFrame, list[str]]:
    if texts(by) in (["row.names"], ["0"]):
        return pd.concat([rownames(frame).rename("Row.names"), frame.reset_index(drop=True)], axis=1), ["Row.names"]
    return frame, list(take(frame, by).columns)


@stands_for("merge", "ungrouped")
def merge(
    x: Any,
    y: Any,
    by: Any = None,
    by_x: Any = None,
    by_y: Any = None,
    all: bool = False,
    all_x: bool | None = None,
    all_y: bool | None = None,
    sort: bool = True,
    suffixes: Any = (".x", ".y"),
) -> pd.DataFrame:
    """R's `merge`. The key columns come first, and the rows are sorted by them."""
    by = [name for name in table_of(x).columns if name in table_of(y).columns] if by is None else by
    x, left = _merge_keys(table_of(x), by if by_x is None else by_x)
    y, right = _merge_keys(table_of(y), by if by_y is None else by_y)
    all_x, all_y = (all if switch is None else switch for switch in (all_x, all_y))
    i, j = _merged_rows(*_key_codes(x, y, left, right), all_x=all_x, all_y=all_y)
    result = _assemble((x, y), (left, right), (i, j), suffixes, join_like_first if all_y else lambda both: both[0])
    result = result[[*left, *(name for name in result.columns if name not in left)]]
    if not sort:
        return result
    keys = [column(result, name) for name in left]
    if not (all_x or all_y):
        # Without unmatched rows, R sorts the keys' labels, joined into one text.
        keys = [vector(paste(*keys, sep="\t"))] if len(keys) > 1 else [as_text(k) if is_factor(k) else k for k in keys]
    return result.iloc[np.lexsort([ranks(key) for key in reversed(keys)])].reset_index(drop=True)


def _merged_rows(left: np.ndarray, right: np.ndarray, all_x: bool, all_y: bool) -> tuple[np.ndarray, np.ndarray]:
    shared = left[np.isin(left, right)]
    left, right = locate(left, shared), locate(right, shared)
    i, j = _shell_order(left), _shell_order(right)
    alone_x, alone_y = i[left[i] < 0][: None if all_x else 0], j[right[j] < 0][: None if all_y else 0]
    i, j = i[left[i] >= 0], j[right[j] >= 0]
    in_x, in_y = _pairs(left[i], right[j])
    blank_x, blank_y = np.full(len(alone_y), -1), np.full(len(alone_x), -1)
    return np.concatenate([i[in_x], alone_x, blank_x]), np.concatenate([j[in_y], blank_y, alone_y])


def _join_keys(x: pd.DataFrame, y: pd.DataFrame, by: Any) -> tuple[list[str], list[str]]:
    if is_named(by):
        by = {name or other: other for name, other in by.items()}
    if isinstance(by, Mapping):
        return list(by), list(by.values())
    names = [name for name in x.columns if name in y.columns] if by is None else texts(by)
    return names, names


def _dplyr_join(name: str, keeps_x: bool, keeps_y: bool) -> Callable[..., pd.DataFrame]:
    def apply(x: Any, y: Any, by: Any = None, *, suffix: Any = (".x", ".y"), relationship: Any = None) -> pd.DataFrame:
        keys = _join_keys(table_of(x), table_of(y), by)
        left, right = _key_codes(x, y, *keys)
        i, j = _pairs(left, right)
        alone = np.flatnonzero(~np.isin(left, right) & keeps_x)
        order = np.argsort(np.concatenate([i, alone]), kind="stable")
        i, j = np.concatenate([i, alone])[order], np.concatenate([j, np.full(len(alone), -1)])[order]
        alone = np.flatnonzero(~np.isin(right, left) & keeps_y)
        rows = np.concatenate([i, np.full(len(alone), -1)]), np.concatenate([j, alone])
        return _assemble((x, y), keys, rows, suffix, _common_key)

    apply.__name__, apply.__doc__ = name, f"dplyr's `{name}`, in which the rows of `x` keep their order."
    return stands_for(name, "frame")(apply)


def _common_key(keys: list[Vector]) -> Vector:
    joined = join(keys)
    return (
        joined if is_text(joined) or is_factor(joined) or not all(k.dtype == int for k in keys) else joined.astype(int)
    )


left_join = _dplyr_join("left_join", True, False)
inner_join = _dplyr_join("inner_join", False, False)
right_join = _dplyr_join("right_join", False, True)
full_join = _dplyr_join("full_join", True, True)


@stands_for("semi_join", "frame")
def semi_join(x: Any, y: Any, by: Any = None) -> pd.DataFrame:
    return numbered(x[np.isin(*_key_codes(x, y, *_join_keys(x, y, by)))])


@stands_for("anti_join", "frame")
def anti_join(x: Any, y: Any, by: Any = None) -> pd.DataFrame:
    return numbered(x[~np.isin(*_key_codes(x, y, *_join_keys(x, y, by)))])
