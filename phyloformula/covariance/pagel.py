"""Pagel's lambda: `lambda * A + (1 - lambda) * diag(A)`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula import ops
from phyloformula.covariance.brownian import Brownian
from phyloformula.covariance.choose import STRUCTURES
from phyloformula.covariance.grouping import Grouping
from phyloformula.covariance.matched import read_members
from phyloformula.gaussian.dense import groups_of
from phyloformula.gaussian.process import TreeProcess, star
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Parameter
from phyloformula.rlang.nodes import Call


@dataclass(frozen=True, eq=False)
class Pagel(Brownian):
    model_of_evolution = "Brownian motion with Pagel's lambda"
    has_own_variation = True

    share: Parameter

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (self.share,)

    @cached_property
    def matrix(self) -> Floats:
        return self.among_levels(self.source)

    @cached_property
    def _diagonalised(self) -> tuple[Floats, Floats]:
        """The eigenvalues of the correlations, and the basis in which every lambda gives a diagonal matrix."""
        scale = np.sqrt(np.diag(self.matrix))
        divisor = np.where(scale > 0, scale, 1)
        eigenvalues, vectors = np.empty(len(scale)), np.zeros_like(self.matrix)
        for levels in groups_of(self.communities):
            block = np.ix_(levels, levels)
            eigenvalues[levels], vectors[block] = np.linalg.eigh(
                self.matrix[block] / np.outer(divisor[levels], divisor[levels])
            )
        return eigenvalues.clip(0), scale[:, None] * vectors

    def unrelated_variances(self, values: Values) -> Array:
        return (1 - values[self.share.key]) * self.variances(values)

    def dense(self, values: Values) -> Array:
        own = np.diag(np.diag(self.matrix))
        return values[self.share.key][..., None] * (self.matrix - own) + own

    def process(self, values: Values) -> TreeProcess:
        share = values[self.share.key]
        if self.source.vcv is None:
            eigenvalues, basis = self._diagonalised
            return star(len(basis), basis)._replace(scale=ops.sqrt(1 + share * np.pad(eigenvalues - 1, (1, 0))))
        # Inner branches shrink, and each tip's grows to keep its depth. The lengths stay outside the root that
        # depends on lambda, whose slope at a branch of length zero would be infinite.
        skeleton, loading = self.skeleton, self.loading
        tips, depth = skeleton.tips, skeleton.depth
        whole, kept, slope = skeleton.length.copy(), np.zeros(len(depth)), np.ones(len(depth))
        whole[tips], kept[tips] = depth[tips], 1
        slope[tips] = -depth[skeleton.parent[tips]] / np.where(depth[tips] > 0, depth[tips], 1)
        return TreeProcess(skeleton.parent, loading * np.sqrt(whole) * ops.sqrt(kept + slope * share), loading, tips)


def pagel(node: Call, grouping: Grouping) -> Pagel:
    source = grouping.source(node.bind(["x"], 1)[0]["x"])
    share = grouping.parameter("lambda", "beta(1, 1)", 0, 1, 0.5)
    return Pagel(grouping.levels, source, read_members(grouping, source), grouping.name, share)


STRUCTURES["pagel"] = pagel
