"""Pruning, renaming, rerooting and assigning branch lengths. Each returns a new tree."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from phyloformula.errors import PhyloformulaError, listing, suggestion
from phyloformula.ops import Floats, Indices
from phyloformula.trees.labels import as_renaming, find_labels
from phyloformula.trees.tree import Tree, ancestors_of, nearest_kept, sum_from_root


def count_below(tree: Tree, tips: Indices) -> Indices:
    """Return how many of these tip nodes each node's clade holds."""
    counts, parent = np.bincount(tips, minlength=len(tree.parent)).tolist(), tree.parent.tolist()
    for node in range(len(parent) - 1, 0, -1):
        counts[parent[node]] += counts[node]
    return np.array(counts)


def keep_tips(tree: Tree, tips: Indices) -> Tree:
    """Return the tree of these tip nodes, rooted at their common ancestor, without nodes that have one child."""
    is_used = ancestors_of(tree.parent, tips)
    is_kept = np.bincount(tree.parent[1:][is_used[1:]], minlength=len(is_used)) > 1
    is_kept[0] |= len(tips) == 1
    is_kept[tips] = True
    lengths, skipped = tree.length.tolist(), (~is_kept).tolist()
    for node, above in enumerate(tree.parent.tolist()[1:], start=1):
        if above and skipped[above]:
            lengths[node] += lengths[above]
    kept = np.flatnonzero(is_kept)
    parent = (np.cumsum(is_kept) - 1)[nearest_kept(tree.parent, is_kept | (tree.parent < 0))[kept]]
    length = np.array(lengths)[kept]
    parent[0], length[0] = -1, np.nan if kept[0] else length[0]
    return replace(tree, parent=parent, length=length, labels=tuple(tree.labels[node] for node in kept.tolist()))


def _root_above(tree: Tree, node: int, distance: float) -> Tree:
    """Put the root on the branch above `node`, at this distance from it."""
    root = len(tree.parent)
    parent, length, labels = [*tree.parent.tolist(), -1], [*tree.length.tolist(), np.nan], [*tree.labels, ""]
    current, above, branch = parent[node], root, length[node] - distance
    parent[node], length[node] = root, distance
    while current >= 0:
        # On the path that turns round, a name or support value would describe another clade.
        labels[current] = ""
        old_parent, old_length = parent[current], length[current]
        parent[current], length[current] = above, branch
        current, above, branch = old_parent, current, old_length
    turned = Tree.from_parents(parent, length, labels, is_marked_rooted=True)
    return keep_tips(turned, turned.tips)


def _without_single_children(tree: Tree) -> Tree:
    if len(tree.tips) < 2:
        raise PhyloformulaError("A tree with one tip cannot be rerooted.")
    return keep_tips(tree, tree.tips)


def reroot(tree: Tree, outgroup: Indices, position: float) -> Tree:
    """Root the tree above the outgroup, which is given as positions among the tips. See `Tree.reroot`."""
    if not isinstance(position, Real) or not 0 <= position <= 1:
        raise PhyloformulaError(f"`position` must be a number from 0 to 1, not {position!r}.")
    tree = _without_single_children(tree)
    names = [tree.labels[tip] for tip in tree.tips[outgroup]]
    inside, size = count_below(tree, tree.tips[outgroup]), count_below(tree, tree.tips)
    is_outgroup = (inside == len(outgroup)) & (size == inside)
    is_rest = (inside == 0) & (size == size[0] - len(outgroup))
    branches = np.flatnonzero((is_outgroup | is_rest) & (tree.parent >= 0))
    if not len(branches):
        raise PhyloformulaError(
            f"No branch separates {listing(names) or 'an empty outgroup'} from the other tips. "
            "Name all the tips of one clade, or a single tip."
        )
    rooted = _root_above(tree, branches[0], 0.0)
    # The root's two branches are one branch of the unrooted tree, which may have held the old root too.
    pair, length = np.flatnonzero(rooted.parent == 0), rooted.length.copy()
    is_first = rooted.tip_labels[0] in names
    shares = [position, 1 - position] if is_first else [1 - position, position]
    length[pair] = length[pair].sum() * np.array(shares)
    return replace(rooted, length=length)


def midpoint(tree: Tree) -> Tree:
    tree.require_lengths()
    tree = _without_single_children(tree)
    # The longest path starts at the deepest tip, and its middle lies between that tip and the root.
    depth, deepest = tree.depth, tree.tips[tree.depth[tree.tips].argmax()]
    on_path = ancestors_of(tree.parent, np.array([deepest]))
    others = tree.tips[tree.tips != deepest]
    longest = depth[deepest] + (depth[others] - 2 * depth[nearest_kept(tree.parent, on_path)[others]]).max()
    middle = depth[deepest] - longest / 2
    node = 1 + int((on_path & (depth >= min(middle, depth[deepest])))[1:].argmax())
    return _root_above(tree, node, float(np.clip(depth[node] - middle, 0, tree.length[node])))


def _unit_depths(tree: Tree) -> Floats:
    return sum_from_root(tree.parent, np.ones(len(tree.parent)))


def _grafen_depths(tree: Tree) -> Floats:
    """Return depths that make a node's height proportional to its number of tips less one (Grafen 1989)."""
    depth = 1 - (count_below(tree, tree.tips) - 1) / max(len(tree.tips) - 1, 1)
    return np.where(tree.parent < 0, 0.0, depth)


def _shared_ancestor_depths(tree: Tree) -> Floats:
    return np.where(tree.child_counts > 0, 1 - 1 / (1 + _unit_depths(tree)), 1.0)


RULES = {"unit": _unit_depths, "grafen": _grafen_depths, "shared_ancestors": _shared_ancestor_depths}


def with_lengths(tree: Tree, rule: str) -> Tree:
    if not isinstance(rule, str) or rule.lower() not in RULES:
        raise PhyloformulaError(f"No rule for branch lengths is named {rule!r}. {suggestion(str(rule), RULES)}")
    depth = RULES[rule.lower()](tree)
    return replace(tree, length=np.where(tree.parent < 0, np.nan, depth - depth[tree.parent]))


def rename(tree: Tree, names: Any) -> Tree:
    if callable(names):
        names = {old: names(old) for old in tree.tip_labels}
    if not isinstance(names, Mapping | pd.Series):
        raise PhyloformulaError("rename() needs a dict from old labels to new ones, or a function of a label.")
    renamed = as_renaming(names, "names")
    labels = np.array(tree.labels, dtype=object)
    labels[tree.tips[find_labels(renamed, tree.tip_labels, "names")]] = list(renamed.values())
    return replace(tree, labels=tuple(labels))
