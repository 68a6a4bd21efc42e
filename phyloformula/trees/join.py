"""Joins unrelated trees under one root."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from phyloformula.errors import PhyloformulaError
from phyloformula.trees.labels import as_labels
from phyloformula.trees.read import read_trees
from phyloformula.trees.tree import Tree


def join_trees(trees: Any, isolates: Iterable[str] | str = (), stem: float = 0.0) -> Tree:
    """Return one tree in which the given trees have no covariance with each other.

    Parameters
    ----------
    trees
        Anything that `read_trees` takes, or a dict of trees: for example one tree for each language family.
        Their lengths must be in the same unit.
    isolates
        Labels of tips that are related to nothing. Each is as far from the root as the other tips are on average.
    stem
        The length of the branch above each tree, which all its tips share. With 0, each tree keeps its own
        covariance, in which tips on either side of its root are as unrelated as tips of different trees.
    """
    if not isinstance(stem, Real) or not 0 <= stem < np.inf:
        raise PhyloformulaError(f"`stem` must be a length of at least 0, not {stem!r}.")
    parent, length, labels, depths = [-1], [np.nan], [""], []
    for tree in read_trees(list(trees.values()) if isinstance(trees, Mapping) else trees):
        parent += [0, *(tree.parent[1:] + len(parent)).tolist()]
        length += [stem, *tree.length[1:].tolist()]
        labels += tree.labels
        depths += (stem + tree.depth[tree.tips]).tolist()
    alone = as_labels(() if isolates is None else isolates, "isolates")
    parent, length = parent + [0] * len(alone), length + [float(np.mean(depths))] * len(alone)
    return Tree(np.array(parent), np.array(length), (*labels, *alone), is_marked_rooted=True)
