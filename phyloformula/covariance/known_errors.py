"""The covariance of known sampling errors among rows, which usually fall into small independent sets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from phyloformula import limits, ops
from phyloformula.covariance.base import Covariance
from phyloformula.gaussian.dense import LEAST_EIGENVALUE, independent_sets, lower_triangle, semidefinite_root
from phyloformula.gaussian.elimination import SymbolicCholesky
from phyloformula.gaussian.markov import Markov, from_covariance
from phyloformula.ops import Array, Floats, Indices, Values


@dataclass(frozen=True, eq=False)
class KnownErrors(Covariance):
    is_sparse = True

    sets: Sequence[Indices]
    blocks: Sequence[Floats]  # the covariance within each set

    @classmethod
    def in_blocks(cls, sets: Sequence[Indices], blocks: Sequence[Floats]) -> "KnownErrors":
        return cls(tuple(map(str, range(sum(map(len, sets))))), sets, blocks)

    @classmethod
    def of(cls, matrix: Floats) -> "KnownErrors":
        sets = independent_sets(matrix)
        return cls.in_blocks(sets, [matrix[np.ix_(rows, rows)] for rows in sets])

    @cached_property
    def _triangle(self) -> tuple[Indices, Indices, Floats]:
        return lower_triangle(self.sets, self.blocks)

    @cached_property
    def elimination(self) -> SymbolicCholesky:
        return SymbolicCholesky(len(self.levels), *self._triangle[:2])

    @cached_property
    def diagonal_places(self) -> Indices:
        """Where each row's variance is among the entries."""
        rows, columns, _ = self._triangle
        places = np.flatnonzero(rows == columns)
        return places[np.argsort(rows[places])]

    def widened(self, sigma: Array) -> Array:
        """Return the entries of the lower triangle, with `sigma` squared added to the diagonal."""
        entries = self._triangle[2]
        return entries + ops.sum_by(ops.square(sigma) * np.ones(len(self.levels)), self.diagonal_places, len(entries))

    def variances(self, values: Values) -> Floats:
        return self._triangle[2][self.diagonal_places]

    @cached_property
    def own_share(self) -> float:
        """A share of each variance that can be split off as independent noise: half the largest possible one."""
        if not self.variances({}).all():
            return 0.0
        scaled = (block / np.sqrt(np.outer(np.diag(block), np.diag(block))) for block in self.blocks)
        least = min(np.linalg.eigvalsh(correlations)[0] for correlations in scaled)
        return float(least / 2) if least > LEAST_EIGENVALUE else 0.0

    def without(self, share: float) -> "KnownErrors":
        """Return what is left when this share of each variance is taken out."""
        return replace(self, blocks=[block - share * np.diag(np.diag(block)) for block in self.blocks])

    def dense(self, values: Values) -> Array:
        (rows, columns, entries), matrix = self._triangle, np.zeros((len(self.levels),) * 2)
        matrix[rows, columns] = matrix[columns, rows] = entries
        return matrix

    @cached_property
    def _roots(self) -> list[Floats]:
        return [semidefinite_root(block) for block in self.blocks]

    def colour(self, values: Values, noise: Array) -> Array:
        coloured = np.empty_like(noise)
        for rows, root in zip(self.sets, self._roots, strict=True):
            coloured[..., rows, :] = np.moveaxis(np.tensordot(root, noise[..., rows, :], (1, -2)), 0, -2)
        return coloured

    @property
    def has_spectrum(self) -> bool:
        return len(self.levels) <= limits.DENSE_LEVELS

    @property
    def markov_entries(self) -> float:
        return len(self._triangle[0])

    @cached_property
    def _markov(self) -> Markov:
        return from_covariance(self.sets, self.blocks)

    def markov(self, values: Values) -> Markov:
        return self._markov
