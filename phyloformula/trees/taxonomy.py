"""Trees from classifications."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.columns.frame import as_data_frame, text_column
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.trees.labels import as_labels, find_labels
from phyloformula.trees.tree import Tree, ancestors_of

type _Lineage = tuple[str | None, ...]
type _Nodes = tuple[list[int], list[str], dict[str, int]]  # parents, labels, and the node of each possible tip


def tree_from_taxonomy(
    table: Any,
    tips: Iterable[str] | None = None,
    *,
    id: str | None = None,
    parent: str | None = None,
    ranks: Sequence[str] | None = None,
    lengths: str = "shared_ancestors",
) -> Tree:
    """Build a tree from a table of ids and their parents, or from rank columns.

    Parameters
    ----------
    table
        A pandas or Polars data frame.
    tips
        The entries that become tips; by default those with nothing below them. One that lies above another tip,
        such as a language above a dialect, becomes a tip inside its own clade.
    id
        The column that labels entries: by default "id", or with `ranks` the last of them.
    parent
        The column of parents' ids, empty for a family or an isolate: by default "parent_id" or "parent".
    ranks
        Instead of `parent`, columns from the broadest rank to the narrowest, such as order, family, genus, species.
    lengths
        The rule for branch lengths: "shared_ancestors", "unit" or "grafen". See `Tree.with_lengths`.
    """
    table = as_data_frame(table, "table")
    limits.refuse_large_tree(0, len(table))
    if table.empty:
        raise PhyloformulaError("The table has no rows.")
    if ranks is not None and parent is not None:
        raise PhyloformulaError("Give `ranks` or `parent`, not both.")
    parents, labels, entries = (
        _from_parents(table, id or "id", parent) if ranks is None else _from_ranks(table, ranks, id)
    )
    if tips is None:
        chosen = np.setdiff1d(np.arange(len(parents)), parents)
    else:
        chosen = np.array(list(entries.values()))[find_labels(tips, list(entries), "tips", "the table")]
    return _tree_of(np.array(parents), labels, chosen).with_lengths(lengths)


def _tree_of(parent: np.ndarray, labels: list[str], tips: np.ndarray) -> Tree:
    if not len(tips):
        raise PhyloformulaError("`tips` is empty. Name at least one.")
    is_used = ancestors_of(parent, tips)
    used, position = np.flatnonzero(is_used), np.cumsum(is_used) - 1
    own_clades = np.intersect1d(tips, parent[used])
    above = [-1, *position[parent[used[1:]]].tolist(), *position[own_clades].tolist()]
    names = [labels[node] for node in (*used.tolist(), *own_clades.tolist())]
    return Tree.from_parents(above, [np.nan] * len(above), names, is_marked_rooted=True)


def _names(table: pd.DataFrame, column: str, is_required: bool = False) -> list[Any]:
    names = [(name or "").strip() or None for name in text_column(table, column)]
    if is_required and None in names:
        rows = listing(table.index[[name is None for name in names]], quote=False)
        raise PhyloformulaError(
            f"The column '{column}' labels the tips, but is empty in rows {rows}. Fill or drop them."
        )
    return names


def _from_parents(table: pd.DataFrame, id: str, parent: str | None) -> _Nodes:
    parent = parent or next((name for name in ("parent_id", "parent") if name in table), None)
    if parent is None:
        raise PhyloformulaError(
            f"The table has no column 'parent_id'; it has {listing(table.columns)}. Name its columns with id= and "
            'parent=, or with ranks=["order", "family", "genus", "species"].'
        )
    parent_of: dict[str, str | None] = {}
    for name, above in zip(_names(table, id, is_required=True), _names(table, parent), strict=True):
        if parent_of.setdefault(name, above) != above:
            raise PhyloformulaError(
                f"'{name}' has two parents, '{parent_of[name] or ''}' and '{above or ''}'. Give each entry its own id."
            )
    unknown = {above: name for name, above in parent_of.items() if above is not None and above not in parent_of}
    if unknown:
        described = listing((f"'{above}' (parent of '{name}')" for above, name in unknown.items()), quote=False)
        raise PhyloformulaError(f"These parents are not in the column '{id}': {described}. Add their rows.")
    _refuse_cycles(parent_of)
    node = {name: position for position, name in enumerate(parent_of, start=1)}
    return [-1, *(node[above] if above else 0 for above in parent_of.values())], ["", *node], node


def _refuse_cycles(parent_of: dict[str, str | None]) -> None:
    reached_from: dict[str, str] = {}
    for start in parent_of:
        name: str | None = start
        path = []
        while name is not None and name not in reached_from:
            reached_from[name] = start
            path.append(name)
            name = parent_of[name]
        if path and name is not None and reached_from[name] == start:
            raise PhyloformulaError(
                f"The classification has a cycle: {listing([*path[path.index(name) :], name])} each have the next "
                "as parent. Correct one of them; an entry at the top has an empty parent."
            )


def _from_ranks(table: pd.DataFrame, ranks: Sequence[str], id: str | None) -> _Nodes:
    if isinstance(ranks, set | frozenset) or not (names := as_labels(ranks, "ranks") + ([id] if id else [])):
        raise PhyloformulaError("`ranks` must be a list of columns, from the broadest rank to the narrowest.")
    higher, last = [name for name in names if name != names[-1]], names[-1]
    columns = [*(_names(table, rank) for rank in higher), _names(table, last, is_required=True)]
    parents, labels, tips = [-1], [""], dict[str, int]()
    nodes: dict[tuple[int, int, str], int] = {}  # by parent, rank and name, since a name may be used in two places
    for lineage in _completed(list(dict.fromkeys(zip(*columns, strict=True)))):
        node = 0
        for rank, name in enumerate(lineage):
            if name is not None:
                if (node, rank, name) not in nodes:
                    nodes[node, rank, name] = len(parents)
                    parents.append(node)
                    labels.append(name)
                node = nodes[node, rank, name]
        if tips.setdefault(labels[node], node) != node:
            raise PhyloformulaError(
                f"'{labels[node]}' in the column '{last}' is classified in two ways, one of them under "
                f"{listing(filter(None, lineage[:-1])) or 'nothing'}. Give each tip its own label and one "
                "classification, and list the ranks from the broadest to the narrowest."
            )
    return parents, labels, tips


def _completed(lineages: list[_Lineage]) -> list[_Lineage]:
    """Fill a gap above a name from the other rows with that name, when all that could fit agree."""
    for rank in range(len(lineages[0]) - 1, 0, -1):
        fullest = _fullest({lineage[: rank + 1] for lineage in lineages if lineage[rank] is not None})
        lineages = [fullest.get(lineage[: rank + 1], lineage[: rank + 1]) + lineage[rank + 1 :] for lineage in lineages]
    return lineages


def _fullest(lineages: set[_Lineage]) -> dict[_Lineage, _Lineage]:
    """Map each lineage with gaps to its completion, if all the lineages that share its names agree on one."""
    fullest = {}
    for is_given in {tuple(name is not None for name in lineage) for lineage in lineages if None in lineage}:
        alike = defaultdict(list)
        for full in lineages:
            alike[tuple(compress(full, is_given))].append(full)
        for given, fitting in alike.items():
            names = iter(given)
            lineage = tuple(next(names) if has_name else None for has_name in is_given)
            if None not in given and lineage in lineages:
                choices = [set(column) - {None} for column in zip(*fitting, strict=True)]
                if all(len(choice) < 2 for choice in choices):
                    fullest[lineage] = tuple(next(iter(choice), None) for choice in choices)
    return fullest
