"""Finds the tree behind a dense covariance matrix."""

from collections.abc import Sequence

import numpy as np

from phyloformula.ops import Floats
from phyloformula.trees.tree import Tree
from phyloformula.trees.vcv import Vcv

TOLERANCE = 1e-7  # of the diagonal


def recover_tree(matrix: Floats, labels: Sequence[str]) -> Vcv | None:
    """Return a tree that rebuilds the matrix, with its tips in any order, or None if there is none.

    If the result's loadings are all 1, its depths are the matrix's. Otherwise it only has the same covariance:
    the correlations of a non-ultrametric tree do not say where its root was.
    """
    scale = np.sqrt(np.diag(matrix).clip(0))
    if len(matrix) < 2 or matrix.min() < -TOLERANCE * scale.max() ** 2:
        return None
    for loading in (np.ones(len(matrix)), _loading_from_reference_tips(matrix)):
        if loading.min() > 1e-100:
            tree, order = _single_linkage(matrix, loading, labels)
            found = Vcv(tree, loading[order])
            rows = enumerate(found.rows(np.argsort(order)))
            if all((np.abs(row - matrix[i]) <= TOLERANCE * scale[i] * scale).all() for i, row in rows):
                return found
    return None


def _loading_from_reference_tips(matrix: Floats) -> Floats:
    """Return the scale of each tip that turns the correlations of a non-ultrametric tree into node depths.

    Each tip is compared with the first tip that it is correlated with, which serves as its clade's reference.
    """
    reference = (matrix > 0).argmax(axis=1)
    return np.nan_to_num(matrix[reference, np.arange(len(matrix))] / np.diag(matrix)[reference].clip(1e-300))


def _single_linkage(matrix: Floats, loading: Floats, labels: Sequence[str]) -> tuple[Tree, np.ndarray]:
    """Cluster `matrix[i, j] / (loading[i] * loading[j])`, the depth of two tips' ancestor, by single linkage.

    Returns the tree, and the row of the matrix for each of its tips.
    """
    from scipy.cluster.hierarchy import linkage

    size = len(matrix)
    shared = np.concatenate([matrix[i, i + 1 :] / (loading[i] * loading[i + 1 :]) for i in range(size)])
    merges = linkage(np.negative(shared, out=shared), method="single")
    parent = np.full(2 * size, 2 * size - 1)
    parent[merges[:, :2].astype(int)] = np.arange(size, 2 * size - 1)[:, None]
    depth = np.concatenate([np.diag(matrix) / loading**2, -merges[:, 2].clip(max=0), [0.0]])
    length = depth - depth[parent]
    # Round-off would turn each polytomy into a cascade of tiny branches.
    length[length < 1e-12 * depth] = 0
    parent[-1] = -1
    tree = Tree.from_parents(parent.tolist(), length.tolist(), [*labels, *[""] * size])
    row = {label: position for position, label in enumerate(labels)}
    return tree, np.array([row[label] for label in tree.tip_labels])
