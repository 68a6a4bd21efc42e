"""Draws made elsewhere, such as by brms."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.columns.frame import as_data_frame
from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.inference.draws import Draws
from phyloformula.ops import Floats
from phyloformula.posterior.effects import effect_names
from phyloformula.priors.parameter import Parameter

CHAIN, ITERATION = ".chain", ".iteration"


def read_draws(design: Design, table: Any) -> Draws:
    """Return the draws in a table with brms's column names. Columns that the model does not need are ignored."""
    table, chains = _in_chain_order(_as_table(table))
    columns = set(table.columns)
    stored: dict[str, Floats] = {}
    missing: list[str] = []
    for parameter in design.parameters:
        if parameter.names and columns.issuperset(parameter.names):
            stored[parameter.key] = _value(parameter, _numbers(table, parameter.names))
        elif parameter.names and parameter.derive:
            # It needs no columns of its own if those that it follows from are there.
            with suppress(KeyError):
                stored[parameter.key] = parameter.derive(stored)
        if parameter.key not in stored and parameter.is_needed:
            missing += [name for name in parameter.names if name not in columns]
    for block in design.blocks:
        names = effect_names(block)
        if columns.issuperset(names):
            stored[block.key] = _numbers(table, names).reshape(len(table), len(block.levels), -1)
        missing += [name for name in names if name not in columns]
    if missing:
        raise PhyloformulaError(
            f"The draws lack the columns {listing(missing)}. They need brms's names, as as_draws_df(fit) gives them, "
            "from a fit of this model to these data."
        )
    return Draws(chains, len(table), stored)


def _as_table(table: Any) -> pd.DataFrame:
    is_one_draw = isinstance(table, pd.Series) or (
        isinstance(table, Mapping) and all(np.ndim(value) == 0 for value in table.values())
    )
    table = as_data_frame(pd.DataFrame([dict(table)]) if is_one_draw else table, "draws")
    if not len(table):
        raise PhyloformulaError("`draws` has no rows. It needs one for each draw.")
    return table


def _in_chain_order(table: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    if CHAIN not in table.columns:
        return table, 1
    keys = [name for name in (ITERATION, CHAIN) if name in table.columns]
    numbers = _numbers(table, keys)
    lengths = np.unique(numbers[:, -1], return_counts=True)[1]
    if len(set(lengths)) > 1:
        raise PhyloformulaError(
            f"The chains in `draws` have different lengths: {listing(lengths, quote=False)}. "
            f"Make them equal, or drop the column '{CHAIN}' to treat them as one."
        )
    return table.iloc[np.lexsort(numbers.T)], len(lengths)


def _numbers(table: pd.DataFrame, names: Sequence[str]) -> Floats:
    wanted = table[list(names)]
    if wanted.shape[1] > len(names):
        repeated = wanted.columns[wanted.columns.duplicated()].unique()
        raise PhyloformulaError(f"`draws` has several columns named {listing(repeated)}. Keep one of each.")
    if not all(dtype.kind in "fiu" for dtype in wanted.dtypes):
        wanted = wanted.apply(pd.to_numeric, errors="coerce")
    numbers = np.array(wanted.to_numpy(dtype=float, na_value=np.nan), order="C")
    if (wrong := ~np.isfinite(numbers).all(axis=0)).any():
        raise PhyloformulaError(
            f"The columns {listing(wanted.columns[wrong])} of `draws` have values that are not finite numbers. "
            "Correct them or drop those draws."
        )
    return numbers


def _value(parameter: Parameter, columns: Floats) -> Floats:
    if parameter.kind == "real":
        for name, element, column in zip(parameter.names, parameter.elements, columns.T, strict=False):
            if column.min() < element.lb or column.max() > element.ub:
                raise PhyloformulaError(
                    f"The draws of '{name}' must lie between {element.lb:g} and {element.ub:g}. Correct them."
                )
    try:
        return parameter.from_columns(columns)
    except np.linalg.LinAlgError:
        raise PhyloformulaError(
            f"In some draws {listing(parameter.names)} are not the entries of a correlation matrix. "
            "Export them with more digits."
        ) from None
