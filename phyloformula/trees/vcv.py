"""The Brownian covariance of a tree's tips, held as the tree itself."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from phyloformula import limits
from phyloformula.errors import PhyloformulaError, listing
from phyloformula.ops import Floats, Indices
from phyloformula.trees.labels import as_labels, find_labels
from phyloformula.trees.read import TreeSample, read_tree
from phyloformula.trees.tree import Tree, ancestors_of, nearest_kept, sum_from_root


@dataclass(frozen=True, eq=False)
class Skeleton:
    """The subtree that the passes over a tree need for some tips, with the stem above their common ancestor.

    Node 0 is the root. Nodes are in breadth-first order, so that consecutive steps of a loop are independent and the
    processor can overlap them. Inner nodes with one child, or with a branch of length zero, are left out.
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
        matrix = np.empty((len(tips), len(tips)))
        for position, row in enumerate(self.rows(tips)):
            matrix[position] = row
        return matrix

    def rows(self, tips: Indices) -> Iterator[Floats]:
        """Yield the matrix for the tips at these positions, a row at a time."""
        nodes, ranks = np.unique(self.tree.tips[tips], return_inverse=True)
        depth, loading = self.tree.depth, self.loading[tips]
        # In preorder, two tips' common ancestor is the shallowest parent of the nodes from one to the other.
        meeting = np.minimum.reduceat(depth[self.tree.parent[: nodes.max(initial=0) + 1]], nodes[:-1] + 1)
        for rank, own in zip(ranks, loading, strict=True):
            before, after = np.minimum.accumulate(meeting[:rank][::-1])[::-1], np.minimum.accumulate(meeting[rank:])
            yield np.concatenate([before, [depth[nodes[rank]]], after])[ranks] * (own * loading)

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

    def to_pandas(self, labels: Iterable[str] | None = None) -> pd.DataFrame:
        """Return the labelled matrix of these tips, in this order; by default of all."""
        wanted = self.labels if labels is None else as_labels(labels, "labels")
        tips = find_labels(wanted, self.labels, "labels")
        return pd.DataFrame(self.dense(tips), index=wanted, columns=wanted, copy=False)

    def to_numpy(self) -> Floats:
        """Return the matrix, in the order of `labels`."""
        return self.dense()

    def max(self, axis: None = None, out: None = None) -> float:
        """Return the largest entry, so that `A / A.max()` needs no matrix."""
        return float(self.diagonal().max())

    def __mul__(self, factor: float) -> "Vcv":
        if not isinstance(factor, Real) or not 0 < factor < np.inf:
            raise PhyloformulaError("A vcv can be scaled by a positive number. For other arithmetic, use to_pandas().")
        return Vcv(self.tree, self.loading * np.sqrt(factor))

    __rmul__ = __mul__
    __array_priority__ = 1  # so that a NumPy number on the left scales the tree and builds no matrix

    def __truediv__(self, divisor: float) -> "Vcv":
        return self * (1 / divisor if isinstance(divisor, Real) and divisor else 0)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.dense(), dtype=dtype)

    def __repr__(self) -> str:
        return f"Brownian covariance of {len(self.loading):,} tips: {listing(self.labels)}"


def vcv(tree: Any, corr: bool = False) -> Vcv:
    """Return the covariance of the tips under Brownian motion, as `ape::vcv.phylo` does.

    Parameters
    ----------
    tree
        A `Tree`, or anything that `read_tree` takes.
    corr
        Scale each tip to variance 1.
    """
    if isinstance(tree, TreeSample | list | tuple):
        raise PhyloformulaError("vcv() takes one tree. For several, write [pf.vcv(tree) for tree in trees].")
    if not isinstance(corr, bool | np.bool_):
        raise PhyloformulaError(f"`corr` must be True or False, not {corr!r}.")
    tree = read_tree(tree)
    tree.require_lengths()
    depth = tree.depth[tree.tips]
    if corr and not depth.all():
        at_root = listing(np.array(tree.tip_labels)[depth == 0])
        raise PhyloformulaError(f"{at_root} lie at the root, so they have no correlations. Use corr=False.")
    return Vcv(tree, 1 / np.sqrt(depth) if corr else np.ones(len(depth)))


def unit_depth_vcv(tree: Any) -> Vcv:
    """Return the covariance scaled to a mean root-to-tip depth of 1, which is what a bare tree means."""
    unscaled = vcv(tree)
    return unscaled / unscaled.diagonal().mean()
