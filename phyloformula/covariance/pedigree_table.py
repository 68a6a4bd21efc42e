"""Reads a pedigree from a table of animals and their parents."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.columns.frame import as_data_frame
from phyloformula.covariance.pedigree import Pedigree
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.rlang.values import label
from phyloformula.trees.labels import canonical_number, match_labels

# How programs for breeding write an unknown parent, in lower case.
UNKNOWN = {"0", "na", "<na>", "nan", "*", ".", "-", "?", "unknown", "-1", "-9", "-99", "-999", "-9999"}

type Parents = tuple[str, str]  # blank where unknown


def pedigree(table: Any, id: str | None = None, dam: str | None = None, sire: str | None = None) -> Pedigree:
    """Return the additive relationships of a pedigree, with inbreeding, as a value for `data2`.

    Parameters
    ----------
    table
        A data frame with a row for each animal, in any order. A parent without a row is a founder.
        An unknown parent is missing, blank or 0.
    id, dam, sire
        The names of its columns. By default they are the first three. Swapping dam and sire changes nothing.
    """
    table = as_data_frame(table, "table")
    limits.refuse_above(limits.ANIMALS, len(table), "Rows in the pedigree", "Keep the ancestors of measured animals.")
    animals, *parents = (_labels(table[name]) for name in _columns(table, {"id": id, "dam": dam, "sire": sire}))
    family = _one_row_each(animals, _as_listed(parents[0], animals), _as_listed(parents[1], animals), table.index)
    try:
        order = list(TopologicalSorter({key: filter(None, both) for key, both in family.items()}).static_order())
    except CycleError as error:
        line = error.args[1]
        raise PhyloformulaError(
            f"'{line[0]}' is its own ancestor in the pedigree, through {listing(line[1:-1] or line[:1])}. "
            "Correct one of their parents, or make it unknown."
        ) from None
    position = {"": -1} | {animal: number for number, animal in enumerate(order)}
    numbers = [position[parent] for animal in order for parent in family.get(animal, ("", ""))]
    return Pedigree(order, np.array(numbers, np.int64).reshape(-1, 2))


def _columns(table: pd.DataFrame, chosen: dict[str, str | None]) -> list[Any]:
    named = [name for name in chosen.values() if name is not None]
    for argument, name in chosen.items():
        if name is not None and (list(table.columns).count(name) != 1 or named.count(name) > 1):
            hint = suggestion(str(name), map(str, table.columns))
            raise PhyloformulaError(f"{argument}='{name}' must name a column of its own in the pedigree. {hint}")
    others = [name for name in table.columns if name not in named]
    if len(table.columns) < 3 or table.empty:
        raise PhyloformulaError(
            f"A pedigree needs rows, and columns for the animal, its dam and its sire; this has {len(table):,} rows "
            f"and the columns {listing(map(str, table.columns))}. Check the separator that the file was read with."
        )
    columns = [others.pop(0) if name is None else name for name in chosen.values()]
    if chosen["id"] is None and (str(columns[0]).startswith("Unnamed:") or columns[0] == "") and others:
        raise PhyloformulaError(
            "The pedigree's first column has no name, so it may be row numbers. "
            f"Name the columns with id=, dam= and sire=, from {listing(map(str, table.columns))}."
        )
    return columns


def _labels(column: pd.Series) -> list[str]:
    """Return each value's text, with a blank for a missing one."""
    codes, values = pd.factorize(column)
    return np.array([*(label(value).strip() for value in values), ""], dtype=object)[codes].tolist()


def _as_listed(parents: list[str], animals: list[str]) -> list[str]:
    """Return the parents as their own rows spell them, such as 12 for 12.0."""
    listed, distinct = [animal for animal in dict.fromkeys(animals) if animal], list(dict.fromkeys(parents))
    matching = match_labels(distinct, listed)
    for parent, others in (matching.ambiguous | {key: [value] for key, value in matching.respelled.items()}).items():
        if len(others) > 1 or canonical_number(parent) != canonical_number(others[0]):
            raise PhyloformulaError(
                f"The parent '{parent}' has no row in the pedigree, but {listing(others)} has. "
                f"Spell them alike or, if they are different animals, give '{parent}' a row."
            )
    meant = {}
    for parent, position in zip(distinct, matching.positions.tolist(), strict=True):
        is_unknown = canonical_number(parent).lower() in UNKNOWN
        if is_unknown and position >= 0:
            raise PhyloformulaError(
                f"'{parent}' stands for an unknown parent, but the pedigree also has an animal of that name. "
                "Rename the animal, or remove its row."
            )
        meant[parent] = listed[position] if position >= 0 else "" if is_unknown else canonical_number(parent)
    return [meant[parent] for parent in parents]


def _one_row_each(animals: list[str], dams: list[str], sires: list[str], index: pd.Index) -> dict[str, Parents]:
    family: dict[str, Parents] = {}
    for row, animal, dam, sire in zip(index, animals, dams, sires, strict=True):
        if not animal and (dam or sire):
            raise PhyloformulaError(f"Row {row} of the pedigree has parents but no animal. Name it, or remove the row.")
        if animal and family.setdefault(animal, (dam, sire)) != (dam, sire):
            first, second = (
                " and ".join(f"'{parent}'" if parent else "unknown" for parent in both)
                for both in (family[animal], (dam, sire))
            )
            raise PhyloformulaError(
                f"'{animal}' is in the pedigree twice with different parents: {first}, then {second}. Keep one row."
            )
    if not family:
        raise PhyloformulaError("The pedigree names no animal. Name its column of animals with id=.")
    return family
