"""The base class of covariances among the levels of a group, and the forms in which solvers ask for them."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from phyloformula import ops
from phyloformula.gaussian.dense import Spectrum, semidefinite_cholesky, spectrum
from phyloformula.gaussian.markov import Markov, from_process
from phyloformula.gaussian.neighbours import Regressions
from phyloformula.gaussian.observed_markov import ObservedMarkov
from phyloformula.gaussian.process import TreeProcess
from phyloformula.gaussian.roots import Root
from phyloformula.ops import Array, Floats, Values
from phyloformula.priors.parameter import Parameter

if TYPE_CHECKING:
    from phyloformula.covariance.grouping import Grouping

# Lets a matrix that depends on parameters be factorised where it is singular, as with zero-length sisters.
JITTER = 1e-10


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance among `levels`. A subclass defines `dense`, and any faster form that it has.

    Those are `process` (steps along a tree), `markov` (a sparse precision), `root` (a square root that takes linear
    time), `vecchia` (regressions on neighbours) and `spectrum` (an eigendecomposition).
    """

    # False only for an ordinary group effect, which has no `cov`.
    is_related: ClassVar[bool] = True
    # Whether a parameter moves variance between what levels share and what is each one's own.
    has_own_variation: ClassVar[bool] = False
    # Whether it has only a sparse inverse or root, and making `dense` may not fit in memory.
    is_sparse: ClassVar[bool] = False

    levels: tuple[str, ...]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return ()

    @property
    def guesses(self) -> Values:
        """Values of the parameters at which the covariance has its general form."""
        return {parameter.key: np.full(parameter.shape, parameter.guess) for parameter in self.parameters}

    @property
    def approximation(self) -> str:
        """The approximation that sampling uses, as a methods paragraph names it; blank if it is exact."""
        return ""

    @property
    def notes(self) -> tuple[str, ...]:
        """What the printed model should say, such as which labels were respelled."""
        return ()

    @property
    def typical_variance(self) -> float:
        """The rough size of the diagonal, which guides the search for the posterior."""
        return 1.0

    @property
    def is_diagonal(self) -> bool:
        """Whether no two levels are related, whatever the parameters."""
        return False

    @property
    def relation(self) -> Hashable:
        """Equal for covariances that relate the same levels in the same way, before any parameter changes it."""
        return id(self)

    def dense(self, values: Values) -> Array:
        """Return the matrix, of shape (*draws, levels, levels)."""
        raise NotImplementedError

    def variances(self, values: Values) -> Array:
        """Return the matrix's diagonal, of shape (*draws, levels), without making the matrix."""
        return np.ones(len(self.levels))

    def base_variances(self, values: Values) -> Array:
        """Return the variances that heritability and other shares refer to, for a covariance that `is_sparse`."""
        return self.variances(values)

    def unrelated_variances(self, values: Values) -> Array:
        """Return the part of `variances` that a parameter makes each level's own, and so not due to descent."""
        return np.zeros(len(self.levels))

    def colour(self, values: Values, noise: Array) -> Array:
        """Return `L @ noise`, for the Cholesky factor `L` and noise of shape (*draws, levels, effects)."""
        return self._factor(values) @ noise

    def _factor(self, values: Values) -> Array:
        matrix = self.dense(values)
        if not self.parameters:
            return semidefinite_cholesky(matrix)
        return ops.cholesky(matrix + JITTER * self.typical_variance * np.eye(len(self.levels)))

    def plain(self) -> "Covariance":
        """Return the form that `to_pymc()` uses, whose `colour` is the Cholesky factor of `dense`."""
        return self

    def beside_intercept(self) -> "Covariance":
        """Return it without any sum-to-zero constraint that only separates the levels' mean from the intercept."""
        return self

    def can_place(self, grouping: "Grouping") -> np.ndarray:
        """Return a mask of the `grouping.levels` that `extended` would accept. They begin with its own."""
        return np.ones(len(grouping.levels), bool)

    def extended(self, grouping: "Grouping") -> "Covariance":
        """Return this covariance, with the same parameters and scale, over `grouping.levels`, which begin with its own.

        `grouping.frame` is the new data. `grouping.sources` may hold a larger tree than the training one.
        """
        return replace(self, levels=grouping.levels)

    def continued(self, values: Values, known: Floats, noise: Floats) -> Floats | None:
        """Draw the levels that `extended` added, given the `known` effects, if there is a way quicker than `dense`.

        All have shape (draws, levels, effects). Each level's `noise` has the covariance of the effects.
        """
        return None

    def process(self, values: Values) -> TreeProcess | None:
        """Return it as steps along a tree, or None if it has no such form. Only its floats may vary with `values`."""
        return None

    @property
    def is_stepwise(self) -> bool:
        """Whether its levels are nodes of its `process`, so that passes over the tree replace dense algebra."""
        process = self.process(self.guesses)
        return process is not None and process.basis is None

    @property
    def markov_entries(self) -> float:
        """About how many entries the precision in `markov` has, found without making it."""
        return 3.0 * len(self.levels)

    def markov(self, values: Values) -> Markov | None:
        """Return it as a Gaussian Markov random field, or None. Only its floats may vary with `values`."""
        if not self.is_stepwise:
            return None
        process, typical = self.process(values), self.process(self.guesses)
        assert process is not None and typical is not None
        return from_process(process, typical, self.typical_variance)

    def observed(self, known: int) -> ObservedMarkov | None:
        """Return its `markov` form conditioned on the first `known` levels, or None if it conditions otherwise."""
        return None

    @property
    def root(self) -> Root | None:
        """A square root that takes linear time, for a fixed covariance that has no `process`."""
        return None

    @property
    def vecchia(self) -> Regressions | None:
        """Each level's regression on its neighbours, for a covariance whose one parameter is their range."""
        return None

    @property
    def has_spectrum(self) -> bool:
        """Whether it is fixed, and small enough or known only as a matrix, so that `spectrum` serves."""
        return False

    def spectrum(self, weights: Floats) -> Spectrum:
        """Return the eigenbasis for levels with these precisions. The last is cached for sampling and results."""
        kept = self._last_spectrum
        if weights.tobytes() not in kept:
            kept.clear()
            kept[weights.tobytes()] = spectrum(self.dense({}), weights)
        return kept[weights.tobytes()]

    @cached_property
    def _last_spectrum(self) -> dict[bytes, Spectrum]:
        return {}
