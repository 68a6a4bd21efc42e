"""Common ancestors of many pairs at once, and the forest of subtrees that communities span."""

import numpy as np

from phyloformula.ops import Indices
from phyloformula.trees.tree import Tree, ancestors_of
from phyloformula.trees.vcv import Skeleton


def common_ancestors(tree: Tree, first: Indices, second: Indices) -> Indices:
    """Return the most recent common ancestor of each pair of nodes, by a sparse-table range-minimum query.

    In preorder it is the earliest parent of the nodes after one of the two, up to and including the other.
    """
    start, end = np.minimum(first, second) + 1, np.maximum(first, second) + 1
    found, earliest, width = start - 1, tree.parent, 1
    # Two windows whose width is a power of two cover any range.
    while (fits := end - start >= width).any():
        found[fits] = np.minimum(earliest[start[fits]], earliest[end[fits] - width])
        earliest, width = np.minimum(earliest[:-width], earliest[width:]), 2 * width
    return found


def forest(tree: Tree, tips: Indices, communities: Indices) -> Skeleton:
    """Return a copy of the tree for each community, pruned to its tips. The copies share only the root."""
    size = len(tree.parent)
    wanted = communities * size + tree.tips[tips]

    def meetings(copies: Indices) -> Indices:
        """Return the common ancestor of each node and the one before it: the root, if their communities differ."""
        community, node = np.divmod(copies, size)
        ancestor = common_ancestors(tree, node[:-1], node[1:])
        return np.where((community[:-1] == community[1:]) & (ancestor > 0), community[1:] * size + ancestor, 0)

    kept = np.unique(np.concatenate([[0], wanted, meetings(np.sort(wanted))]))
    parent = np.concatenate([[0], np.searchsorted(kept, meetings(kept))])
    return Skeleton(parent, tree.depth[kept % size], np.searchsorted(kept, wanted), kept % size)


def lineages(tree: Tree, tips: Indices) -> Skeleton:
    """Return these tips and every one of their ancestors."""
    kept = np.flatnonzero(ancestors_of(tree.parent, tree.tips[tips]))
    return Skeleton(
        np.searchsorted(kept, tree.parent[kept]), tree.depth[kept], np.searchsorted(kept, tree.tips[tips]), kept
    )
