"""A fixed covariance with a sparse inverse: a pedigree, or a precision matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula import limits
from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.covariance.pedigree import Pedigree
from phyloformula.covariance.precision import Precision
from phyloformula.gaussian.dense import groups_of
from phyloformula.gaussian.markov import Markov, side_by_side
from phyloformula.gaussian.observed_markov import ObservedMarkov
from phyloformula.gaussian.roots import Root
from phyloformula.ops import Array, Floats, Values


@dataclass(frozen=True, eq=False)
class Sparse(MatchedCovariance):
    is_sparse = True

    @property
    def graph(self) -> Pedigree | Precision:
        assert isinstance(self.source.graph, Pedigree | Precision)
        return self.source.graph

    @cached_property
    def _markov(self) -> Markov:
        communities = groups_of(self.communities)
        return side_by_side([self.graph.markov(self.positions[levels]) for levels in communities], communities)

    @property
    def is_diagonal(self) -> bool:
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        size, first, second, _ = self._markov.pattern()
        components = connected_components(coo_array((np.ones(len(first)), (first, second)), (size, size)))[1]
        return len(np.unique(components[self._markov.levels])) == len(self.levels)

    def dense(self, values: Values) -> Array:
        return self.among_levels(self.source)

    def base_variances(self, values: Values) -> Floats:
        """Return 1 under a pedigree, since heritability refers to its founders, who are not inbred."""
        return np.ones(len(self.levels)) if isinstance(self.graph, Pedigree) else self.variances({})

    @property
    def has_spectrum(self) -> bool:
        return len(self.levels) <= limits.DENSE_LEVELS

    def markov(self, values: Values) -> Markov:
        return self._markov

    def observed(self, known: int) -> ObservedMarkov:
        return ObservedMarkov.of(self._markov, known, self.typical_variance, f"The effects of {self.group}")

    @cached_property
    def root(self) -> Root | None:
        return None if self.communities.any() else self.graph.root(self.positions)
