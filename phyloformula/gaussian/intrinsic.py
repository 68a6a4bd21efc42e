"""An intrinsic autoregression, made proper by constraints on its sums without losing its sparsity.

A sum over all nodes would join every pair of them. Instead each node has a second one, which holds the sum over its
branch of the elimination tree up to a little noise. That adds only about one entry to each column of the factor.
"""

from typing import NamedTuple

import numpy as np

from phyloformula.gaussian.elimination import SymbolicCholesky
from phyloformula.gaussian.markov import Markov
from phyloformula.ops import Indices

# Standard deviations of the mean of some nodes, whose differences between neighbours have about 1.
FREE_SUM = 10.0
SOFT_SUM = 1e-3  # brms's
EXACT_SUM = 1e-5


class Sums(NamedTuple):
    """How closely means are held at zero. A node without neighbours is standard normal."""

    per_group: float = FREE_SUM  # in each connected group
    whole: float = np.inf  # over all groups


def connected_groups(size: int, edges: Indices) -> Indices:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(edges)), tuple(edges.T)), (size, size)), directed=False)[1]


def intrinsic_field(size: int, edges: Indices, sums: Sums) -> Markov:
    """Return the field, whose first nodes are the graph's. Its `log_determinant` is left at 0."""
    own = np.arange(size)
    parent = SymbolicCholesky(size, np.concatenate([own, edges[:, 0]]), np.concatenate([own, edges[:, 1]])).parents
    groups, is_top = connected_groups(size, edges), parent < 0
    sizes = np.bincount(groups)[groups]
    # Half the variance of the tighter sum is spread over the steps of the summation, and the rest is at the top.
    step = np.minimum(sums.per_group**2 * sizes, min(sums.whole, 1.0) ** 2 * size) / 2
    tops = np.where(sizes > 1, (sums.per_group * sizes) ** 2 - step * sizes, 1.0)[is_top]
    first_edge, first_top = size, size + len(edges)
    contrasts = [
        (own, size + own, 1.0),
        (own, own, -1.0),
        (parent[~is_top], size + own[~is_top], -1.0),
        (first_edge + np.arange(len(edges)), edges[:, 0], 1.0),
        (first_edge + np.arange(len(edges)), edges[:, 1], -1.0),
        (first_top + np.arange(len(tops)), size + own[is_top], 1.0),
    ]
    variances = [step, np.ones(len(edges)), tops]
    if np.isfinite(sums.whole):
        contrasts.append((np.full(len(tops), first_top + len(tops)), size + own[is_top], 1.0))
        variances.append(np.array([(sums.whole * size) ** 2 - step.sum()]))
    rows, nodes, signs = (
        np.concatenate(parts) for parts in zip(*(np.broadcast_arrays(*contrast) for contrast in contrasts), strict=True)
    )
    order = np.argsort(rows, kind="stable")
    starts = np.pad(np.cumsum(np.bincount(rows)), (1, 0))
    return Markov(2 * size, starts, nodes[order], signs[order], 1 / np.concatenate(variances), 0, own)
