"""A fixed matrix that no tree gives, such as a spatial one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula.covariance.matched import Matched
from phyloformula.gaussian.dense import square_root
from phyloformula.gaussian.process import Process, star
from phyloformula.ops import Array, Floats, Indices, Values


def by_community(communities: Indices) -> list[Indices]:
    """Return the levels of each community."""
    return np.split(np.argsort(communities, kind="stable"), np.cumsum(np.bincount(communities))[:-1])


@dataclass(frozen=True, eq=False)
class Dense(Matched):
    @cached_property
    def root(self) -> Floats:
        matrix, start = self.dense({}), 0
        root = np.zeros_like(matrix)
        for levels in by_community(self.communities):
            block = square_root(matrix[np.ix_(levels, levels)])
            root[levels, start : (start := start + block.shape[1])] = block
        return np.ascontiguousarray(root[:, :start])

    def dense(self, values: Values) -> Array:
        return self.among_levels(self.source)

    def process(self, values: Values) -> Process:
        return star(self.root.shape[1], self.root)
