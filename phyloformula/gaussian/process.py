"""A covariance as a Markov process along a tree."""

from typing import NamedTuple

import numpy as np

from phyloformula.ops import Array, Floats, Indices


class TreeProcess(NamedTuple):
    """A covariance as steps along a tree: `v = carry * v_parent + scale * e`, from 0 at the root, node 0.

    The levels' values are those of the nodes `levels`; or, with a `basis`, that matrix times them.
    """

    parent: Indices
    scale: Array  # (*draws, nodes)
    carry: Array  # (*draws, nodes)
    levels: Indices
    basis: Floats | None = None


def star(size: int, basis: Floats | None = None) -> TreeProcess:
    """Return independent steps from the root."""
    return TreeProcess(
        np.zeros(size + 1, np.int64), np.ones(size + 1), np.ones(size + 1), np.arange(1, size + 1), basis
    )
