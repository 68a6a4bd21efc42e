"""Groups items into batches for kernels that treat several small matrices at once, one in each SIMD lane."""

from typing import NamedTuple

import numpy as np

from phyloformula.native.kernel import LANES
from phyloformula.ops import Floats, Indices


class Batches(NamedTuple):
    """Each row is one batch, with a column for each lane. A batch that is not full repeats its last item."""

    items: Indices
    is_own: Floats  # 0 for a repeat, else 1


def in_batches(items: Indices, groups: Indices) -> Batches:
    """Return batches in the order of their groups, each with items of one group."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
    gaps = -sizes % LANES
    repeats = np.ones(len(items), np.int64)
    repeats[np.cumsum(sizes)[sizes > 0] - 1] += gaps[sizes > 0]
    padded = np.repeat(items[order], repeats)
    return Batches(padded.reshape(-1, LANES), (np.diff(padded, prepend=-1) != 0).reshape(-1, LANES).astype(float))


def by_depth(parent: Indices) -> Batches:
    """Return the nodes below the root, each in a later batch than its parent."""
    depth, ancestor = (np.arange(len(parent)) > 0).astype(np.int64), parent.clip(0)
    while ancestor.any():
        depth, ancestor = depth + depth[ancestor], ancestor[ancestor]
    return in_batches(np.arange(1, len(parent)), depth[1:])
