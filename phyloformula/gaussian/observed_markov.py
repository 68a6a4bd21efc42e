"""A Markov field given the values of some of its levels."""

from dataclasses import dataclass

import numpy as np

from phyloformula import ops
from phyloformula.gaussian import sparse
from phyloformula.gaussian.elimination import SymbolicCholesky
from phyloformula.gaussian.markov import Factorised, Markov, Pattern
from phyloformula.ops import Floats, Indices

# The share of a level's variance that its value is taken to be measured with. Half the digits survive either way.
ERROR = 1e-8


@dataclass(frozen=True, eq=False)
class ObservedMarkov:
    """A Markov field conditioned on some levels, which are treated as measured with a tiny `ERROR`.

    It holds what all values of the parameters share. Arrays have shape (draws, levels, columns), and the columns are
    independent.
    """

    pattern: Pattern
    elimination: SymbolicCholesky
    known: Indices  # nodes
    weight: float

    @classmethod
    def of(cls, markov: Markov, known: int, typical_variance: float, what: str) -> "ObservedMarkov":
        """Prepare to condition on the first `known` levels. `what` names the field in messages."""
        return cls(*Factorised.of(markov, what), markov.levels[:known], 1 / (ERROR * typical_variance))

    def _entries(self, markov: Markov) -> Floats:
        size, first, second, _ = self.pattern
        measured = self.weight * np.bincount(self.known, minlength=size)[first] * (first == second)
        return markov.entries(self.pattern) + measured

    def _solve(self, entries: Floats, values: Floats, noise: Floats, nodes: Indices) -> Floats:
        columns = []
        for column in range(values.shape[-1]):
            information = self.weight * ops.sum_by(values[..., column], self.known, self.pattern.size)
            columns.append(sparse.transport(self.elimination, entries, information, noise[..., column])[0][..., nodes])
        return np.stack(columns, axis=-1)

    def draw(self, markov: Markov, values: Floats, noise: Floats) -> Floats:
        """Draw the other levels. `noise` has a row for each node, with the covariance of the columns."""
        return self._solve(self._entries(markov), values, noise, markov.levels[len(self.known) :])

    def leave_one_out(self, markov: Markov, values: Floats) -> tuple[Floats, Floats]:
        """Return each known level's mean given all the others, and its variance, of shape ([draws,] levels)."""
        entries = self._entries(markov)
        means = self._solve(entries, values, np.zeros((self.pattern.size, values.shape[-1])), self.known)
        left = 1 - self.weight * sparse.variances(self.elimination, entries)[..., self.known]
        return values - (values - means) / left[..., None], 1 / (self.weight * left)
