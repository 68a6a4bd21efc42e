"""Finds the tree behind a dense covariance matrix."""

from collections.abc import Sequence

import numpy as np

from phyloformula.ops import Floats
from phyloformula.trees.tree import Tree
from phyloformula.trees.vcv import Vcv

TOLERANCE = 1e-7  # of the diagonal


def recover_tree(matrix: Floats, labels: Sequence[str]) -> Vcv | None:
    """Return a tree that rebuilds the matrix, with its tips in any order, or None if there is none."""
    scale = np.sqrt(np.diag(matrix).clip(0))
    if len(matrix) < 2 or (matrix < -TOLERANCE * np.outer(scale, scale)).any():
        return None
    for choose_loading in (lambda _: np.ones(len(matrix)), _loading_from_reference_tips):
        loading = choose_loading(matrix)
        if (loading > 0).all():
            tree, rows = _single_linkage(matrix / np.outer(loading, loading), labels)
            found = Vcv(tree, loading[rows])
            if (np.abs(found.dense(np.argsort(rows)) - matrix) <= TOLERANCE * np.outer(scale, scale)).all():
                return found
    return None


def _loading_from_reference_tips(matrix: Floats) -> Floats:
    """The correlations of a non-ultrametric tree are not depths. Seen from one tip of each clade, they are."""
    reference = (matrix > 0).argmax(axis=1)
    return np.nan_to_num(matrix[reference, np.arange(len(matrix))] / np.diag(matrix)[reference].clip(1e-300))


def _single_linkage(depths: Floats, labels: Sequence[str]) -> tuple[Tree, np.ndarray]:
    """Return the tree whose common ancestors have these depths, and the matrix row of each of its tips."""
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    size = len(depths)
    shared = squareform(depths, checks=False)
    merges = linkage(-shared, method="single")
    parent = np.full(2 * size, 2 * size - 1)
    parent[merges[:, :2].astype(int)] = np.arange(size, 2 * size - 1)[:, None]
    depth = np.concatenate([np.diag(depths), -merges[:, 2].clip(max=0), [0.0]])
    length = depth - depth[parent]
    # Round-off would turn each polytomy into a cascade of tiny branches.
    length[length < 1e-12 * depth] = 0
    parent[-1] = -1
    tree = Tree.from_parents(parent.tolist(), length.tolist(), [*labels, *[""] * size])
    row = {label: position for position, label in enumerate(labels)}
    return tree, np.array([row[label] for label in tree.tip_labels])
