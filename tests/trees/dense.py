"""Random trees, and their covariances and distances from the definition."""

import numpy as np
import pandas as pd

import phyloformula as pf


def random_tree(seed, nodes=40, is_ultrametric=False):
    """Return a tree with polytomies, single children and zero-length inner branches."""
    rng = np.random.default_rng(seed)
    parent = [-1, *(int(rng.integers(max(0, node - 6), node)) for node in range(1, nodes))]
    is_inner = np.isin(np.arange(nodes), parent)
    length = rng.exponential(size=nodes) * ~(is_inner & (rng.random(nodes) < 0.15))
    tree = pf.Tree.from_parents(parent, length, ["" if inner else f"t{i}" for i, inner in enumerate(is_inner)])
    if is_ultrametric:
        tree.length[tree.tips] += tree.depth.max() - tree.depth[tree.tips]
    return pf.Tree(tree.parent, tree.length, tree.labels)


def covariance(tree):
    paths = np.zeros((len(tree.tips), len(tree.parent)))
    for row, node in enumerate(tree.tips):
        while node:
            paths[row, node], node = 1, tree.parent[node]
    return pd.DataFrame(paths[:, 1:] * tree.length[1:] @ paths[:, 1:].T, tree.tip_labels, tree.tip_labels)


def distances(tree):
    shared = covariance(tree).sort_index().sort_index(axis=1)
    return np.add.outer(np.diag(shared), np.diag(shared)) - 2 * shared


def ladder(tips):
    return "(" * (tips - 1) + "t0:1" + "".join(f",t{i}:{i}):1" for i in range(1, tips)) + ";"
