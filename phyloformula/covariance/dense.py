"""A fixed matrix that no tree gives, such as a spatial one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phyloformula.covariance.matched import MatchedCovariance
from phyloformula.covariance.sparse import Sparse
from phyloformula.gaussian.dense import groups_of, independent_sets, square_root
from phyloformula.gaussian.markov import Markov, from_covariance
from phyloformula.gaussian.process import TreeProcess, star
from phyloformula.ops import Array, Floats, Indices, Values


@dataclass(frozen=True, eq=False)
class Dense(MatchedCovariance):
    @cached_property
    def _basis(self) -> Floats:
        matrix, start = self.dense({}), 0
        root = np.zeros_like(matrix)
        for levels in groups_of(self.communities):
            block = square_root(matrix[np.ix_(levels, levels)])
            root[levels, start : (start := start + block.shape[1])] = block
        return np.ascontiguousarray(root[:, :start])

    def dense(self, values: Values) -> Array:
        return self.among_levels(self.source)

    def process(self, values: Values) -> TreeProcess:
        return star(self._basis.shape[1], self._basis)

    @property
    def has_spectrum(self) -> bool:
        return True

    @property
    def is_stepwise(self) -> bool:
        return False

    @cached_property
    def _sets(self) -> list[Indices]:
        return independent_sets(self.dense({}))

    @cached_property
    def _sparse(self) -> Sparse | None:
        source = self.source.as_precision
        return None if source is None else Sparse(self.levels, source, self.members, self.group)

    @property
    def markov_entries(self) -> float:
        if self._sparse is not None:
            return self._sparse.markov_entries
        return sum(len(levels) ** 2 / 2 for levels in self._sets)

    @cached_property
    def _markov(self) -> Markov:
        matrix = self.dense({})
        return from_covariance(self._sets, [matrix[np.ix_(levels, levels)] for levels in self._sets])

    def markov(self, values: Values) -> Markov:
        return self._markov if self._sparse is None else self._sparse.markov(values)
