"""The Brownian covariance of a tree's tips, held as the tree itself."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats, Indices
from phyloformula.trees.tree import Tree, ancestors_of, nearest_kept, sum_from_root


@dataclass(frozen=True, eq=False)
class Skeleton:
    """The part of a tree that the passes need for some tips, with the stem above them.

    Node 0 is the root. Nodes are in breadth-first order, so that neighbours in a loop do not wait for each
    other. Inner nodes with one child, or with no branch above them, are left out.
    """

    parent: Indices  # the root's is 0
    depth: Floats
    tips: Indices  # the node of each tip that was asked for
    origin: Indices  # each node's number in the tree

    @property
    def length(self) -> Floats:
        return self.depth - self.depth[self.parent]


@dataclass(frozen=True, eq=False, repr=False)
class Vcv:
    """A labelled covariance that takes no N x N memory until `to_pandas()` or `np.asarray` asks for it.

    The entry for two tips is the depth of their common ancestor, times the `loading` of each.
    """

    tree: Tree
    loading: Floats  # one for each tip

    @property
    def labels(self) -> list[str]:
        return self.tree.tip_labels

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.loading), len(self.loading)

    def diagonal(self) -> Floats:
        return self.tree.depth[self.tree.tips] * self.loading**2

    def dense(self, tips: Indices | None = None) -> Floats:
        """Return the matrix for the tips at these positions in `labels`, by default all."""
        tips = np.arange(len(self.loading)) if tips is None else tips
        cure = 'Pass the tree or its vcv() itself in data2, and fit with method="auto", which needs no matrix.'
        limits.refuse_above(limits.DENSE_LEVELS, len(tips), "Rows of a dense covariance matrix", cure)
        order = np.argsort(tips)
        nodes, depth = self.tree.tips[tips[order]], self.tree.depth
        # In preorder, two tips' common ancestor is the shallowest parent of the nodes from one to the other.
        meeting = np.minimum.reduceat(depth[self.tree.parent[: nodes[-1] + 1]], nodes[:-1] + 1)
        matrix = np.diag(depth[self.tree.tips[tips]])
        for i, row in enumerate(order[:-1]):
            matrix[row, order[i + 1 :]] = matrix[order[i + 1 :], row] = np.minimum.accumulate(meeting[i:])
        matrix *= self.loading[tips]
        matrix *= self.loading[tips, None]
        return matrix

    def skeleton(self, tips: Indices) -> Skeleton:
        parent, depth, nodes = self.tree.parent, self.tree.depth, self.tree.tips[tips]
        is_used = ancestors_of(parent, nodes)
        is_kept = np.bincount(parent[1:][is_used[1:]], minlength=len(parent)) > 1
        is_kept[0] = True
        is_kept[1:] &= (depth > depth[nearest_kept(parent, is_kept)])[1:]
        is_kept[nodes] = True
        above = nearest_kept(parent, is_kept)
        above[0] = 0
        kept = np.flatnonzero(is_kept)
        origin = kept[np.argsort(sum_from_root(above, np.ones(len(parent), int))[kept], kind="stable")]
        position = np.zeros(len(parent), np.int64)
        position[origin] = np.arange(len(origin))
        return Skeleton(position[above[origin]], depth[origin], position[nodes], origin)

    def to_pandas(self) -> pd.DataFrame:
        return pd.DataFrame(self.dense(), index=self.labels, columns=self.labels, copy=False)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.dense(), dtype=dtype)

    def __repr__(self) -> str:
        return f"Brownian covariance of {len(self.loading):,} tips: {listing(self.labels)}"


def check_lengths(tree: Tree) -> None:
    def name_branches(mask: np.ndarray) -> str:
        labels = [tree.labels[node] or f"inner node {node}" for node in np.flatnonzero(mask) + 1]
        return f"{len(labels):,} of {len(mask):,} branches (above {listing(labels)})"

    lengths = tree.length[1:]
    cure = 'Supply a tree with lengths, or assign some with tree.with_lengths("grafen") or "unit".'
    if not np.isfinite(lengths).all():
        raise PhyloformulaError(f"The tree has no finite length for {name_branches(~np.isfinite(lengths))}. {cure}")
    if (lengths < 0).any():
        raise PhyloformulaError(f"The tree has a negative length for {name_branches(lengths < 0)}. {cure}")
    if not (lengths > 0).any():
        raise PhyloformulaError(f"All the tree's branches have length zero. {cure}")


def vcv(tree: Tree, corr: bool = False) -> Vcv:
    """Return the covariance of the tips under Brownian motion, as `ape::vcv.phylo` does.

    Parameters
    ----------
    corr
        Scale each tip to variance 1.
    """
    if not isinstance(tree, Tree):
        raise PhyloformulaError(f"vcv() needs a tree from read_tree(), not {type(tree).__name__}.")
    check_lengths(tree)
    depth = tree.depth[tree.tips]
    if corr and not depth.all():
        at_root = listing(np.array(tree.tip_labels)[depth == 0])
        raise PhyloformulaError(f"{at_root} lie at the root, so they have no correlations. Use corr=False.")
    return Vcv(tree, 1 / np.sqrt(depth) if corr else np.ones(len(depth)))


def unit_depth_vcv(tree: Tree) -> Vcv:
    """Return the covariance scaled to a mean root-to-tip depth of 1, which is what a bare tree means."""
    unscaled = vcv(tree)
    return Vcv(tree, unscaled.loading / np.sqrt(unscaled.diagonal().mean()))
