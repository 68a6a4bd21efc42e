"""Divides rows into folds: at random, by group, in strata, or by whole clades."""

import heapq
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.design.design import Design
from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.inference.settings import whole_number
from phyloformula.latent.related import related_terms
from phyloformula.ops import Indices
from phyloformula.posterior.covariances import has_tree
from phyloformula.trees.tree import Tree

KINDS = ("rows", "grouped", "stratified", "clades", "loo")
DEFAULT_FOLDS = 10


def assign_folds(design: Design, rows: Indices, k: Any, folds: Any, group: Any, rng: np.random.Generator) -> Indices:
    """Return the fold of each of these rows of the frame, counted from 0, with no fold empty."""
    if not isinstance(folds, str | None):
        if k is not None or group is not None:
            raise PhyloformulaError("`folds` already gives each row's fold. Leave out `k` and `group`.")
        return _distinct(_given_folds(design, rows, folds), "`folds`")
    kind = folds or ("rows" if group is None else "grouped")
    if kind not in KINDS:
        raise PhyloformulaError(f"folds = {folds!r} is not known. Use {listing(KINDS)}, or a fold for each row.")
    if kind == "loo" and (k is not None or group is not None):
        raise PhyloformulaError('folds="loo" makes a fold of each row. Leave out `k` and `group`.')
    if kind != "clades" and (group is None) != (kind in ("rows", "loo")):
        raise PhyloformulaError(f'folds="{kind}" {"needs" if group is None else "takes no"} group=, a column.')
    if kind == "loo":
        return np.arange(len(rows))
    count = DEFAULT_FOLDS if k is None else whole_number("k", k, 2)
    if kind == "clades":
        return _packed(_clades(*_tree_tips(design, group), rows, count), count, "clades", rng)
    units = np.arange(len(rows)) if group is None else _distinct(_column(design, rows, group), f"'{group}'")
    if kind == "stratified":
        _require_enough(len(rows), count, "rows")
        return np.argsort(np.lexsort([rng.random(len(rows)), units])) % count
    if folds is None and group is not None and k is None:
        return units
    return _packed(units, count, "rows" if group is None else f"levels of '{group}'", rng)


def _distinct(labels: pd.Series, what: str) -> Indices:
    if labels.isna().any():
        missing = listing(labels.index[labels.isna()], quote=False)
        raise PhyloformulaError(f"{what} is missing in the rows {missing}. Give each row a value.")
    codes, levels = pd.factorize(labels, sort=True)
    if len(levels) < 2:
        raise PhyloformulaError(f"{what} has only one value, and cross-validation needs at least two.")
    return codes


def _column(design: Design, rows: Indices, name: Any) -> pd.Series:
    data = design.frame.scope.data
    if not isinstance(name, str) or name not in data.columns:
        raise PhyloformulaError(f"`group` must name a column of the data. {suggestion(str(name), data.columns)}")
    return data[name].iloc[design.frame.rows[rows]]


def _given_folds(design: Design, rows: Indices, folds: Any) -> pd.Series:
    """Return the folds that a user gave: a Series by its index, if that has the rows; anything else by position."""
    index, used = design.frame.scope.data.index, design.frame.rows[rows]
    if isinstance(folds, pd.Series) and folds.index.is_unique and index[used].isin(folds.index).all():
        return folds.loc[index[used]]
    values = np.asarray(folds)
    if values.shape not in ((len(index),), (len(used),)):
        raise PhyloformulaError(f"`folds` must have one value for each of the {len(used):,} rows, not {values.size:,}.")
    return pd.Series(values[used] if len(values) == len(index) else values, index[used])


def _require_enough(units: int, count: int, what: str) -> None:
    if units < count:
        raise PhyloformulaError(f"{count:,} folds need as many {what}, but there are {units:,}. Lower `k`.")


def _packed(units: Indices, count: int, what: str, rng: np.random.Generator) -> Indices:
    """Deal whole units into folds of about equal size: largest first, and equal ones in random order."""
    sizes = np.bincount(units)
    _require_enough(len(sizes), count, what)
    loads, folds = [(0, fold) for fold in range(count)], np.empty(len(sizes), np.int64)
    for unit in np.lexsort([rng.random(len(sizes)), -sizes]).tolist():
        load, folds[unit] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[unit]), loads[0][1]))
    return folds[units]


def _tree_tips(design: Design, group: Any) -> tuple[Tree, Indices]:
    """Return the tree of the named group, or else the model's only one, and each frame row's node in it."""
    trees = {}
    for term in related_terms(design):
        codes = term.codes if term.block is None else term.block.codes(design.frame)
        if has_tree(term.covariance) and len(codes) == len(design.frame):
            tree = term.covariance.vcv.tree
            trees[term.grouping] = tree, tree.tips[term.covariance.positions[codes]]
    if not trees:
        raise PhyloformulaError(
            'folds="clades" needs a tree in the model. To compare with a model that has one, pass the `folds` of '
            "that model's kfold() result."
        )
    if (group is None and len(trees) > 1) or (group is not None and group not in [*trees]):
        raise PhyloformulaError(f"Choose the tree whose clades make the folds with group=, one of {listing(trees)}.")
    return trees[group or next(iter(trees))]


def _clades(tree: Tree, nodes: Indices, rows: Indices, count: int) -> Indices:
    """Split the largest clade until there are `count`, none more than twice an even share of the rows."""
    parent, sizes = tree.parent.tolist(), np.bincount(nodes[rows], minlength=len(tree.parent)).tolist()
    children: list[list[int]] = [[] for _ in parent]
    for node in range(len(parent) - 1, 0, -1):
        sizes[parent[node]] += sizes[node]
        if sizes[node]:
            children[parent[node]].append(node)
    largest = len(rows) * min(2 / count, 0.75)
    splittable, tips = [(-sizes[0], 0)], list[int]()
    while splittable and (len(splittable) + len(tips) < count or -splittable[0][0] > largest):
        node = heapq.heappop(splittable)[1]
        if not children[node]:
            tips.append(node)
        for child in children[node]:
            heapq.heappush(splittable, (-sizes[child], child))
    clade = {node: number for number, node in enumerate([*tips, *(node for _, node in splittable)])}
    for node in range(1, len(parent)):
        if parent[node] in clade:
            clade[node] = clade[parent[node]]
    return np.array([clade[node] for node in nodes[rows].tolist()])
